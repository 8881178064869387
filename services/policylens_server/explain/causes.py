"""Which votes a sentence may name."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Causes(NamedTuple):
    leaders: list[int]  # the one or two largest supporting margins, the largest first
    majority: bool  # whether they hold over half of all the support


def leading_causes(margins: ArrayLike, total: float | None = None) -> Causes:
    """One cause if it holds over half of the supporting margins, and otherwise two.

    `total` is all the support, where `margins` were pooled and some of it cancelled.
    """
    support = np.maximum(margins, 0)
    order, half = np.argsort(-support, kind="stable"), (total or support.sum()) / 2
    leaders = order[: 1 if support[order[0]] > half else 2]
    return Causes(
        [int(one) for one in leaders if support[one] > 0], bool(support[leaders].sum() > half)
    )


def leading_objection(margins: ArrayLike, support: float) -> int | None:
    """The largest margin against, if it cancels over half of the `support`."""
    values = np.asarray(margins)
    return int(values.argmin()) if -values.min() > support / 2 else None
