"""Continuous actions, grouped into named ranges."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from policylens_server.traces.table import listing
from policylens_server.traces.trace import Action, ActionRanges, Trace

DEFAULT_RANGES = 3  # low, middle and high
EVEN_ENOUGH = 0.2  # ranges of equal width are kept if their steps are this near to equal too
ROUNDING = 0.05  # of a range's steps, which a cut may misplace to save a digit
MOST_GROUPS = 32  # a graph with more actions than this cannot be read


def choose_ranges(names: Sequence[str], values: NDArray[np.float64], count: int) -> ActionRanges:
    """Cut each part of the action or, where that makes too many groups, those that vary most."""
    most_parts = max(1, int(math.log(MOST_GROUPS + 0.5, count)))
    liveliest = np.sort(np.argsort(-values.std(axis=0), kind="stable")[:most_parts])
    cuts = [_cuts(values[:, i], count) if i in liveliest else () for i in range(len(names))]
    return ActionRanges(tuple(names), tuple(cuts))


def group(ranges: ActionRanges, values: NDArray[np.float64]) -> NDArray[np.intp]:
    groups = np.zeros(len(values), np.intp)
    for cuts, part in zip(ranges.cuts, values.T, strict=True):
        groups = groups * (len(cuts) + 1) + np.searchsorted(cuts, part, side="right")
    return groups


def action_table(ranges: ActionRanges) -> tuple[Action, ...]:
    parts = [_names(*part) for part in zip(ranges.names, ranges.cuts, strict=True) if part[1]]
    names = (", ".join(words) or "any action" for words in itertools.product(*parts))
    return tuple(Action(number, name) for number, name in enumerate(names))


def describe(ranges: ActionRanges) -> str:
    parts = list(zip(ranges.names, ranges.cuts, strict=True))
    cut = [f"{name} at {' and '.join(f'{c:.15g}' for c in cuts)}" for name, cuts in parts if cuts]
    note = "Continuous actions are grouped into ranges with about as many steps each"
    note += f", by cutting {'; '.join(cut)}." if cut else "."
    if whole := [name for name, cuts in parts if not cuts]:
        note += f" The parts that vary least are not cut: {listing(whole)}."
    return note


def with_amounts(trace: Trace, ranges: ActionRanges, values: NDArray[np.float64]) -> Trace:
    """The trace with these continuous actions [steps, parts] in place of its own."""
    return replace(
        trace,
        action_table=action_table(ranges),
        actions=group(ranges, values),
        action_ranges=ranges,
        continuous_actions=values,
        notes=(*trace.notes, describe(ranges)),
    )


def _cuts(values: NDArray[np.float64], count: int) -> tuple[float, ...]:
    """Round numbers that leave about as many steps in each range."""
    ordered = np.sort(values)
    low, high = np.quantile(ordered, [0.01, 0.99]).tolist()  # a few outliers must not set the scale
    if not high - low > 1e-12 * max(1, abs(high)):
        return ()
    width = (high - low) / count
    even = [
        round(low + width * i, 1 - math.floor(math.log10(width))) + 0.0 for i in range(1, count)
    ]
    shares = np.diff([0, *np.searchsorted(ordered, even), len(ordered)]) / len(ordered)
    if abs(shares * count - 1).max() < EVEN_ENOUGH:
        return tuple(even)
    # A thousandth of the scale is the finest cut: below that a controller is merely at rest.
    coarsest = -math.floor(math.log10(high - low))
    candidates = [np.unique(ordered.round(coarsest + extra)) for extra in range(4)]
    cuts: list[float] = []
    done = 0
    for left in range(count, 1, -1):
        # Many steps may share one amount, such as a limit, so share out those that are left.
        wanted, best = done + (len(ordered) - done) / left, None
        for options in candidates:
            below = np.searchsorted(ordered, options)
            misses = np.where((done < below) & (below < len(ordered)), abs(below - wanted), np.inf)
            at = int(misses.argmin())
            if misses[at] < (best[0] - ROUNDING * len(ordered) / count if best else np.inf):
                best = misses[at], float(options[at]), int(below[at])
        if best:
            cuts.append(best[1] + 0.0)
            done = best[2]
    return tuple(cuts)


def _names(name: str, cuts: tuple[float, ...]) -> list[str]:
    between = [f"{name} {low:.15g} to {high:.15g}" for low, high in itertools.pairwise(cuts)]
    return [f"{name} below {cuts[0]:.15g}", *between, f"{name} {cuts[-1]:.15g} or more"]
