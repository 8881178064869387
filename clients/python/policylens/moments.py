"""What a model saw and how it voted at a diagnosis's example moments, for its page."""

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
    from policylens.episodes import explain_rows, played_by

    if played_by(trace) is None:
        raise invalid(f"{trace} has no frames, since `policylens play` did not write it")
    rows = [step.row for step in diagnosis.example_steps]
    explained = explain_rows(client, trace, rows, overlay=True)
    return {row: _view(explanation) for row, explanation, _ in explained}


def views_of_states(client: Client, diagnosis: Diagnosis, model: str) -> dict[int, StepView]:
    """By row: the sentence and votes of `model`, an imported policy on the trace's features."""
    trace = diagnosis.message.trace
    return {
        row: _view(client.explain_row(model, trace, row, reasons=True))
        for row in {step.row for step in diagnosis.example_steps}
    }


def _view(seen: Explanation) -> StepView:
    margins = dict(zip(seen.concepts, seen.reasons.concept_margins, strict=True))
    return StepView(picture=seen.message.overlay, sentence=seen.sentence, votes=margins)
