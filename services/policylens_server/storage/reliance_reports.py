"""Reliance reports in the store. A manifest holds what a list shows, and a file holds the whole."""

from policylens.v1.reliance_pb2 import ConceptReliance, RelianceReport
from policylens_server.storage.collection import Collection, checksum
from policylens_server.storage.store import Store

WHOLE = "report.pb"


class RelianceReports(Collection[RelianceReport]):
    def __init__(self, store: Store) -> None:
        super().__init__(store, "relianceReports", "reliance report", RelianceReport)

    def keep(self, report: RelianceReport) -> None:
        """Its id comes from its content, so that the same report is stored once."""
        identifier = checksum(report.SerializeToString(deterministic=True))[:16]
        report.name = self.name(identifier)
        report.create_time.GetCurrentTime()
        brief = RelianceReport.FromString(report.SerializeToString())
        del brief.concepts[:], brief.stand_ins[:]
        brief.concepts.extend(
            ConceptReliance(concept=one.concept, share=one.share) for one in report.concepts
        )
        self.create(identifier, brief, {WHOLE: report.SerializeToString()})

    def whole(self, name: str) -> RelianceReport:
        return RelianceReport.FromString(self.read(self.id(name), WHOLE))
