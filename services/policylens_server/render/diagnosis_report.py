"""A diagnosis as plain text, and as one HTML page that needs no network."""

import math
import re
import textwrap
from collections.abc import Mapping

from policylens.v1.diagnosis_pb2 import Diagnosis, Finding, Moment, StepView
from policylens.v1.summary_pb2 import TraceStep
from policylens_common.display import percent
from policylens_server.analysis.amounts import amount_in_words
from policylens_server.render.graph_picture import inline_svg
from policylens_server.render.graph_view import png_in_base64, printable, state_in_words
from policylens_server.render.pages import render_template

ROLES = {
    Finding.ROLE_LIKELY_CAUSE: "likely cause",
    Finding.ROLE_EARLY_SIGN: "early sign",
    Finding.ROLE_SYMPTOM: "symptom",
}
FEATURES_SHOWN, VOTES_SHOWN, PARTS_SHOWN = 10, 6, 3


class DiagnosisView:
    def __init__(self, diagnosis: Diagnosis, steps: Mapping[int, StepView]) -> None:
        self.diagnosis, self.steps = diagnosis, steps
        self.title = printable(diagnosis.display_name) or "Diagnosis"
        self.actions = {action.number: printable(action.name) for action in diagnosis.actions}
        self.unit = "stretches" if diagnosis.stretch_steps else "episodes"

    def tally(self) -> str:
        failed, good = self.diagnosis.failed_count, self.diagnosis.good_count
        counts = f"{failed:,} of {failed + good:,} {self.unit} failed."
        return f"{printable(self.diagnosis.definition)} {counts}"

    def role(self, finding: Finding) -> str:
        return ROLES[finding.role]

    def odds(self, finding: Finding) -> str:
        met = finding.failed_count + finding.good_count
        return (
            f"Of the {self.unit} that met it, {percent(finding.failed_count / met)} failed; of "
            f"all that got as far, {percent(finding.expected_failed_count / met)}."
        )

    def values(self, finding: Finding, moment: Moment) -> list[tuple[str, str, str, bool]]:
        """A few features, the finding's own first: the name, both values, and if it is its own."""
        features = self.diagnosis.features
        words = set(re.findall(r"\w+", " ".join(bound.predicate for bound in finding.bounds)))
        own = words | {bound.feature for bound in finding.bounds}
        own |= {name for bound in finding.bounds for name in bound.changed_features}
        order = sorted(range(len(features)), key=lambda index: features[index].name not in own)
        shown = len(order) if len(order) <= FEATURES_SHOWN else min(len(own), FEATURES_SHOWN)
        failed, good = (state_in_words(features, s) for s in (moment.step, moment.good_step))
        return [
            (
                printable(features[index].label or features[index].name),
                failed[index],
                good[index],
                features[index].name in own,
            )
            for index in order[:shown]
            if len(order) <= FEATURES_SHOWN or features[index].name in own
        ]

    def choices(self, moment: Moment) -> list[tuple[str, ...]]:
        """The action of both steps or, for amounts, the parts in which they differ most."""
        steps, parts = (moment.step, moment.good_step), self.diagnosis.parts
        if not parts:
            return [("action", *(self.actions[step.action] for step in steps))]
        rows = list(zip(parts, *(step.amounts for step in steps), strict=True))
        rows.sort(key=lambda row: -abs(row[1] - row[2]) / (row[0].spread or 1))
        return [
            (printable(part.name), *(printable(amount_in_words(x, part)) for x in amounts))
            for part, *amounts in rows[:PARTS_SHOWN]
        ]

    def picture(self, step: TraceStep) -> str:
        """In base 64, or empty."""
        png = self.steps[step.row].picture if step.row in self.steps else b""
        return png_in_base64(png, step.row) if png else ""

    def votes(self, step: TraceStep) -> list[tuple[str, float, float]]:
        """The largest: each one's name, vote, and size as a share of the first."""
        votes = self.steps[step.row].votes if step.row in self.steps else {}
        cast = [
            (name, vote) for name, vote in votes.items() if math.isfinite(vote) and abs(vote) > 1e-6
        ]
        cast.sort(key=lambda pair: -abs(pair[1]))
        return [
            (printable(name), vote, abs(vote / cast[0][1])) for name, vote in cast[:VOTES_SHOWN]
        ]

    def marks(self) -> dict[int, list[str]]:
        """The words with which the graph marks its nodes."""
        marks: dict[int, list[str]] = {}
        for number, finding in enumerate(self.diagnosis.findings, 1):
            marks.setdefault(finding.node, []).append(f"Finding {number}: {self.role(finding)}")
        for node, risk in enumerate(self.diagnosis.node_risks):
            if risk.failure_likely:
                share = percent(risk.failed_count / (risk.failed_count + risk.good_count))
                marks.setdefault(node, []).append(f"{share} fail after entering")
        return marks


def diagnosis_text(diagnosis: Diagnosis) -> str:
    view = DiagnosisView(diagnosis, {})

    def wrapped(text: str, first: str = "", rest: str = "") -> str:
        return textwrap.fill(printable(text), 100, initial_indent=first, subsequent_indent=rest)

    blocks = [f"{view.title}\n{wrapped(view.tally())}", wrapped(diagnosis.verdict)]
    for number, finding in enumerate(diagnosis.findings, 1):
        examples = "; ".join(
            f"row {m.step.row:,} (episode {m.step.episode:,}, step {m.step.step:,})"
            for m in finding.examples[:2]
        )
        sentences = finding.account, finding.contrast, finding.cost_account
        lines = [*filter(None, sentences), f"For example: {examples}."]
        heading = wrapped(
            f"{view.role(finding).capitalize()}: {finding.label}", f"{number}. ", "   "
        )
        blocks.append("\n".join([heading, *(wrapped(line, "   ", "   ") for line in lines)]))
    if diagnosis.notes:
        blocks.append("\n".join(wrapped(note, "Note: ", "      ") for note in diagnosis.notes))
    return "\n\n".join(blocks) + "\n"


def diagnosis_page(diagnosis: Diagnosis, steps: Mapping[int, StepView]) -> str:
    view = DiagnosisView(diagnosis, steps)
    graph = inline_svg(diagnosis.graph, "graph", marks=view.marks()) if diagnosis.findings else ""
    return render_template("diagnosis.html", diagnosis=diagnosis, view=view, graph=graph)
