"""Takes in an episode step by step, and makes its video and pages."""

import numpy as np

from policylens.summary import typical_rows
from policylens.v1 import inference_pb2 as api
from policylens.v1.models_pb2 import Model
from policylens_server.caps.locate import check_summary
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.models.contract import grid_of
from policylens_server.render.episode_page import RATE, Moment, episode_page
from policylens_server.render.graph_report import to_html
from policylens_server.render.overlay import as_png, draw_overlay, draw_screen
from policylens_server.runtime.screen import Screen, read_screen

MAX_STEPS = 108_000  # the longest game that ALE allows, with no frames skipped
File = api.RenderEpisodeResponse.File
Files = dict[File.ValueType, bytes]


class EpisodeRenderer:
    def __init__(self, model: Model, header: api.EpisodeHeader) -> None:
        from policylens_server.render.video import Video  # slow to import

        for summary in (header.summary, *header.other_summaries):
            check_summary(summary)
        self.model, self.header, self.video = model, header, Video(RATE)
        self.screen: Screen | None = None
        self.moments: list[Moment] = []
        self.score = 0.0
        self.typical = set(typical_rows(header.summary))
        self.pictures: dict[int, bytes] = {}

    def add(self, step: api.EpisodeStep) -> None:
        row, explanation = len(self.moments), step.explanation
        if row == MAX_STEPS:
            raise LimitError(f"an episode can have {MAX_STEPS:,} steps at most")
        try:
            self.screen = read_screen(step.frame, grid_of(self.model), row, self.screen)
            self._check(step)
        except InvalidInputError as error:
            raise InvalidInputError(f"step {row}: {error}") from None
        caption = f"Step {row:,}     Score {self.score:,g}"
        self.video.add(draw_overlay(self.model, self.screen.frame, explanation, caption))
        if row in self.typical:
            self.pictures[row] = as_png(draw_screen(self.model, self.screen.frame, explanation))
        self.moments.append(Moment.of(step))
        self.score += step.reward

    def finish(self) -> Files:
        if not self.moments:
            raise InvalidInputError("the episode has no steps")
        video = self.video.finish()
        return {
            File.FILE_VIDEO: video,
            File.FILE_REPORT: episode_page(self.model, self.header, self.moments, video).encode(),
            File.FILE_GRAPH: to_html(self.header.summary, self.pictures).encode(),
        }

    def _check(self, step: api.EpisodeStep) -> None:
        model, explanation = self.model, step.explanation
        patches, reasons, actions = (
            explanation.patches,
            explanation.reasons,
            range(len(model.actions)),
        )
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
            and np.isfinite([*numbers, step.reward]).all()
            and not np.isinf(explanation.value)
        ):
            raise InvalidInputError(f"not an explanation by {model.name}, with its reasons")
