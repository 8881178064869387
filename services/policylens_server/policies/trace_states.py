"""A trace's states, as a policy on feature vectors takes them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Indices
from policylens_server.analysis.arrays import subsample
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import Doubles
from policylens_server.traces.table import plain
from policylens_server.traces.trace import Ending, Trace


class States(NamedTuple):
    values: Doubles  # [n, features]
    starts: NDArray[np.bool_]  # [n]: whether recurrent state starts afresh there


def values_of(trace: Trace, rows: Indices | slice, columns: Sequence[int]) -> Doubles:
    """The numbers that the policy saw. A trace holds a category as its place in a list."""
    values = trace.states[rows][:, list(columns)]
    for place, feature in enumerate(trace.features[column] for column in columns):
        if feature.categories:
            if feature.numbers is None:
                raise InvalidInputError(
                    f"the trace's {feature.name!r} is text, such as {feature.categories[0]!r}, but "
                    "a policy takes numbers: record those, or leave the column out"
                )
            values[:, place] = feature.numbers[values[:, place].astype(np.intp)]
    return values


def columns_for(model: Model, trace: Trace) -> list[int]:
    """The trace's column for each of the model's features. They are matched by name."""
    names = [feature.name for feature in trace.features]
    places = {plain(name): place for place, name in enumerate(names)}
    places |= {name: place for place, name in enumerate(names)}
    columns = []
    for feature in model.imported.features:
        if (column := places.get(feature.name, places.get(plain(feature.name)))) is None:
            raise InvalidInputError(
                f"the trace has no feature {feature.name!r}, which the model takes; it has "
                f"{', '.join(names[:12])}"
            )
        columns.append(column)
    return columns


def pick_rows(trace: Trace, count: int, recurrent: bool) -> Indices:
    """Rows from all over the trace, or its first for a policy that must see them in order."""
    rows = np.arange(len(trace.states))
    return rows[:count] if recurrent else subsample(rows, count)


def states_at(model: Model, trace: Trace, rows: Indices) -> States:
    starts = trace.endings[rows - 1] != Ending.CONTINUES  # before row 0 comes the last, an ending
    return States(values_of(trace, rows, columns_for(model, trace)), starts)
