"""The array types of the analyses, and small operations on them."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
States = NDArray[np.float64]  # [steps, features]
Rows = NDArray[np.intp]  # indices, codes or counts
Mask = NDArray[np.bool_]


def is_whole(values: Floats) -> bool:
    return bool((values == np.round(values)).all() and np.abs(values).max() < 2**50)


def state_ids(states: States) -> Rows:
    """The same number for equal states, from 0 up."""
    rng = np.random.default_rng(0)
    hashes = np.zeros(len(states), np.uint64)
    for column in states.T:  # a hash is far quicker than sorting whole rows
        bits = (column + 0.0).view(np.uint64)  # adding 0 turns -0.0 into 0.0
        hashes += (bits ^ bits >> 32) * (rng.integers(2**63, dtype=np.uint64) | 1)
    return np.unique(hashes, return_inverse=True)[1]


def ranks(states: States) -> Rows:
    """Each value's rank in its column. Unlike values, ranks survive scikit-learn's float32."""
    return np.column_stack([np.unique(column, return_inverse=True)[1] for column in states.T])


def tally(rows: Rows, columns: Rows, height: int, width: int) -> Rows:
    """How often each pair occurs."""
    return np.bincount(rows * width + columns, minlength=height * width).reshape(height, width)


def means(groups: Rows, values: Floats) -> Floats:
    return np.bincount(groups, values) / np.maximum(np.bincount(groups), 1)


def firsts(steps: Rows, groups: Rows) -> Rows:
    """Of `steps`, which are in order, the first in each group."""
    return steps[np.diff(groups[steps], prepend=-1) != 0]


def ranked_shares(counts: Rows) -> list[tuple[int, float]]:
    """The index and share of each count above 0, largest first."""
    order = np.argsort(-counts, kind="stable").tolist()
    return [(index, counts[index] / counts.sum()) for index in order if counts[index]]


def subsample(rows: Rows, most: int) -> Rows:
    """A seeded random sample, since every n-th step could be the same step of each episode."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def information(counts: Floats | Rows) -> Floats:
    """The entropy along the last axis in bits, times the total count."""
    from scipy.special import entr  # slow to load, and most users of this module never need it

    return (entr(counts).sum(axis=-1) - entr(counts.sum(axis=-1))) / np.log(2)
