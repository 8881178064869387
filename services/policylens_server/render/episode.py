"""Takes in an episode step by step, and makes its video and pages."""

from pathlib import Path

import numpy as np

from policylens.v1 import inference_pb2 as api
from policylens.v1.models_pb2 import Model
from policylens_common.display import RATE, colour_key, decision_data
from policylens_common.graphs import typical_rows
from policylens_server.errors import InvalidInputError, naming
from policylens_server.models.contract import grid_of
from policylens_server.policies.frame_reader import FrameReader, empty_screen
from policylens_server.render.episode_page import EpisodePage
from policylens_server.render.graph_report import to_html
from policylens_server.render.overlay import as_png, draw_overlay, draw_screen

File = api.RenderEpisodeResponse.File
Files = dict[File.ValueType, Path]


class EpisodeRenderer:
    def __init__(self, model: Model, header: api.EpisodeHeader, folder: Path) -> None:
        from policylens_server.render.video import Video  # slow to import

        self.model, self.header, self.folder = model, header, folder
        self.page = EpisodePage(model, header, folder)
        self.video = Video(folder / "episode.mp4", RATE)
        self.reader = FrameReader(grid_of(model), empty_screen(model), 1)
        self.typical = set(typical_rows(header.summary))
        self.pictures: dict[int, bytes] = {}

    def add(self, step: api.EpisodeStep) -> None:
        model, row, explanation = self.model, len(self.page), step.explanation
        with naming(f"step {row}"):
            self.reader.read(step.frame, row)
            self.reader.settle([])
            self._check(step)
        frame = self.reader.observations[0].copy()
        caption = f"Step {row:,}     Score {self.page.timeline.score:,g}"
        self.page.add(step, explanation.reasons.sentence, decision_data(model, explanation), frame)
        self.video.add(draw_overlay(model, frame, explanation, caption))
        if row in self.typical:
            self.pictures[row] = as_png(draw_screen(model, frame, explanation))

    def finish(self) -> Files:
        report, graph = self.page.finish(), self.folder / "graph.html"
        page = to_html(self.header.summary, self.pictures, colour_key(self.model))
        graph.write_text(page, encoding="utf-8")
        return {
            File.FILE_VIDEO: self.video.finish(),
            File.FILE_REPORT: report,
            File.FILE_GRAPH: graph,
        }

    def _check(self, step: api.EpisodeStep) -> None:
        model, explanation = self.model, step.explanation
        patches, reasons = explanation.patches, explanation.reasons
        actions = range(len(model.actions))
        numbers = [*explanation.logits, *reasons.concept_margins, reasons.bias_margin]
        if not (
            explanation.action in actions
            and reasons.foil in actions
            and len(explanation.logits) == len(actions)
            and len(reasons.concept_margins) == len(model.concepts)
            and len(reasons.sentence) < 500
            and len(patches.places) == len(patches.gates) <= model.keep
            and len(patches.attention) == len(patches.places) * len(model.concepts)
            and all(0 <= place < model.rows * model.columns for place in patches.places)
            and np.isfinite([*numbers, *patches.gates]).all()
        ):
            raise InvalidInputError(f"not an explanation by {model.name}, with its reasons")
