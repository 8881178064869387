"""Concept reports in the store. A manifest holds what a list shows, and a file holds the whole."""

from collections.abc import Mapping
from contextlib import suppress

from google.protobuf.message import DecodeError

from policylens.v1.training_pb2 import ConceptReport, ConceptView
from policylens_server.errors import LimitError
from policylens_server.storage.collection import Collection, new_id
from policylens_server.storage.store import Store

WHOLE, DRAFT = "report.pb", "draft.pb"
MAX_DRAFT_BYTES = 512 * 1024


class ConceptReports(Collection[ConceptReport]):
    def __init__(self, store: Store) -> None:
        super().__init__(store, "conceptReports", "concept report", ConceptReport)

    def keep(self, report: ConceptReport) -> None:
        report.name = self.name(identifier := new_id())
        report.create_time.GetCurrentTime()
        brief = ConceptReport(
            name=report.name,
            create_time=report.create_time,
            environment=report.environment,
            anchor=report.anchor,
            concepts=[ConceptView(name=one.name, kind=one.kind) for one in report.concepts],
        )
        self.create(identifier, brief, {WHOLE: report.SerializeToString()})

    def whole(self, name: str) -> ConceptReport:
        report = ConceptReport.FromString(self.read(self.id(name), WHOLE))
        with suppress(DecodeError):  # a damaged draft must not hide its report
            report.draft.update(ConceptReport.FromString(self.attached(self.id(name), DRAFT)).draft)
        return report

    def save_draft(self, name: str, draft: Mapping[str, str]) -> None:
        content = ConceptReport(draft=draft).SerializeToString()
        if len(content) > MAX_DRAFT_BYTES:
            raise LimitError(f"the draft is over {MAX_DRAFT_BYTES // 1024} KiB, which is the limit")
        self.attach(self.id(name), DRAFT, content)
