"""Some rows of a trace's states, without copying all of a wide trace once for each fold."""

import functools
from typing import Any, cast

import numpy as np

from policylens_server.analysis.arrays import Rows, States

MOST_COLUMNS_COPIED = 64


def subset(states: States, rows: Rows | slice) -> States:
    """`states[rows]`, quick to read by column."""
    if states.shape[1] <= MOST_COLUMNS_COPIED or isinstance(rows, slice):
        return np.asfortranarray(states[rows])
    return cast(States, _LazyRows(states, rows))


class _LazyRows:
    """Stands in for an array, and copies a column only when it is read. A tree reads few."""

    def __init__(self, states: States, rows: Rows) -> None:
        self.states, self.rows = states, rows
        self.column = functools.lru_cache(16)(lambda index: states[rows, index])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: Any) -> Any:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if isinstance(columns, int):
            return self.column(columns)[rows]
        return self.states[:, columns][self.rows[rows]]
