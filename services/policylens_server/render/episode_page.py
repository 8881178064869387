"""An episode as one HTML page, in step with the policy graph.

Steps go to a file in compressed parts as they come, and the page unpacks only the part that it
shows. So neither side holds a long episode in memory.
"""

import base64
import json
import zlib
from array import array
from pathlib import Path
from typing import Any

import numpy as np

from policylens.v1.inference_pb2 import EpisodeHeader, EpisodeStep
from policylens.v1.models_pb2 import Model
from policylens.v1.summary_pb2 import AgentAction, Summary
from policylens_common.display import RATE, action_names, percent, screen_data
from policylens_common.patches import Pixels
from policylens_server.analysis.caps.locate import check_summary
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.models.actions import ActionSpace
from policylens_server.models.contract import reads_frames
from policylens_server.render.frame_runs import FrameRuns
from policylens_server.render.graph_picture import inline_svg
from policylens_server.render.graph_view import GraphView
from policylens_server.render.pages import write_template
from policylens_server.render.timeline import Timeline

MAX_STEPS = 108_000  # the longest game that ALE allows, with no frames skipped
MAX_PAGE_BYTES = 256 * 2**20
PART_STEPS = 64


class EpisodePage:
    def __init__(self, model: Model, header: EpisodeHeader, folder: Path) -> None:
        self.summaries = [header.summary, *header.other_summaries]
        for summary in self.summaries:
            check_summary(summary)
        self.model, self.header, self.folder = model, header, folder
        self.timeline = Timeline(action_names(model) if reads_frames(model) else ())
        self._nodes, self._largest = array("i"), array("f")
        self._departing: set[int] = set()
        self._actions = _summary_actions(model, header.summary)
        self._sentences: dict[str, int] = {}
        self._part: list[dict[str, Any]] = []
        self._frames, self._parts = FrameRuns(), folder / "parts"

    def __len__(self) -> int:
        return len(self._nodes)

    def add(
        self,
        step: EpisodeStep,
        sentence: str,
        decision: dict[str, Any],
        frame: Pixels | None = None,
    ) -> None:
        """`decision` is what episode.js draws, and has `margins`."""
        if len(self) == MAX_STEPS:
            raise LimitError(f"an episode can have {MAX_STEPS:,} steps at most")
        if not abs(step.reward) <= 1e100 or np.isinf(step.explanation.value):
            raise InvalidInputError(f"step {len(self)}: its reward or value is not a finite number")
        value, departure = step.explanation.value, self._departure(step)
        if departure:
            self._departing.add(len(self))
        self._part.append(
            decision
            | {
                "sentence": self._sentences.setdefault(sentence, len(self._sentences)),
                "score": float(f"{self.timeline.score:.6g}"),
                "departure": departure,
                "reward": float(f"{step.reward:.4g}"),
                "value": None if np.isnan(value) else float(f"{value:.3g}"),
                "runs": 0 if frame is None else self._frames.add(frame),
            }
        )
        self.timeline.add(step)
        self._nodes.append(step.node)
        self._largest.append(max(map(abs, decision["margins"])))
        if len(self._part) == PART_STEPS:
            self._write_part()

    def finish(self) -> Path:
        header, model, page = self.header, self.model, self.folder / "report.html"
        if not 0 <= header.opening_step < len(self):
            raise InvalidInputError("the episode has no steps, or none at its opening_step")
        if self._part:
            self._write_part()
        screen = screen_data(model) if reads_frames(model) else None
        surest = self.timeline.surest() if screen else []
        with self._parts.open(encoding="ascii") as parts:
            write_template(
                page,
                "episode.html",
                title=header.title or model.name,
                model=model,
                screen=screen,
                steps=len(self),
                timeline=self.timeline,
                surest=surest,
                first_row=header.first_row,
                graphs=[
                    (GraphView(one), inline_svg(one, f"graph{n}"))
                    for n, one in enumerate(self.summaries)
                ],
                parts=(line.split() for line in parts),
                data={
                    "rate": RATE,
                    "partSteps": PART_STEPS,
                    "screen": screen,
                    "firstRow": header.first_row,
                    # A game's first frames are often blank, so open on one worth seeing.
                    "opening": header.opening_step
                    or min(surest or [0], key=self._departing.__contains__),
                    "reach": float(np.quantile(self._largest, 0.9)) if screen else 0,
                    "sentences": list(self._sentences),
                    "nodes": self._nodes.tolist(),
                    "labels": [node.label for node in header.summary.nodes],
                },
            )
        return page

    def _departure(self, step: EpisodeStep) -> str:
        """A sentence, if the step's action is not its node's."""
        summary, taken = self.header.summary, self._actions.get(step.explanation.action)
        if taken is None or step.node not in range(len(summary.nodes)):
            return ""
        node = summary.nodes[step.node]
        if taken.number == node.action:
            return ""
        share = sum(one.share for one in node.action_shares if one.action == taken.number)
        return f"This step departs from its node, where {taken.name} is {percent(share)} of steps."

    def _write_part(self) -> None:
        steps = json.dumps(self._part, separators=(",", ":")).encode()
        packed = [base64.b64encode(zlib.compress(data)) for data in (steps, self._frames.take())]
        with self._parts.open("ab") as parts:
            parts.write(b" ".join(packed) + b"\n")
            if parts.tell() > MAX_PAGE_BYTES:
                raise LimitError(
                    f"by step {len(self):,} the episode's page is over {MAX_PAGE_BYTES >> 20} MiB, "
                    "the limit: give fewer steps"
                )
        self._part = []


def _summary_actions(model: Model, summary: Summary) -> dict[int, AgentAction]:
    """By the model's number, the summary's own for each action that it has."""
    if summary.parts or summary.action_part or ActionSpace(model).is_array:
        return {}
    names = [name.casefold() for name in action_names(model)]
    by_name = {one.name.casefold(): one for one in summary.actions}
    if reads_frames(model):  # its trace has the model's numbers, whatever a spec calls them
        by_name |= {names[a.number]: a for a in summary.actions if a.number in range(len(names))}
    return {number: by_name[name] for number, name in enumerate(names) if name in by_name}
