"""Columns that hold the action's probabilities, told by their values.

They stand side by side and sum to 1, and the action follows them. As features they would explain
the action by itself.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens_server.traces import cells
from policylens_server.traces.columns import Layout, is_observed
from policylens_server.traces.limits import MAX_ACTIONS
from policylens_server.traces.table import Column, Table

SAMPLE = 2_000  # rows that are searched
GLANCE = 16  # rows that are tried first, which rule out most columns
TOLERANCE = 0.05  # of a sum, for probabilities that were rounded to two decimals
AGREEMENT = 0.6  # of what an action drawn from them would show; exploring takes some
MIN_Z = 4  # standard errors by which they must beat chance

Doubles = NDArray[np.float64]
# They may be written as they are, as percentages or as logarithms.
SCALES: tuple[Callable[[Doubles], Doubles], ...] = (np.positive, lambda p: p / 100, np.exp)


def leave_out(table: Table, layout: Layout) -> None:
    """Take them out of the features, and use them as probabilities if their order is plain."""
    columns = [c for c in layout.features if isinstance(c.cells, np.ndarray) and not is_observed(c)]
    if len(columns) < 2:
        return
    rows = np.linspace(0, table.steps - 1, min(SAMPLE, table.steps)).astype(np.intp)
    sample = np.column_stack([cells.comparable(c, rows) for c in columns]).astype(np.float64)
    parts = layout.roles.get("action", [])
    actions = [cells.comparable(part, rows) for part in parts]
    for scale in SCALES:
        with np.errstate(all="ignore"):
            scaled = scale(sample)
        for run in _summing_to_one(scaled):
            matches = [_columns_by_action(scaled[:, run], taken) for taken in actions]
            why = "Taken as the action's probabilities"
            if any(matches) and layout.leave_out(columns[run], why) and len(parts) == 1:
                _use(table, layout, columns[run], scale, matches[0])


def _summing_to_one(values: Doubles) -> Iterator[slice]:
    """Runs of columns of `values` [rows, columns]. A one-hot is a state, and is passed over."""
    in_range = np.append(((values >= 0) & (values <= 1)).all(axis=0), False)
    start = 0
    while start < values.shape[1]:
        width = min(int(in_range[start:].argmin()), MAX_ACTIONS)
        ahead = values[:, start : start + width]
        if width < 2 or not _best_width(ahead[:GLANCE]) or not (width := _best_width(ahead)):
            start += 1
            continue
        stop = start + width
        # A small feature just before them also fits within the tolerance.
        run = slice(stop - (_best_width(values[:, start:stop][:, ::-1]) or width), stop)
        if not np.isin(values[:, run], (0, 1)).all():
            yield run
        start = stop


def _best_width(values: Doubles) -> int:
    """How many of the first columns, from two on, come closest to a sum of 1. 0 if none do."""
    errors = np.abs(values.cumsum(axis=1) - 1).max(axis=0).round(4)[1:]
    return 2 + int(errors.argmin()) if errors.min() <= TOLERANCE else 0


def _columns_by_action(chances: Doubles, taken: NDArray[Any]) -> dict[float, int]:
    """The column of each action that was seen, if the actions follow `chances`."""
    seen, codes = np.unique(taken, return_inverse=True)
    if not 2 <= len(seen) <= chances.shape[1]:
        return {}
    centred = chances - chances.mean(axis=0)
    lifts = np.array([centred[codes == code].mean(axis=0) for code in range(len(seen))])
    favoured = lifts.argmax(axis=1)
    gains = centred[np.arange(len(codes)), favoured[codes]]
    gain_if_drawn = (centred**2).sum(axis=1).mean()
    noise = gains.std() / np.sqrt(len(gains))
    if gains.mean() <= max(AGREEMENT * gain_if_drawn, MIN_Z * noise):
        return {}
    return dict(zip(seen.tolist(), favoured.tolist(), strict=True))


def _use(
    table: Table,
    layout: Layout,
    columns: list[Column],
    scale: Callable[[Doubles], Doubles],
    by_action: dict[float, int],
) -> None:
    """Only where actions are numbered in the columns' order, and every row sums to 1."""
    numbers = layout.roles["action"][0].cells
    first, *others = {action - column for action, column in by_action.items()}
    if others or "q_values" in layout.roles or not isinstance(numbers, np.ndarray):
        return
    if first % 1 or not np.isin(numbers, first + np.arange(len(columns))).all():
        return
    chances = scale(np.array([cells.numbers(table, column) for column in columns]))
    if (chances >= 0).all() and (np.abs(chances.sum(axis=0) - 1) <= TOLERANCE).all():
        named = [Column(f"prob_{n}", row) for n, row in enumerate(chances, int(first))]
        layout.roles.setdefault("probabilities", named)
