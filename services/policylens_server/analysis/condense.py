"""Algorithm 1 of CAPS: the predicates that are frequent in a node, as one sentence."""

import itertools
from collections.abc import Sequence

import numpy as np

from policylens_server.analysis.arrays import Mask

FREQUENCY = 0.2  # beta
CORRELATION = 0.7  # delta


def frequent(truth: Mask) -> list[int]:
    """Eq. 6. `truth` is [predicates, the node's steps]."""
    return [int(index) for index in np.flatnonzero(truth.mean(axis=1) > FREQUENCY)]


def condense(groups: Sequence[tuple[Sequence[str], Mask]]) -> str:
    """Each group is its predicates' texts, and their truth over the node's steps."""
    parts: list[tuple[str, Mask]] = []
    for texts, truth in groups:
        if chosen := frequent(truth):
            words = " or ".join(texts[index] for index in chosen)
            words = f"either {words}" if len(chosen) > 1 else words
            parts.append((words, np.logical_or.reduce(truth[chosen])))
    sentence = parts[0][0] if parts else ""
    for (_, before), (words, truth) in itertools.pairwise(parts):
        sentence += f"{' and' if _together(before, truth) else ', or'} {words}"
    return sentence


def _together(a: Mask, b: Mask) -> bool:
    """Eq. 7. A predicate that is always true has no correlation, but goes with any other."""
    return bool(a.all() or b.all() or np.corrcoef(a, b)[0, 1] > CORRELATION)
