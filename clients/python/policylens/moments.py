"""What a model saw and how it voted at a diagnosis's example moments, for its page."""

import numpy as np

from policylens._client import Client
from policylens._connection import FilePath
from policylens._diagnosis import Diagnosis
from policylens._explanation import Explanation
from policylens.v1.diagnosis_pb2 import StepView
from policylens_common.errors import invalid


def views_of_frames(client: Client, diagnosis: Diagnosis, trace: FilePath) -> dict[int, StepView]:
    """By row: the frame, sentence and votes. Needs the `atari` extra.

    `trace` is the file that `policylens play` wrote, and that `diagnosis` was made from.
    """
    from policylens.episodes import frames_at, played_by

    if (model := played_by(trace)) is None:
        raise invalid(f"{trace} has no frames, since `policylens play` did not write it")
    rows = [step.row for step in diagnosis.example_steps]
    return {
        row: _view(client.explain(model, frames, overlay=True, reasons=True))
        for row, frames in frames_at(client, trace, rows)
    }


def views_of_states(client: Client, diagnosis: Diagnosis, model: str) -> dict[int, StepView]:
    """By row: the sentence and votes of `model`, an imported policy on the trace's features."""
    names = [feature.name for feature in diagnosis.message.features]
    wanted = list(client.get_model(model).concepts)
    if missing := [name for name in wanted if name not in names]:
        raise invalid(f"{model} is no policy on this trace's features: it needs {missing[0]!r}")
    columns = [names.index(name) for name in wanted]
    return {
        step.row: _view(client.explain(model, np.array(step.state)[columns], reasons=True))
        for step in diagnosis.example_steps
    }


def _view(seen: Explanation) -> StepView:
    margins = dict(zip(seen.concepts, seen.reasons.concept_margins, strict=True))
    return StepView(picture=seen.message.overlay, sentence=seen.sentence, votes=margins)
