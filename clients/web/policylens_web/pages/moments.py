"""A moment of a diagnosis: one step of its trace, among the steps around it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from flask import Blueprint, render_template, request

from policylens._models import pinned
from policylens.v1.diagnosis_pb2 import Diagnosis, Finding
from policylens.v1.summarizer_pb2 import ReadStepsResponse, Trace
from policylens.v1.summary_pb2 import StateFeature
from policylens_common.display import screen_data
from policylens_web import votes
from policylens_web.filters import number
from policylens_web.forms import text, whole_number
from policylens_web.matching import fits, is_own
from policylens_web.refusals import FieldError, blaming
from policylens_web.results import newest_first
from policylens_web.state import console

pages = Blueprint("moments", __name__)
AROUND = 15  # steps on each side
COLUMNS = 6  # of features, and of an action's parts


class Row(NamedTuple):
    row: int
    step: int
    values: list[str]
    action: str
    reward: float | None
    repeats: int | None  # the first step in view that had the same state


@pages.get("/diagnoses/<key>/<int:row>")
def moment(key: str, row: int) -> str:
    client, diagnosis = console.client, console.client.get_diagnosis(key).message
    trace = client.get_trace(diagnosis.trace)
    around = client.read_steps(trace.name, row, AROUND)
    finding = _finding_at(diagnosis, around.first_row, row)
    columns = _columns(trace, finding)
    models = [model for model in newest_first(client.list_models) if fits(model, trace)]
    # Another agent's votes would mislead. A game's replay shows by itself whose the trace is.
    own = (pinned(one) for one in models if is_own(one, trace) or one.environment.id)
    chosen = text("model") if "model" in request.args else next(own, "")
    model = next((one for one in models if pinned(one) == chosen), None)
    decisions: list[dict[str, Any]] = []
    problem = ""
    try:
        with blaming("model"):
            if model and model.environment.id:
                decisions = votes.on_frames(client, model, trace, around, whole_number("seed") or 0)
            elif model:
                decisions = votes.on_states(client, model, trace, around)
    except FieldError as error:
        problem = str(error)
    labels = {feature.name: feature.label for feature in diagnosis.features}
    names = [labels.get(one.name) or one.label or one.name for one in trace.features]
    return render_template(
        "moment.html",
        diagnosis=diagnosis,
        finding=finding,
        trace=trace,
        around=around,
        row=row,
        headings=[names[column] for column in columns],
        rows=list(_rows(diagnosis, trace, around, columns)),
        models=models,
        model=model,
        problem=problem,
        data={
            "decisions": decisions,
            "screen": screen_data(model) if model and model.environment.id else None,
        },
    )


def _finding_at(diagnosis: Diagnosis, first_row: int, row: int) -> Finding | None:
    """The one that is first met nearest to `row`, in its episode."""
    distances = {
        abs(step.row - row): finding
        for finding in reversed(diagnosis.findings)
        for example in finding.examples
        for step in (example.step, example.good_step)
        if step.row - step.step == first_row
    }
    return distances[min(distances)] if distances else None


def _columns(trace: Trace, finding: Finding | None) -> list[int]:
    """A few of the features, the finding's own first."""
    bounds = finding.bounds if finding else ()
    own = {name for bound in bounds for name in (bound.feature, *bound.changed_features)}
    own.update(word for bound in bounds for word in re.findall(r"\w+", bound.predicate))
    features = trace.features
    return sorted(range(len(features)), key=lambda n: features[n].name not in own)[:COLUMNS]


def _rows(
    diagnosis: Diagnosis, trace: Trace, around: ReadStepsResponse, columns: Sequence[int]
) -> Iterator[Row]:
    names = {action.number: action.name for action in (*trace.actions, *diagnosis.actions)}
    first_steps: dict[tuple[float, ...], int] = {}
    for index, step in enumerate(around.steps):
        first = first_steps.setdefault(tuple(step.state), step.step)
        amounts = ", ".join(map(number, step.amounts[:COLUMNS]))
        amounts += ", …" * (len(step.amounts) > COLUMNS)
        yield Row(
            step.row,
            step.step,
            [_value(trace.features[column], step.state[column]) for column in columns],
            amounts or names[step.action],
            around.rewards[index] if around.rewards else None,
            first if first != step.step else None,
        )


def _value(feature: StateFeature, value: float) -> str:
    return feature.categories[int(value)] if feature.categories else number(value)
