"""Finds the concepts that stay put: gauges, and movers that wear away or come and go."""

from collections.abc import Iterator, Sequence

import numpy as np

from policylens_server.concepts.blobs import Blobs, Mask, pack, unpack
from policylens_server.concepts.movers import Mover
from policylens_server.concepts.naming import colour_name
from policylens_server.concepts.parts import Motion, distinct
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.schema import MAX_COLOURS, Concept, Rule

LEVELS = 6  # the fewest lengths of a gauge, or amounts of what wears away
MARGIN = 0.12  # of the screen, at its top and bottom, where scores and lives are shown


def find_gauges(motion: Motion, movers: Sequence[Mover]) -> Iterator[Concept]:
    """Solid bars with one fixed end, that no sprite passes over."""
    blobs = motion.blobs
    bars = blobs[(blobs.area == blobs.width * blobs.height) & ~motion.ground]
    taken = _traffic(motion, movers) > 0.02 * motion.count
    # What is left of a bar's track changes length too, so the usual directions go first.
    for ends, length in (
        ((bars.top, bars.bottom, bars.left), bars.width),
        ((bars.left, bars.right, bars.bottom), bars.height),
        ((bars.top, bars.bottom, bars.right), bars.width),
    ):
        end = distinct(*ends)
        bar = distinct(bars.colour, end)
        levels = np.bincount(bar[np.unique(distinct(bar, length), return_index=True)[1]])
        for number in np.flatnonzero((levels >= LEVELS) & (np.bincount(bar) >= motion.count / 4)):
            own, longest = bars[bar == number], length[bar == number].max()
            if not 2 <= own.area.max() / longest <= longest / 3 or _has_fellows(own, blobs):
                continue
            # It may change colour as it fills. A colour that shows beside it is its track's.
            fellow = bars[end == end[bar == number][0]]
            beside = _inside(bars, own) & np.isin(bars.frame, own.frame)
            fellow = fellow[
                ~np.isin(fellow.colour, bars.colour[beside]) | (fellow.colour == own.colour[0])
            ]
            rows = int(fellow.top.min()), int(fellow.bottom.max()) - 1
            columns = int(fellow.left.min()), int(fellow.right.max()) - 1
            if not (box := taken[rows[0] : rows[1] + 1, columns[0] : columns[1] + 1]).any():
                box[:] = True
                colours = [unpack(colour) for colour in np.unique(fellow.colour)[:MAX_COLOURS]]
                yield Concept(
                    name=f"{colour_name(unpack(own.colour[0]))} gauge",
                    kind="gauge",
                    full_area=int(fellow.area.max()),
                    rules=[Rule(colours=colours, rows=rows, columns=columns)],
                )


def _inside(blobs: Blobs, bar: Blobs) -> Mask:
    """Which blobs lie where the bar does at its longest."""
    down = (blobs.top >= bar.top.min()) & (blobs.bottom <= bar.bottom.max())
    inside: Mask = down & (blobs.left >= bar.left.min()) & (blobs.right <= bar.right.max())
    return inside


def _has_fellows(bar: Blobs, blobs: Blobs) -> bool:
    """Whether it is only the end of a row of bricks."""
    return bool((_inside(blobs, bar) & (blobs.colour == bar.colour[0])).sum() > 1.2 * len(bar))


def find_still_objects(
    motion: Motion, movers: Sequence[Mover], known: Sequence[Concept]
) -> Iterator[Concept]:
    """Colours among the moving objects that change by degrees, and stay changed, as shields do."""
    rows = np.flatnonzero(_traffic(motion, movers).any(1))
    first = max(rows[0], int(MARGIN * motion.height))
    last = min(rows[-1], int((1 - MARGIN) * motion.height))
    if last <= first:
        return
    sampled, field = motion.sampled.thinned(120), slice(first, last + 1)
    now, after = pack(sampled.frames[:, field]), pack(sampled.after[:, field])
    clear = label_pixels(sampled.frames, known)[:, field] == 0
    still_clear = clear & (label_pixels(sampled.after, known)[:, field] == 0)
    colours, areas = np.unique(now[::4][clear[::4]], return_counts=True)
    moving = {part.colour for mover in movers for part in mover.parts}
    for index in np.argsort(-areas, kind="stable")[:24]:
        colour = int(colours[index])
        shown: Mask = (now == colour) & clear
        amounts = shown.sum((1, 2))
        if colour in moving or amounts.max() > 0.08 * motion.height * motion.width:
            continue
        share = shown.sum(0) / np.maximum(clear.sum(0), 1)
        changing = (share > 0.1) & (share < 0.9)
        watched = still_clear & changing
        flicker = (shown != (after == colour))[watched].sum() / max(watched.sum(), 1)
        if (
            changing.sum() >= max(32, 0.1 * (share > 0.1).sum())
            and flicker < 0.03
            and (amounts > 0).mean() > 0.5
            and len(np.unique(amounts)) >= LEVELS
        ):
            lines = first + np.flatnonzero((share > 0.1).any(1))
            rule = Rule(colours=[unpack(colour)], rows=(lines[0], lines[-1]))
            yield Concept(name=f"still {colour_name(unpack(colour))} object", rules=[rule])


def _traffic(motion: Motion, movers: Sequence[Mover]) -> np.ndarray:
    """[H, W]: how many of the movers' blobs have had each pixel in their box."""
    corners = np.zeros((motion.height + 1, motion.width + 1), np.int64)
    for blobs in (mover.blobs for mover in movers):
        for rows, down in ((blobs.top, 1), (blobs.bottom, -1)):
            for columns, across in ((blobs.left, 1), (blobs.right, -1)):
                np.add.at(corners, (rows, columns), down * across)
    return corners.cumsum(0).cumsum(1)[:-1, :-1]
