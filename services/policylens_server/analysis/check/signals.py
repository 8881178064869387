"""Faults that lose information, so that no repair undoes them. They show in the signal itself."""

from typing import NamedTuple

import numpy as np

from policylens.v1.check_pb2 import Fault
from policylens_server.analysis.arrays import Floats
from policylens_server.analysis.check.dynamics import JUMPY
from policylens_server.analysis.check.logs import Log
from policylens_server.analysis.check.repairs import Columns, Kind

PILE = 0.02  # the least share of deployed steps at a limit
BEYOND = 0.005  # and of good steps past it
LONGEST_HOLD, OTHER_RATE = 10, 1.4


class Damage(NamedTuple):
    kind: Kind
    columns: Columns
    amount: float
    limits: tuple[float, float] = (-np.inf, np.inf)


def frozen(good: Log, log: Log) -> list[Damage]:
    """Features that move in the good log, and never in this one."""
    still = log.liveliness == 0
    moving = good.liveliness > (0.5 if log.liveliness[: log.features].any() else 0)
    columns = [column for column in log.sensors if still[column] and moving[column]]
    firsts = log.values[:, log.rows[0]]
    return [Damage(Fault.KIND_FROZEN, (column,), firsts[column]) for column in columns]


def may_be_swapped(good: Log, log: Log) -> bool:
    """Whether a feature that should stand still moves, and so may have changed places."""
    return bool((log.liveliness > 2 * good.liveliness + JUMPY / 2)[: log.features].any())


def clipped(good: Log, log: Log, columns: list[int]) -> list[Damage]:
    """Features that pile up at a limit which the good log passes."""
    found = []
    for column in columns:
        if good.liveliness[column] < JUMPY or not log.liveliness[column]:
            continue
        own, usual = (one.values[column, one.rows + 1] for one in (log, good))
        low, high = (s * _limit(s * usual, s * own) for s in (-1, 1))
        if np.isfinite([low, high]).any():
            amount = high if np.isfinite(high) else low
            found.append(Damage(Fault.KIND_CLIPPED, (column,), amount, (low, high)))
    return found


def _limit(good: Floats, values: Floats) -> float:
    """The upper limit at which `values` are cut off, or infinity."""
    levels, counts = np.unique(values, return_counts=True)
    top, margin = levels[-1], 0.05 * good.std()
    arrivals = np.count_nonzero(np.diff((values == top).astype(int)) > 0)
    if len(levels) < 10 or counts[-1] < max(PILE * len(values), 5 * counts[-6:-1].mean()):
        return np.inf
    # The good log may rest at that value too, as on the ground.
    rests = np.mean(np.abs(good - top) < margin / 10) > counts[-1] / len(values) / 3
    if arrivals < 2 or rests:
        return np.inf
    return float(top) if np.mean(good > top + margin) > BEYOND else np.inf


def other_rate(good: Log, log: Log, speeds: list[Columns]) -> list[Damage]:
    """Every position moves further in a step than its speed says, by one factor.

    The search finds a rate only while a step is short for the body's motions.
    """
    if len(speeds) < 2:
        return []
    positions, rates = np.array(speeds).T
    slopes = []
    for one in log, good:
        now, change = one.steps(one.rows)
        middle = (now + change * one.rate / 2)[rates]
        slopes.append((change[positions] * middle).sum(1) / ((middle**2).sum(1) + 1e-300))
    ratios = slopes[0] / slopes[1]
    ratio = float(np.median(ratios))
    agree = np.mean(np.abs(ratios - ratio) < 0.25 * ratio) >= 0.75
    if agree and not 1 / OTHER_RATE < ratio < OTHER_RATE:
        return [Damage(Fault.KIND_RATE, speeds[0], ratio)]
    return []


def held(good: Log, log: Log) -> list[Damage]:
    """The action changes only on every n-th step, so the policy runs that much more slowly."""
    own, usual = _hold(log), _hold(good)
    if own and usual and own != usual:
        return [Damage(Fault.KIND_RATE, tuple(log.actions), own / usual)]
    return []


def _hold(log: Log) -> int:
    """How many steps an action lasts, or 0 if it changes too seldom to tell."""
    changes = log.rows[log.steps(log.rows)[1][log.features :].any(0)]
    gaps = np.diff(changes)[np.diff(log.episodes[changes]) == 0]
    if len(gaps) < 30:
        return 0
    steps = int(np.gcd.reduce(gaps))
    # A controller that chatters between two actions has a rhythm too, but only that one.
    return steps if steps <= LONGEST_HOLD and (not log.chooses or np.ptp(gaps)) else 0
