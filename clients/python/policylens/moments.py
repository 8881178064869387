"""What a model saw and how it voted at a diagnosis's example moments, for its page."""

from policylens._client import Client
from policylens._connection import FilePath
from policylens._diagnosis import Diagnosis
from policylens._explanation import Explanation
from policylens.v1.diagnosis_pb2 import StepView
from policylens_common.errors import invalid


def views_of_frames(client: Client, diagnosis: Diagnosis, trace: FilePath) -> dict[int, StepView]:
    """By row: the frame, sentence and votes. Needs the `atari` extra.

    Args:
        client: A `Client`.
        diagnosis: Of that trace.
        trace: The file that `policylens play` wrote.

    Example:
        >>> diagnosis.save("why.html", views_of_frames(client, diagnosis, "pong-play/trace.csv"))
    """
    from policylens.episodes import explain_rows, played_by

    if played_by(trace) is None:
        raise invalid(f"{trace} has no frames, since `policylens play` did not write it")
    rows = [step.row for step in diagnosis.example_steps]
    explained = explain_rows(client, trace, rows, overlay=True)
    return {row: _view(explanation) for row, explanation, _ in explained}


def views_of_states(client: Client, diagnosis: Diagnosis, model: str) -> dict[int, StepView]:
    """By row: a model's sentence and votes.

    Args:
        client: A `Client`.
        diagnosis: Whose trace is still stored.
        model: An imported policy on the trace's features.

    Example:
        >>> diagnosis.save("why.html", views_of_states(client, diagnosis, "lander"))
    """
    trace = diagnosis.message.trace
    return {
        row: _view(client.explain_row(model, trace, row, reasons=True))
        for row in {step.row for step in diagnosis.example_steps}
    }


def _view(seen: Explanation) -> StepView:
    margins = dict(zip(seen.concepts, seen.reasons.concept_margins, strict=True))
    return StepView(picture=seen.message.overlay, sentence=seen.sentence, votes=margins)
