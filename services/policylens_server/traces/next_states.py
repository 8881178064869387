"""Columns that hold the next state, told by their values: each is what a feature is a step later.

As features they would give the action away. They also show where an episode was cut short.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens_server.traces import cells
from policylens_server.traces.columns import OBSERVATIONS, Layout
from policylens_server.traces.table import Column, Table, listing, plain
from policylens_server.traces.trace import Ending

SAMPLE = 5_000  # transitions that are searched
PROBES = 16  # changes of a feature at which every other column is compared with it
AGREEMENT = 0.7  # below 1, since the file may not mark where its episodes end
PAST = re.compile(r"(?<![a-z])(prev|last|lag|past|old|before|ago|t[m-]\d)", re.IGNORECASE)
_PART = re.compile(r"\d+\]?$|(?<![a-z])([xyzij]|row|col|column)$", re.IGNORECASE)
WHY = "Taken as the next state"
_MARKS = {"episode", "step", "truncated", "start"}

Rows = NDArray[np.intp]


class NextValue(NamedTuple):
    feature: Column
    column: Column  # holds the feature's value at the next step


def find_next_values(layout: Layout, order: Rows, endings: NDArray[np.int8]) -> list[NextValue]:
    steps = np.flatnonzero(endings == Ending.CONTINUES)[:SAMPLE]
    columns = [*layout.features, *layout.unused]
    now, later = (
        np.column_stack([cells.comparable(column, rows) for column in columns])
        for rows in (order[steps], order[steps + 1])
    )
    return [
        NextValue(feature, columns[other])
        for index, feature in enumerate(layout.features)
        for other in _foretellers(now, later[:, index], index)
    ]


def leave_out(table: Table, layout: Layout, found: list[NextValue]) -> None:
    """Take the next state out of the features.

    A state with its own history (`prev_x`, stacked frames) has the same values as a state with its
    successor, so the columns' places and names tell the two apart.
    """
    place = {id(column): index for index, column in enumerate(table.columns)}
    action = place[id(layout.roles["action"][0])] if "action" in layout.roles else len(place)
    # One flag may well follow another, as the cells of a one-hot do along a corridor.
    only_flags = all(_is_flag(feature) for feature, _ in found)
    sure, doubtful = set(), set()
    for feature, column in found:
        if plain(column.source) in OBSERVATIONS and column.source == feature.source:
            continue
        if place[id(feature)] < action < place[id(column)]:
            sure.add(id(column))
        elif only_flags or PAST.search(feature.name) or feature.source == column.source != "":
            continue
        elif stem(feature) == stem(column):
            doubtful.add(id(column))
        else:
            sure.add(id(column))
    doubtful -= sure
    if names := [column.name for column in layout.features if id(column) in doubtful]:
        layout.notes.append(
            f"These tell another feature's next value: {listing(names)}. If they are the next "
            "state, and not part of this one, name them in `ignore`."
        )
    layout.leave_out([column for _, column in found if id(column) in sure], WHY)


def cut_episodes(
    layout: Layout, found: list[NextValue], order: Rows, endings: NDArray[np.int8]
) -> None:
    """Truncate episodes where the next row is not the next state, if nothing else says where."""
    state = set(map(id, layout.features))
    nexts = {id(feature): column for feature, column in found if id(column) not in state}
    known = [feature for feature in layout.features if id(feature) in nexts]
    if layout.roles.keys() & _MARKS or 2 * len(known) <= len(layout.features):
        return
    jumps = np.zeros(len(order) - 1, np.bool_)
    for feature in known:
        foretold = cells.comparable(nexts[id(feature)], order[:-1])
        jumps |= cells.comparable(feature, order[1:]) != foretold
    jumps &= endings[:-1] == Ending.CONTINUES
    if jumps.any():
        endings[:-1][jumps] = Ending.TRUNCATED
        layout.notes.append(
            f"In {jumps.sum():,} place(s) the next row does not hold the next state, so the "
            "episode counts as truncated there."
        )


def _foretellers(now: NDArray[np.float32], later: NDArray[np.float32], own: int) -> Iterator[int]:
    """The columns of `now` [transitions, columns] that are `later`, column `own` a step on."""
    changes = later != now[:, own]
    probes = np.flatnonzero(changes)[:PROBES]
    hits = (now[probes] == later[probes, None]).sum(axis=0)
    for other in np.argsort(-hits, kind="stable")[:4].tolist():
        # Where nothing moves, any two columns of zeros agree.
        telling = changes | (now[:, other] != now[:, own])
        agreed = (now[telling, other] == later[telling]).sum()
        if agreed >= (8 if agreed == telling.sum() else max(30, AGREEMENT * telling.sum())):
            yield other


def _is_flag(column: Column) -> bool:
    values = column.cells
    return isinstance(values, np.ndarray) and bool(np.isin(values[:SAMPLE], (0, 1)).all())


def stem(column: Column) -> str:
    """Shared by `x1` and `x2`, and by `x` and `y`, which follow each other on a diagonal path."""
    return column.source or _PART.sub("#", column.name)
