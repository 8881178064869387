"""Reports in the store. A manifest holds what a list shows, and a file holds the whole."""

from typing import TypeVar

from policylens.v1.check_pb2 import Check, Fault
from policylens.v1.diagnosis_pb2 import Diagnosis, Finding
from policylens.v1.summary_pb2 import Comparison, GraphNode, Summary
from policylens_server.storage.renamable import DISPLAY_NAME, Renamable, renamed

Report = TypeVar("Report", Summary, Diagnosis, Comparison, Check)


class Reports(Renamable[Report]):
    def keep(self, identifier: str, report: Report) -> str:
        report.name = self.name(identifier)
        report.create_time.GetCurrentTime()
        self.create(identifier, _listed(report), {f"{self.noun}.pb": report.SerializeToString()})
        return report.name

    def whole(self, name: str) -> Report:
        report = self.kind.FromString(self.read(self.id(name), f"{self.noun}.pb"))
        return renamed(report, self.attached(self.id(name), DISPLAY_NAME))


def _listed(report: Report) -> Report:
    brief = type(report).FromString(report.SerializeToString())
    if isinstance(brief, Summary | Diagnosis | Comparison):
        brief.inputs.ClearField("predicates")
    if isinstance(brief, Summary):
        del brief.features[:], brief.nodes[:], brief.edges[:], brief.tree[:], brief.sizes[:]
        brief.nodes.extend(GraphNode(id=node.id, label=node.label) for node in report.nodes)
    elif isinstance(brief, Comparison):
        del brief.regions[:], brief.actions[:], brief.parts[:]
    elif isinstance(brief, Check):
        del brief.findings[:], brief.fits[:]
        brief.findings.extend(Fault(label=f.label, kind=f.kind) for f in report.findings)
    else:
        del brief.features[:], brief.actions[:], brief.findings[:], brief.node_risks[:]
        brief.ClearField("graph")
        brief.findings.extend(Finding(label=f.label, role=f.role) for f in report.findings)
    return brief
