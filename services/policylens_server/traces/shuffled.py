"""Next states in rows that are out of order, as a replay buffer's samples are.

No row follows from the one above it, so a next state shows by its name, or by holding values that a
feature has in other rows.
"""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from policylens_server.traces import cells
from policylens_server.traces.columns import OBSERVATIONS, Layout
from policylens_server.traces.next_states import PAST, WHY, NextValue, stem
from policylens_server.traces.table import Column, Table, plain

SAMPLE = 5_000  # rows from which a correlation is taken
PROBES = 64  # values of a column that are looked for in the others
MAX_REPEATS = 0.2  # the share of a column's values; past it, they meet others' by chance
SHARED = 0.25  # of the probes, beyond chance. A sample of a buffer lacks many next states.
ALIKE = 0.5  # the correlation from which one column tracks another
_LATER = re.compile(
    r"^(next|new|after|post)|((next|new|after|post|prime|tp1|\(?t\+1\)?|')|(?<=^s)[p2])(?=\d*$)"
)
_NOW = re.compile(r"^(current|curr?|old|before|pre)|(current|curr?|old|before|pre|\(?t\)?)(?=\d*$)")

Rows = NDArray[np.intp]


def leave_out_next_states(table: Table, layout: Layout, order: Rows) -> None:
    if "action" not in layout.roles:
        return
    place = {id(column): index for index, column in enumerate(table.columns)}
    action, rows = place[id(layout.roles["action"][0])], order[:SAMPLE]
    columns = [column for column in layout.features if plain(column.source) not in OBSERVATIONS]

    def is_next_state(pair: NextValue) -> bool:
        first, second = sorted(place[id(column)] for column in pair)
        if first < action < second:
            return True
        if any(PAST.search(c.name) for c in pair) or stem(pair.feature) == stem(pair.column):
            return False
        now, later = (cells.comparable(column, rows) for column in pair)
        # In rows that are in order, a true next state has been found already.
        is_in_order = _correlation(now[1:], now[:-1]) > ALIKE
        return _correlation(now, later) > ALIKE and not is_in_order

    pairs = [*_by_name(columns), *_by_values(columns, table.steps)]
    layout.leave_out([pair.column for pair in pairs if is_next_state(pair)], WHY)


def _by_name(columns: list[Column]) -> Iterator[NextValue]:
    """Such as `x` and `new_x`, `s` and `s'`, or `x_before` and `x_after`."""
    states = {_NOW.sub("", plain(column.name)): column for column in columns}
    states |= {plain(column.name): column for column in columns}
    for column in columns:
        name, marks = _LATER.subn("", plain(column.name), count=1)
        if marks and name in states and states[name] is not column:
            yield NextValue(states[name], column)


def _by_values(columns: list[Column], steps: int) -> Iterator[NextValue]:
    """Pairs of which the later column holds the earlier one's values, in other rows."""
    rows = np.linspace(0, steps - 1, PROBES).astype(np.intp)
    # Whole numbers, such as ranks and ids, are shared by chance.
    columns = [
        column
        for column in columns
        if isinstance(column.cells, np.ndarray) and _has_fractions(cells.comparable(column, rows))
    ]
    if len(columns) < 2 or steps < PROBES:
        return
    probes = np.array([cells.comparable(column, rows) for column in columns])
    sought, codes = np.unique(probes, return_inverse=True)
    for index, feature in enumerate(columns[:-1]):
        values = cells.comparable(feature, np.arange(steps))
        known = np.sort(values)
        if (repeats := np.mean(known[1:] == known[:-1])) > MAX_REPEATS:
            continue
        is_known = _is_among(sought, known)[codes[index + 1 :]]
        shares = (is_known & (probes[index + 1 :] != probes[index])).mean(axis=1)
        for other in index + 1 + np.flatnonzero(shares >= SHARED + 3 * repeats)[:4]:
            # Two agents that see each other have the same two values, each in the other's column.
            places = np.array([(values == probe).argmax() for probe in probes[other]])
            if np.mean(cells.comparable(columns[other], places) == probes[index]) < SHARED:
                yield NextValue(feature, columns[other])


def _is_among(sought: NDArray[np.float32], known: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Both are sorted. It searches for each value of the shorter."""
    if len(sought) <= len(known):
        return np.equal(known.take(known.searchsorted(sought), mode="clip"), sought)
    found = np.zeros(len(sought), np.bool_)
    found[sought.searchsorted(known[_is_among(known, sought)])] = True
    return found


def _has_fractions(values: NDArray[np.float32]) -> bool:
    return bool((values != values.round()).any())


def _correlation(one: NDArray[np.float32], other: NDArray[np.float32]) -> float:
    """NaN if either is constant, or has an empty cell."""
    if len(one) < 2:
        return np.nan
    with np.errstate(all="ignore"):
        return float(np.corrcoef(one, other)[0, 1])
