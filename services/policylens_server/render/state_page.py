"""A recorded episode of a policy on feature vectors, as a page to step through."""

from pathlib import Path

import numpy as np

from policylens.v1 import inference_pb2 as api
from policylens.v1.models_pb2 import Model
from policylens_server.errors import InvalidInputError
from policylens_server.models.actions import ActionSpace
from policylens_server.render.episode import File, Files
from policylens_server.render.episode_page import EpisodePage

ROWS = 12  # concepts shown for a step; the rest are added up


class StatePage:
    def __init__(self, model: Model, header: api.EpisodeHeader, folder: Path) -> None:
        self.model, self.page = model, EpisodePage(model, header, folder)
        self._actions = ActionSpace(model)
        concepts = [feature.concept for feature in model.imported.features]
        self._lone_feature = {
            c: index for index, c in enumerate(concepts) if concepts.count(c) == 1
        }

    def add(self, step: api.EpisodeStep) -> None:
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
        if (
            step.HasField("recorded_action")
            and names[step.recorded_action] != names[explanation.action]
        ):
            remarks.insert(0, f"The trace shows {names[step.recorded_action]} here")
        decision = {
            "sides": self._sides(explanation),
            "names": [row[:2] for row in rows],
            "margins": [row[2] for row in rows],
            "remarks": " ".join(
                f"{remark.rstrip('?')}{'?' if remark.endswith('?') else '.'}"
                for remark in remarks
                if remark
            ),
        }
        sentence = "\n".join(part.sentence for part in reasons.parts or [reasons])
        self.page.add(step, sentence, decision)

    def finish(self) -> Files:
        return {File.FILE_REPORT: self.page.finish()}

    def _sides(self, explanation: api.Explanation) -> list[str]:
        """What a negative margin is for, and what a positive one."""
        names, foil = self.model.actions, explanation.reasons.foil
        if foil < self._actions.amounts:
            return [f"lowers {names[foil]}", f"raises {names[foil]}"]
        action = explanation.action
        for part, choice in zip(self._actions.parts, explanation.action_parts, strict=False):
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
                f"step {len(self.page)}: not a state and its explanation by {model.name}, "
                "with its reasons"
            )


def _rounded(margin: float) -> float:
    """JSON has no infinity, which is the margin over a masked action."""
    return float(f"{np.nan_to_num(margin, posinf=1e9, neginf=-1e9):.3g}")
