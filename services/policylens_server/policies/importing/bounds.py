"""What a runtime does to a policy's amounts before it acts: it clips them, and may rescale them."""

from typing import NamedTuple

import numpy as np

from policylens_server.models.contract import Doubles

EXACT = 0.01  # of a part's standard deviation
PILE = 3  # times the steps that any other value has


class Bounds(NamedTuple):
    """`clip(amounts, low, high) * scale + offset`. Each is [parts]."""

    low: Doubles
    high: Doubles
    scale: Doubles
    offset: Doubles

    @staticmethod
    def within(limit: float, parts: int) -> "Bounds":
        return Bounds(*(np.full(parts, value, np.float64) for value in (-limit, limit, 1, 0)))

    def apply(self, amounts: Doubles) -> Doubles:
        return np.asarray(amounts.clip(self.low, self.high) * self.scale + self.offset)

    def __str__(self) -> str:
        ends = self.apply(np.stack([self.low, self.high])).T
        ranges = dict.fromkeys(f"[{low:.4g}, {high:.4g}]" for low, high in ends)
        how = "clipped" if (self.scale == 1).all() and not self.offset.any() else "rescaled"
        return f"{how} to {', '.join(list(ranges)[:4])}{', …' * (len(ranges) > 4)}"


def find_bounds(amounts: Doubles, taken: Doubles, is_squashed: bool) -> Bounds | None:
    """Those that the trace shows. Both arrays are [steps, parts]."""
    if np.allclose(amounts, taken, 1e-4, 1e-4):
        return None
    return _rescaled(amounts, taken, is_squashed) or _clipped(amounts, taken)


def _clipped(amounts: Doubles, taken: Doubles) -> Bounds | None:
    """A bound is an extreme at which the trace stays while the policy goes past it."""
    low, high = taken.min(0), taken.max(0)
    inside = (low < taken) & (taken < high)
    usual_miss = np.median(np.abs(taken - amounts)[inside]) if inside.any() else 0
    repeats = [
        np.unique(part[own], return_counts=True)[1].max(initial=1)
        for part, own in zip(taken.T, inside.T, strict=True)
    ]
    found, slack = [], EXACT * taken.std(0)
    for side, bound in ((-1, low), (1, high)):
        on_it, past = taken == bound, side * (amounts - bound)
        overshoot = np.where(on_it, past, 0).max(0)
        varies = overshoot - np.where(on_it, past, np.inf).min(0) > slack
        # Sampling noise hides an overshoot, but its steps still pile up on the bound.
        is_plain = (overshoot > 3 * usual_miss) | (on_it.sum(0) > PILE * np.array(repeats))
        found.append((overshoot > slack) & (low < high) & ((varies & is_plain) | (bound == side)))
    shown = np.abs([*low[found[0]], *high[found[1]]])
    if not len(shown):
        return None
    # Most spaces have one size for all their bounds, so it holds for those that were never reached.
    limit = shown.max() if shown.max() == np.abs(taken).max() else np.inf
    bounds = Bounds.within(limit, len(low))
    return bounds._replace(
        low=np.where(found[0], low, bounds.low), high=np.where(found[1], high, bounds.high)
    )


def _rescaled(amounts: Doubles, taken: Doubles, is_squashed: bool) -> Bounds | None:
    """From ±1 to the environment's own range, as SAC's are. It must fit every step."""
    unit = amounts.clip(-1, 1)
    if not (is_squashed or (unit != amounts).any()) or min(map(len, map(np.unique, unit.T))) < 4:
        return None
    fits = [np.polyfit(x, y, 1) for x, y in zip(unit.T, taken.T, strict=True)]
    scale, offset = np.array(fits).T.round(5) + 0.0
    bounds, slack = Bounds.within(1, len(scale)), EXACT * taken.std(0)
    if (np.abs(unit - taken) <= slack).all():
        return None
    bounds = bounds._replace(scale=scale, offset=offset)
    is_exact = (np.abs(bounds.apply(amounts) - taken) <= slack).all()
    return bounds if is_exact and (scale > 0).all() else None
