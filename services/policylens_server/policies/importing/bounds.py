"""What a runtime does to a policy's amounts before it acts: it squashes, clips or rescales them."""

from typing import NamedTuple

import numpy as np

from policylens_server.models.contract import Doubles

EXACT = 0.01  # of a part's standard deviation
PILE = 3  # times the steps that any other value has
OFTEN = 0.1  # of the amounts
SLIVER = 2.0**-64  # a switch is on above 0: it is clipped to this, and rescaled to 1


class Bounds(NamedTuple):
    """`clip(amounts, low, high) * scale + offset`. Each of those is [parts]."""

    low: Doubles
    high: Doubles
    scale: Doubles
    offset: Doubles
    squashes: bool = False  # by tanh, before the rest

    @staticmethod
    def within(limit: float, parts: int) -> "Bounds":
        ones = np.ones(parts)
        return Bounds(-limit * ones, limit * ones, ones, 0 * ones)

    def apply(self, amounts: Doubles) -> Doubles:
        amounts = np.tanh(amounts) if self.squashes else amounts
        return np.asarray(amounts.clip(self.low, self.high) * self.scale + self.offset)

    def __str__(self) -> str:
        is_switch, words = self.high == SLIVER, []
        ends = np.stack([self.low, self.high]) * self.scale + self.offset
        ends = ends[:, ~is_switch & np.isfinite(ends).any(0)]
        if ranges := list(dict.fromkeys(f"[{low:.4g}, {high:.4g}]" for low, high in ends.T)):
            is_rescaled = (self.scale[~is_switch] != 1).any() or self.offset.any()
            how = "squashed by tanh" if self.squashes else "rescaled" if is_rescaled else "clipped"
            words.append(f"{how} to {', '.join(ranges[:4])}{', …' * (len(ranges) > 4)}")
        if is_switch.any():
            words.append(f"{is_switch.sum()} of them 1 above 0 and otherwise 0")
        return ", ".join(words)


def find_bounds(amounts: Doubles, taken: Doubles, is_squashed: bool) -> Bounds | None:
    """Those that the trace shows. Both arrays are [steps, parts]."""
    if np.allclose(amounts, taken, 1e-4, 1e-4):
        return None
    bounds = _rescaled(amounts, taken, is_squashed)
    if not (bounds or is_squashed):
        bounds = _squashed(amounts, taken)
    return bounds or _with_switches(_clipped(amounts, taken), amounts, taken)


def _squashed(amounts: Doubles, taken: Doubles) -> Bounds | None:
    """As SAC does to a mean. Under noise, it shows only as a trace that never reaches ±1."""
    unit, plain = np.tanh(amounts), Bounds.within(1, amounts.shape[1])
    is_exact = (np.abs(unit - taken) <= EXACT * taken.std(0)).all()
    is_closer = np.abs(unit - taken).sum() < np.abs(amounts - taken).sum()
    stays_inside = np.abs(taken).max() < 1 and np.mean(np.abs(amounts) > 1) > OFTEN
    stays_inside = stays_inside and not _clipped(amounts, taken)
    bounds = plain if is_closer and (is_exact or stays_inside) else _rescaled(unit, taken, True)
    return bounds and bounds._replace(squashes=True)


def _with_switches(bounds: Bounds | None, amounts: Doubles, taken: Doubles) -> Bounds | None:
    """Beside amounts, Godot RL gives one number for each button, which is pressed above 0."""
    is_flag = np.isin(taken, (0, 1)).all(0) & (np.ptp(taken, axis=0) == 1)
    is_switch = is_flag & (np.abs(amounts - 0.5) < 0.5 - EXACT).any(0)
    if not is_switch.any():
        return bounds
    low, high, scale, offset, _ = bounds or Bounds.within(np.inf, len(is_switch))
    low, high = np.where(is_switch, 0, low), np.where(is_switch, SLIVER, high)
    return Bounds(low, high, np.where(is_switch, 1 / SLIVER, scale), offset)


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
