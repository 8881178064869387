"""A recorded episode of a policy on feature vectors, as a page to step through."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from policylens.v1 import inference_pb2 as api
from policylens.v1.models_pb2 import Model
from policylens_common.state_display import (
    LEADING_PARTS,
    by_departure,
    largest_voters,
    part_name,
    vote_rows,
    vote_sides,
    voters,
)
from policylens_server.errors import InvalidInputError
from policylens_server.render.episode import File, Files
from policylens_server.render.episode_page import EpisodePage

PICTURED_PARTS = 40  # of an action with more, those that depart most


class StatePage:
    def __init__(self, model: Model, header: api.EpisodeHeader, folder: Path) -> None:
        self.model, self.page = model, EpisodePage(model, header, folder)

    def add(self, step: api.EpisodeStep) -> None:
        self._check(step)
        names, explanation, reasons = self.model.actions, step.explanation, step.explanation.reasons
        state = step.frame.features.values
        remarks = [explanation.smallest_change.sentence, *explanation.warnings]
        if (
            step.HasField("recorded_action")
            and names[step.recorded_action] != names[explanation.action]
        ):
            remarks.insert(0, f"The trace shows {names[step.recorded_action]} here")
        rows = vote_rows(self.model, state, reasons)
        decision: dict[str, Any] = {
            "sides": vote_sides(self.model, reasons),
            "names": [voter for voter, _ in rows],
            "margins": [_rounded(margin) for _, margin in rows],
            "remarks": " ".join(
                f"{remark.rstrip('?')}{'?' if remark.endswith('?') else '.'}"
                for remark in remarks
                if remark
            ),
        }
        if reasons.parts:
            decision["grid"] = self._grid(state, reasons)
        sentence = "\n".join(part.sentence for part in by_departure(reasons)[:LEADING_PARTS])
        self.page.add(step, sentence, decision)

    def finish(self) -> Files:
        return {File.FILE_REPORT: self.page.finish()}

    def _grid(self, state: Sequence[float], reasons: api.Reasons) -> dict[str, Any]:
        """Voters against parts. Each vote comes in its part's own units, and in spreads."""
        parts = sorted(by_departure(reasons)[:PICTURED_PARTS], key=lambda part: part.action)
        votes = np.nan_to_num([part.concept_margins for part in parts]).T
        scaled = votes / [part.spread or np.inf for part in parts]
        shown, named = largest_voters(np.abs(scaled).sum(1)), voters(self.model, state)
        rows = [(named[voter].name, votes[voter], scaled[voter]) for voter in shown]
        if others := len(votes) - len(shown):
            rest, scaled_rest = (np.delete(table, shown, 0).sum(0) for table in (votes, scaled))
            rows.append((f"{others:,} others", rest, scaled_rest))
        rows.append(("All together", votes.sum(0), scaled.sum(0)))
        return {
            "parts": [part_name(self.model, part) for part in parts],
            "rows": [
                [name, list(map(_rounded, own)), np.nan_to_num(spreads).round(2).tolist()]
                for name, own, spreads in rows
            ],
        }

    def _check(self, step: api.EpisodeStep) -> None:
        model, reasons = self.model, step.explanation.reasons
        parts = [reasons, *reasons.parts]
        actions = {step.explanation.action, step.recorded_action}
        actions.update(number for part in parts for number in (part.action, part.foil))
        if not (
            actions <= set(range(len(model.actions)))
            and len(step.frame.features.values) == len(model.imported.features)
            and all(len(part.concept_margins) == len(model.concepts) for part in parts)
            and step.explanation.ByteSize() < 2**22
        ):
            raise InvalidInputError(
                f"step {len(self.page)}: not a state and its explanation by {model.name}, "
                "with its reasons"
            )


def _rounded(margin: float) -> float:
    """JSON has no infinity, which is the margin over a masked action."""
    return float(f"{np.nan_to_num(margin, posinf=1e9, neginf=-1e9):.3g}")
