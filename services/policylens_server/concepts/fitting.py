"""Writes the colour rules that mark a mover, and as little else as they can."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from policylens_common.patches import Grid
from policylens_server.concepts.blobs import Blobs, Mask, unpack
from policylens_server.concepts.movers import Mover
from policylens_server.concepts.parts import MOVES, Motion, distinct
from policylens_server.configs.schema import MAX_COLOURS, MAX_RULES, Concept, Rule

DETAIL = 0.04  # of the largest part's area, below which a part is left out: a blended edge, say
SLIVER = 0.25  # of a concept's pixels, that may be left out at one side
SIZES, PLACES = ("blob_width", "blob_height"), ("rows", "columns")
Limits = tuple[tuple[str, tuple[int, int]], ...]


def fit_rules(mover: Mover, movers: Sequence[Mover]) -> list[Rule]:
    """`movers` are all that were found, of which the others must stay unmarked."""
    motion = mover.main.motion
    # A size limit keeps out scenery that takes the mover's colour later, such as a flashing sky.
    widest, tallest = (
        2 * int(np.quantile(side, 0.98)) + 2 for side in (mover.blobs.width, mover.blobs.height)
    )
    rivals, scenery = np.zeros(len(motion.blobs), np.bool_), motion.resting | motion.ground
    for one in movers:
        rivals[one.members], scenery[one.members] = one is not mover, False
    largest = max(part.area / len(part.frames) for part in mover.parts)
    colours: dict[Limits, list[int]] = defaultdict(list)
    for colour in dict.fromkeys(part.colour for part in mover.parts):
        own, alike = mover.blobs[mover.blobs.colour == colour], motion.blobs.colour == colour
        if own.area.sum() / len(np.unique(own.frame)) < DETAIL * largest:
            continue
        scenery[alike] &= ~_in_disguise(motion, alike, own, mover.is_anchor)
        screen = {"rows": (0, motion.height - 1), "columns": (0, motion.width - 1)}
        limits = screen | {"blob_width": (1, widest), "blob_height": (1, tallest)}
        # Movers roam, so size tells them apart best. Scenery keeps its place.
        for others, names, price in (
            (rivals, SIZES, 20),
            (scenery, PLACES, 200),
            (rivals | scenery, SIZES + PLACES, 2),
        ):
            _tighten(limits, names, own, motion.blobs[others & alike], price, 0.01 * motion.count)
        set_limits = [(name, span) for name, span in limits.items() if span != screen.get(name)]
        colours[tuple(set_limits)].append(colour)
    rules: list[dict[str, Any]] = [
        {"colours": list(map(unpack, shared))[:MAX_COLOURS], **dict(limits)}
        for limits, shared in colours.items()
    ]
    rules = [*rules[: MAX_RULES - 1], *_later_colours(mover, widest, tallest)]
    return [Rule(**rule) for rule in rules]


def _in_disguise(motion: Motion, which: Mask, own: Blobs, is_anchor: bool) -> Mask:
    """Which of these blobs only seem to be scenery, and are the mover at rest."""
    blobs, fixed = motion.blobs[which], motion.blobs[which & motion.fixed]
    # What looks like the anchor and stays put is the icon of a spare life.
    same = np.isin(blobs.shape, own.shape) & (blobs.area >= 8) & (not is_anchor)
    # A sprite that touches scenery of its own colour makes one blob with it.
    for one in np.unique(distinct(fixed.top, fixed.left, fixed.area), return_index=True)[1][:50]:
        covers = (blobs.top <= fixed.top[one]) & (blobs.bottom >= fixed.bottom[one])
        covers &= (blobs.left <= fixed.left[one]) & (blobs.right >= fixed.right[one])
        same |= covers & (blobs.area >= fixed.area[one] + np.median(own.area) / 3)
    disguised: Mask = same & ~motion.fixed[which] & ~motion.ground[which]
    return disguised


def _later_colours(mover: Mover, widest: int, tallest: int) -> list[dict[str, Any]]:
    """A mover that has changed colour may do so again, in levels that random play never reaches."""
    main, motion = mover.main, mover.main.motion
    changes = any(
        part.colour != main.colour
        and part.area / len(part.frames) > 0.2 * main.area / len(main.frames)
        and np.isin(part.frames, main.frames).mean() < 0.1
        for part in mover.parts
    )
    top, bottom = int(mover.blobs.top.min()), int(mover.blobs.bottom.max())
    beside = (motion.blobs.top < bottom) & (motion.blobs.bottom > top) & ~motion.large
    known, counts = np.unique(motion.blobs.colour[beside], return_counts=True)
    known = known[counts >= MOVES]  # a flashing sky shows every colour once or twice
    if mover.is_anchor or not changes or len(known) > MAX_COLOURS // 2 or min(mover.size) < 5:
        return []
    sizes = {"blob_width": (1, widest), "blob_height": (1, tallest)}
    return [{"except_colours": list(map(unpack, known)), "rows": (top, bottom - 1), **sizes}]


def _tighten(
    limits: dict[str, tuple[int, int]],
    names: Sequence[str],
    own: Blobs,
    others: Blobs,
    price: float,
    least: float,
) -> None:
    """Moves one limit at a time, to shut out over `least` of the others' blobs.

    Losing all of `own` counts as much as letting in `price` times all of `others`.
    """
    weight = own.area / own.area.sum()
    while True:
        left, best = others[_within(others, limits)], (least, "", (0, 0))
        cost = price * len(left) * weight * _within(own, limits)
        for name in names:
            low, high = limits[name]
            cuts = np.arange(low, high + 1)
            (own_first, own_last), (first, last) = _spans(own, name), _spans(left, name)
            # A limit may trim a sprite, but another's is shut out only when all of it is.
            middle, ones = (own_first + own_last) / 2, np.ones(len(left))
            raised = _below(last, ones, cuts) - _below(middle, cost, cuts)
            lowered = _below(-first, ones, -cuts) - _below(-middle, cost, -cuts)
            for gains, is_low in ((raised, True), (lowered, False)):
                if gains.max() > best[0]:
                    equal = cuts[gains == gains.max()]
                    # Sizes are split midway. Rows and columns get all the room that there is.
                    cut = int(equal[len(equal) // 2 if name in SIZES else 0 if is_low else -1])
                    best = gains.max(), name, (cut, high) if is_low else (low, cut)
        if not best[1]:
            return
        limits[best[1]] = best[2]


def _spans(blobs: Blobs, name: str) -> tuple[np.ndarray, np.ndarray]:
    return {
        "rows": (blobs.top, blobs.bottom - 1),
        "columns": (blobs.left, blobs.right - 1),
        "blob_width": (blobs.width, blobs.width),
        "blob_height": (blobs.height, blobs.height),
    }[name]


def _within(blobs: Blobs, limits: dict[str, tuple[int, int]]) -> Mask:
    inside = np.ones(len(blobs), np.bool_)
    for name, (low, high) in limits.items():
        first, last = _spans(blobs, name)
        inside &= (last >= low) & (first <= high)
    return inside


def _below(values: np.ndarray, weights: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The weight of the values below each cut."""
    order = np.argsort(values)
    totals: np.ndarray = np.r_[0, weights[order].cumsum()][np.searchsorted(values[order], cuts)]
    return totals


def without_slivers(concept: Concept, shown: Mask, grid: Grid) -> Concept:
    """Saves slots on a concept that keeps to a lane, by leaving out patches that it barely enters.

    `shown` [n, H, W] is what it marks.
    """
    rules, ever = concept.rules, shown.any(0)
    for name, mass in (("rows", ever.sum(1)), ("columns", ever.sum(0))):
        if not mass.any():
            break
        lines = np.flatnonzero(mass)
        first, last = int(lines[0]), int(lines[-1])
        spans = shown.any(2 if name == "rows" else 1).sum(1)
        if np.median(spans[spans > 0]) < 0.75 * (last - first + 1):  # it roams this way
            continue
        low, high = -(-first // grid.side) * grid.side, (last + 1) // grid.side * grid.side - 1
        share = shown.sum((0, 2 if name == "rows" else 1)) / shown.sum()
        low = low if low - first < grid.side / 2 and share[:low].sum() < SLIVER else 0
        high = (
            high
            if last - high < grid.side / 2 and share[high + 1 :].sum() < SLIVER
            else len(mass) - 1
        )
        if low > first or high < last:
            cut = [(rule, getattr(rule, name) or (0, len(mass) - 1)) for rule in rules]
            rules = [
                rule.model_copy(update={name: (max(start, low), min(end, high))})
                for rule, (start, end) in cut
                if start <= high and end >= low
            ]
    return concept.model_copy(update={"rules": rules})
