"""A recorded episode of a policy on feature vectors, as a page to step through."""

from typing import Any

import numpy as np

from policylens.v1 import inference_pb2 as api
from policylens.v1.models_pb2 import Model
from policylens_server.caps.locate import check_summary
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.explain.actions import parts_of
from policylens_server.render.episode import MAX_STEPS, File, Files
from policylens_server.render.graph_picture import inline_svg
from policylens_server.render.graph_view import GraphView
from policylens_server.render.pages import render_template

ROWS = 12  # concepts shown for a step; the rest are added up


class StatePage:
    def __init__(self, model: Model, header: api.EpisodeHeader) -> None:
        check_summary(header.summary)
        self.model, self.header = model, header
        self.moments: list[dict[str, Any]] = []
        concepts = [feature.concept for feature in model.imported.features]
        self._lone_feature = {
            c: index for index, c in enumerate(concepts) if concepts.count(c) == 1
        }

    def add(self, step: api.EpisodeStep) -> None:
        if len(self.moments) == MAX_STEPS:
            raise LimitError(f"an episode can have {MAX_STEPS:,} steps at most")
        self._check(step)
        names, explanation, reasons = self.model.actions, step.explanation, step.explanation.reasons
        margins, values = np.array(reasons.concept_margins), step.frame.features.values
        shown = np.sort(np.argsort(-np.abs(margins), kind="stable")[:ROWS]).tolist()
        rows = [
            [
                self.model.concepts[concept],
                f"{values[self._lone_feature[concept]]:.4g}"
                if concept in self._lone_feature
                else "",
                _rounded(margins[concept]),
            ]
            for concept in shown
        ]
        if others := len(margins) - len(shown):
            rows.append([f"{others:,} others", "", _rounded(margins.sum() - margins[shown].sum())])
        rows.append(["Bias", "", _rounded(reasons.bias_margin)])
        remarks = [explanation.smallest_change.sentence, *explanation.warnings]
        if step.HasField("recorded_action") and step.recorded_action != explanation.action:
            remarks.insert(0, f"The trace shows {names[step.recorded_action]} here")
        self.moments.append(
            {
                "node": step.node,
                "sentences": [part.sentence for part in reasons.parts or [reasons]],
                "sides": self._sides(explanation),
                "rows": rows,
                "remarks": " ".join(
                    f"{remark.rstrip('?')}{'?' if remark.endswith('?') else '.'}"
                    for remark in remarks
                    if remark
                ),
                "reward": f"{step.reward:.4g}",
            }
        )

    def finish(self) -> Files:
        header = self.header
        if not 0 <= header.opening_step < len(self.moments):
            raise InvalidInputError("the episode has no steps, or none at its opening_step")
        page = render_template(
            "states.html",
            title=header.title or self.model.name,
            steps=len(self.moments),
            view=GraphView(header.summary),
            svg=inline_svg(header.summary, "graph"),
            data={
                "firstRow": header.first_row,
                "opening": header.opening_step,
                "steps": self.moments,
                "labels": {node.id: node.label for node in header.summary.nodes},
            },
        )
        return {File.FILE_REPORT: page.encode()}

    def _sides(self, explanation: api.Explanation) -> list[str]:
        """What a negative margin is for, and what a positive one."""
        names, foil = self.model.actions, explanation.reasons.foil
        if self.model.imported.outputs == "amounts":
            return [f"lowers {names[foil]}", f"raises {names[foil]}"]
        action = explanation.action
        for part, choice in zip(parts_of(self.model), explanation.action_parts, strict=False):
            if foil in part and choice in range(len(part)):
                action = part[int(choice)]
        return [f"for {names[foil]}", f"for {names[action]}"]

    def _check(self, step: api.EpisodeStep) -> None:
        model, reasons = self.model, step.explanation.reasons
        actions = {step.explanation.action, reasons.foil, step.recorded_action}
        if not (
            actions <= set(range(len(model.actions)))
            and len(step.frame.features.values) == len(model.imported.features)
            and len(reasons.concept_margins) == len(model.concepts)
            and step.explanation.ByteSize() < 2**22
        ):
            raise InvalidInputError(
                f"step {len(self.moments)}: not a state and its explanation by {model.name}, "
                "with its reasons"
            )


def _rounded(margin: float) -> float:
    """JSON has no infinity, which is the margin over a masked action."""
    return float(f"{np.nan_to_num(margin, posinf=1e9, neginf=-1e9):.3g}")
