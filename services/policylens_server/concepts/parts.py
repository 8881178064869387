"""Parts: blobs of one colour and a like size that keep to one area of the screen, and move."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from policylens_common.patches import Indices
from policylens_server.concepts.blobs import Blobs, Mask, Numbers, find_blobs, pack
from policylens_server.concepts.random_play import SampledSteps

MAX_RUNS = 1_500_000  # of one colour along a line, in all the frames that are studied
MAX_COLOURS = 200  # of moving objects; the rarer ones are ignored
LARGE = 0.06  # of the screen: more than any sprite covers
FIXED = 0.3  # of the frames, in which the very same blob is there
RESTING = 0.02
MOVING = 0.04  # of a part's blobs, that move in a step. A row of aliens seldom does.
MOVES = 4  # the fewest different moves that make a part


class Motion:
    """Every blob of some sampled steps, and what became of it a step later."""

    def __init__(self, sampled: SampledSteps) -> None:
        packed = pack(sampled.thinned(8).frames)
        runs = 1 + np.count_nonzero(np.diff(packed)) / len(packed)
        self.sampled = sampled = sampled.thinned(max(int(MAX_RUNS / runs), 8))
        self.count, self.height, self.width = sampled.frames.shape[:3]
        self.blobs = blobs = find_blobs(sampled.frames)
        self.large = self._large(blobs)
        after = find_blobs(sampled.after)
        self.followed, self.reshaped, self.shift = self._follow(after[~self._large(after)])
        self.moved: Mask = np.abs(self.shift).sum(1) > 0

        site = distinct(blobs.colour, blobs.top, blobs.left, blobs.right, blobs.area)
        seen = np.bincount(site)
        self.fixed = (
            (seen >= FIXED * self.count) & (np.bincount(site, self.moved) < MOVING * seen)
        )[site]
        # Scenery, a score's digits, or a life's icon: at one spot again and again, and at rest.
        calm = np.bincount(site, self.reshaped) < 0.1 * seen
        self.resting = (calm & (seen > 2 + RESTING * self.count))[site]
        self.ground = self._ground()

    def _large(self, blobs: Blobs) -> Mask:
        most, box = LARGE * self.height * self.width, blobs.width * blobs.height
        long = (blobs.width > 0.6 * self.width) | (blobs.height > 0.8 * self.height)
        sparse = (box > most / 2) & (blobs.area < 0.15 * box)
        large: Mask = long | sparse | (blobs.area > most)
        return large

    def _follow(self, after: Blobs) -> tuple[Mask, Mask, Numbers]:
        """Which blobs are seen again, which of those in another box, and their steps [n, 2]."""
        followed, reshaped = np.zeros((2, len(self.blobs)), np.bool_)
        shift = np.zeros((len(self.blobs), 2), np.int32)
        small = np.flatnonzero(~self.large)
        if not (len(small) and len(after)):
            return followed, reshaped, shift
        here, there = _points(self.blobs[small]), _points(after)
        distance, onward = KDTree(there).query(here)
        mutual = KDTree(here).query(there)[1][onward] == np.arange(len(small))
        now, then = self.blobs[small], after[onward]
        alike = (now.area <= 2 * then.area) & (then.area <= 2 * now.area)
        followed[small] = mutual & alike & (distance <= 0.3 * max(self.height, self.width))
        # Both edges must go the same way: a digit or a gauge changes shape, but stays put.
        edges = [
            (then.left - now.left, then.right - now.right),
            (then.top - now.top, then.bottom - now.bottom),
        ]
        for axis, (first, last) in enumerate(edges):
            shift[small, axis] = np.median([first, last, 0 * first], axis=0) * followed[small]
        reshaped[small] = followed[small] & (distance > 0)
        return followed, reshaped, shift

    def _ground(self) -> Mask:
        """Which blobs are scenery that shows through a gap, or tiles of a floor."""
        blobs = self.blobs
        paint, wide = distinct(blobs.frame, blobs.colour), self.large & ~self.fixed
        top, bottom = np.full((2, paint.max() + 1), [[self.height], [0]])
        np.minimum.at(top, paint[wide], blobs.top[wide])
        np.maximum.at(bottom, paint[wide], blobs.bottom[wide])
        tiled = (
            np.bincount(paint, blobs.area * ~self.large) > 1.5 * LARGE * self.height * self.width
        )
        ground: Mask = tiled[paint] | ((blobs.top < bottom[paint]) & (blobs.bottom > top[paint]))
        return ground


@dataclass(frozen=True, eq=False)
class MovingPart:
    motion: Motion
    members: Indices  # among the motion's blobs

    @cached_property
    def blobs(self) -> Blobs:
        return self.motion.blobs[self.members]

    @property
    def colour(self) -> int:
        return int(self.blobs.colour[0])

    @cached_property
    def frames(self) -> Numbers:
        return np.unique(self.blobs.frame)

    @cached_property
    def area(self) -> int:
        """In all the frames."""
        return int(self.blobs.area.sum())

    @property
    def steps(self) -> Numbers:
        """[n, 2], of the blobs that moved."""
        return self.motion.shift[self.members[self.motion.moved[self.members]]]


def find_parts(motion: Motion) -> list[MovingPart]:
    """The largest first."""
    blobs, free = motion.blobs, ~motion.large & ~motion.fixed
    colours, moves = np.unique(
        blobs.colour[free & motion.moved & ~motion.ground], return_counts=True
    )
    parts = []
    for colour in colours[np.argsort(-moves, kind="stable")[:MAX_COLOURS]]:
        own = np.flatnonzero(free & (blobs.colour == colour))
        for band in _bands(motion, own, 1):
            for area in _bands(motion, band, 0):
                sizes = _sizes(blobs, _without_lines(blobs, area))
                parts += [MovingPart(motion, one) for one in sizes if _moves(motion, one)]
    return sorted(parts, key=lambda part: -part.area)


def distinct(*columns: NDArray[np.integer]) -> Indices:
    """Numbers the different rows of these columns."""
    numbers = np.zeros(len(columns[0]), np.intp)
    for column in columns:
        key = numbers * (int(column.max(initial=0)) + 1) + column
        numbers = np.unique(key, return_inverse=True)[1]
    return numbers


def _points(blobs: Blobs) -> NDArray[np.float64]:
    """Blobs are near only if they share a frame and a colour."""
    # Never 0: the trainer flushes denormals, and KDTree then crashes on a split just above 0.
    apart = 1e4 * (1 + np.stack([blobs.frame, blobs.colour], 1))
    return np.column_stack([apart, blobs.centre, blobs.width / 2, blobs.height / 2])


def _bands(motion: Motion, members: Indices, axis: int) -> Iterator[Indices]:
    """Splits blobs by the stretches of rows (axis 1) or columns (0) in which some of them move."""
    blobs, moved = motion.blobs[members], motion.moved[members]
    first, last = (blobs.top, blobs.bottom) if axis else (blobs.left, blobs.right)
    if not moved.any():
        return
    order = np.argsort(first[moved])
    starts, ends = first[moved][order], np.maximum.accumulate(last[moved][order])
    # What moves along this axis may have crossed a gap unseen.
    stride = np.abs(motion.shift[members[moved], axis]).mean()
    breaks = np.flatnonzero(starts[1:] - ends[:-1] > 4 + 8 * stride)
    for start, end in zip(starts[np.r_[0, breaks + 1]], ends[np.r_[breaks, -1]], strict=True):
        yield members[(start <= blobs.centre[:, axis]) & (blobs.centre[:, axis] <= end)]


def _sizes(blobs: Blobs, members: Indices) -> list[Indices]:
    """Splits blobs where two sizes are seen together, as a ball and its paddle are."""
    own, best = blobs[members], (0.0, members[:0], members)
    for lengths in (own.width, own.height):
        for limit in np.unique(lengths)[:-1]:
            lesser = lengths <= limit
            fewer = min(lesser.sum(), (~lesser).sum())
            between = ((limit < lengths) & (lengths < 1.7 * limit + 0.5)).sum()
            ratio = np.median(lengths[~lesser]) / np.median(lengths[lesser])
            if fewer < 2 * MOVES or between > 0.25 * fewer or ratio < 2.5:
                continue
            frames = [np.unique(own.frame[side]) for side in (lesser, ~lesser)]
            together = len(np.intersect1d(frames[0], frames[1])) >= 0.3 * min(map(len, frames))
            if together and (merit := ratio * (fewer - 2 * between)) > best[0]:
                best = merit, members[lesser], members[~lesser]
    return [*_sizes(blobs, best[1]), *_sizes(blobs, best[2])] if best[0] else [members]


def _moves(motion: Motion, members: Indices) -> bool:
    moving = members[motion.moved[members]]
    moved = motion.blobs[moving]
    return bool(
        len(moved) >= max(MOVING * len(members), MOVES)
        and distinct(moved.top, moved.left).max() + 1 >= MOVES
        and motion.ground[members].mean() < 0.3
        and _travels(moved, motion.shift[moving])
    )


def _travels(moved: Blobs, steps: Numbers) -> bool:
    """Whether it leaves its own box, the way that it mostly goes. A rolling digit does not."""
    across, down = np.abs(steps).sum(0)
    first, last = (moved.left, moved.right) if across >= down else (moved.top, moved.bottom)
    return bool(last.max() - first.min() > max(1.3 * np.quantile(last - first, 0.95), 12))


def _without_lines(blobs: Blobs, members: Indices) -> Indices:
    """Leaves out thin blobs where many are long slanting lines, such as a road's edges."""
    own = blobs[members]
    long = np.maximum(own.width, own.height)
    thin = own.area < 1.3 * long
    slanting = thin & (long >= 10) & (np.minimum(own.width, own.height) > 2)
    return members[~thin] if slanting.sum() >= 0.2 * len(members) else members
