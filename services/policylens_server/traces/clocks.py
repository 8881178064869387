"""Clocks, told by their values. As a feature, one would explain an action by when it was taken."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens_server.traces.cells import parse
from policylens_server.traces.table import Column, Text, Times

HEAD = 100  # rows that are tried first, since most features soon fall
MIN_TICKS = 20  # fewer rises may be chance
JITTER = 0.25  # of the usual tick, by which a steady one may differ
STEADY_SHARE = 0.75  # of the ticks; the rest may be pauses and dropped messages
UNIX_TIME = 1e9  # seconds from 1970 to 2001
_TIME = re.compile(r"(\d{4}[-/]\d\d[-/]\d\d|\d\d?[-/.]\d\d?[-/.]\d{4})([T ].*)?|\d+:\d\d:\d\d.*")


def is_clock(column: Column, order: NDArray[np.intp], episodes: int) -> bool:
    """True of dates and times, and of a number that runs through the file and never falls.

    Within one episode a feature may rise too, so there only an even pace shows a clock.
    """
    cells = column.cells
    if isinstance(cells, Text):
        if np.isnan(parse(cells.labels[0])):
            return all(map(_TIME.fullmatch, cells.labels[:HEAD]))
        cells = np.array(list(map(parse, cells.labels))).take(cells.codes)
    if not isinstance(cells, np.ndarray):
        return isinstance(cells, Times)
    if _falls(cells[:HEAD]):
        if _falls(cells[order[:HEAD]]):
            return False
        cells = cells[order]
    sizes, rows = _ticks(cells)
    if len(sizes) < MIN_TICKS:
        return False
    outlasts_episodes = 3 <= episodes <= len(sizes) / 5
    return outlasts_episodes or cells[0] > UNIX_TIME or _is_steady(sizes, rows)


def measures_time(column: Column) -> bool:
    """True of a clock that is no count of steps, such as seconds or uneven milliseconds."""
    if not isinstance(column.cells, np.ndarray):
        return False
    sizes, rows = _ticks(column.cells)
    if len(sizes) < MIN_TICKS or not _is_steady(sizes, rows):
        return False
    return bool((sizes % 1).any() or (sizes % sizes.min()).any())


def _ticks(values: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The size and the row of each rise. There are none if the values ever fall."""
    rises = np.zeros(0) if _falls(values) else np.diff(values.astype(np.float64))
    rows = np.flatnonzero(rises)
    return rises[rows], rows


def _falls(values: NDArray[Any]) -> bool:
    return not (np.isfinite(values).all() and (values[1:] >= values[:-1]).all())


def _is_steady(sizes: NDArray[np.float64], rows: NDArray[np.intp]) -> bool:
    """A coarse clock ticks only every few rows, but as evenly."""

    def is_even(values: NDArray[Any]) -> bool:
        usual = np.median(values)
        return bool(np.mean(np.abs(values - usual) <= JITTER * usual) >= STEADY_SHARE)

    return is_even(sizes) and is_even(np.diff(rows))
