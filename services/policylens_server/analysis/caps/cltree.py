"""CLTree (Liu, Xia and Yu, 2000): cuts that separate the steps from the empty space between them.

Each node imagines points spread evenly over its box, and cuts so as to tell real points from
those. The imagined points are only ever counted.
"""

import heapq
import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np

from policylens_server.analysis.arrays import Floats, Rows, States, information, is_whole
from policylens_server.analysis.binning import BinnedSteps
from policylens_server.analysis.tree import Below, Fork, Tree, graft


@dataclass(frozen=True)
class _Box:
    route: tuple[tuple[int, bool], ...]
    rows: Rows
    imagined: float
    bounds: Floats  # [columns, 2]

    def side(self, binned: BinnedSteps, cut: int, position: float, answer: bool) -> Self:
        column = binned.column[cut]
        bounds = self.bounds.copy()
        bounds[column, int(answer)] = position
        rows = self.rows[binned.answers(cut)[self.rows] == answer]
        inherited = self.imagined * np.ptp(bounds[column]) / np.ptp(self.bounds[column])
        return type(self)((*self.route, (cut, answer)), rows, max(inherited, len(rows)), bounds)


def grow_cltrees(
    binned: BinnedSteps, states: States, min_steps: int, max_nodes: int, max_height: int
) -> list[Tree]:
    """A tree of each size from one leaf up: level by level, and the fullest node first."""
    positions, bounds = _geometry(binned, states)
    trees: list[Fork[int] | None] = [None]
    order = itertools.count()
    waiting = [(0, 0, next(order), _Box((), np.arange(len(states)), len(states), bounds))]
    while waiting and len(trees) < max_nodes:
        depth, _, _, box = heapq.heappop(waiting)
        cut = _sparsest_cut(binned, positions, box, min_steps) if depth < max_height else None
        if cut is None:
            continue
        trees.append(graft(trees[-1], box.route, Fork(cut)))
        for answer in (True, False):
            side = box.side(binned, cut, positions[cut], answer)
            heapq.heappush(waiting, (depth + 1, -len(side.rows), next(order), side))
    return [binned.resolve(tree) for tree in trees]


def _geometry(binned: BinnedSteps, states: States) -> tuple[Floats, Floats]:
    """Where each cut lies along its column, and the box round all the steps."""
    positions = np.full(len(binned.column), 0.5)  # a yes-or-no column is two halves of a unit
    bounds = np.tile([0.0, 1.0], (len(binned.bins), 1))
    features = {}
    for cut, question in enumerate(binned.questions):
        if isinstance(question, Below):
            positions[cut] = question.threshold
            features[binned.column[cut]] = question.feature
    for column, feature in features.items():
        values = states[:, feature]
        margin = 0.5 if is_whole(values) else 0.0  # each whole number is one unit wide
        bounds[column] = values.min() - margin, values.max() + margin
    return positions, bounds


def _sparsest_cut(binned: BinnedSteps, positions: Floats, box: _Box, min_steps: int) -> int | None:
    steps = len(box.rows)
    below = binned.sums(box.rows, np.ones((1, steps)))[0]
    low, high = box.bounds[binned.column].T
    allowed = (
        (np.minimum(below, steps - below) >= min_steps) & (low < positions) & (positions < high)
    )
    found = []
    for column in np.unique(binned.column[allowed]):
        cuts = np.flatnonzero(allowed & (binned.column == column))
        start, end = box.bounds[column]
        shares = (positions[cuts] - start) / (end - start)
        real = np.concatenate([[0], below[cuts], [steps]])
        density, mark = look_ahead(real, box.imagined * np.concatenate([[0], shares, [1]]))
        found.append((density, int(cuts[mark - 1])))
    return min(found)[1] if found else None


def look_ahead(real: Floats, imagined: Floats) -> tuple[float, int]:
    """Up to three cuts along one column: the density of the sparsest region, and the cut beside it.

    The arguments count the points up to each mark. The first and last marks are the box's sides.
    """
    points = np.column_stack([real, imagined])

    def density(a: int, b: int) -> float:
        return float(abs(real[b] - real[a]) / max(abs(imagined[b] - imagined[a]), 1e-12))

    def best_between(a: int, b: int) -> int | None:
        a, b = sorted((a, b))
        if b - a < 2:
            return None
        inner = slice(a + 1, b)
        before = information(points[inner] - points[a])
        after = information(points[b] - points[inner])
        return a + 1 + int((before + after).argmin())

    last = len(real) - 1
    first = best_between(0, last)
    assert first is not None
    side = min(0, last, key=lambda end: density(first, end))
    second = best_between(first, side)
    if second is None:
        return density(first, side), first
    if density(first, second) > density(second, side):
        return density(second, side), second
    third = best_between(first, second)
    if third is None:
        return density(first, second), second
    return min(density(first, third), density(third, second)), third
