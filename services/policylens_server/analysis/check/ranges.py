"""Faults in features that the physics says little of, such as a price or a command.

Only their values can tell. Those also change with the starting states, so they must be far off.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from policylens.v1.check_pb2 import Fault
from policylens_server.analysis.arrays import Floats
from policylens_server.analysis.check.dynamics import Dynamics
from policylens_server.analysis.check.logs import Log, correlations
from policylens_server.analysis.check.repairs import Repair, swap
from policylens_server.analysis.check.search import Judge, Trial

LEAST_FACTOR, LEAST_SHIFT = 3.0, 6.0  # the shift is in standard deviations
LEAST_DRAWS = 8  # independent values, without which a distribution is not known
OBJECTION = 0.1  # the misfit that a repair may add
MOST_TRIED = 24


def out_of_range(dynamics: Dynamics, log: Log) -> list[Trial]:
    """Repairs that give a feature the good log's values again, and that the physics allows."""
    good, found = dynamics.good, list[Trial]()
    strange = [c for c in dynamics.targets.tolist() if _is_strange(good, log, c)][:MOST_TRIED]
    judge = Judge(dynamics, log)
    proposals = [swap(*pair) for pair in itertools.combinations(strange, 2)]
    proposals += [repair for column in strange for repair in _proposals(good, log, column)]
    gaps = {repair: _gap(good, log, repair) for repair in proposals}
    for repair in sorted(proposals, key=lambda r: (r.kind > Fault.KIND_SIGN, gaps[r])):
        if gaps[repair] > 1:
            continue
        if (trial := judge.trial(repair)).gain < -OBJECTION:
            continue
        same = [n for n, old in enumerate(found) if {*old.repair.columns} & {*repair.columns}]
        if not same:
            found.append(trial)
        elif found[same[0]].repair.kind > Fault.KIND_SIGN:
            found[same[0]] = replace(found[same[0]], rivals=(repair,))
    return found


def outside(good: Log, values: Floats, column: int) -> float:
    """The share of `values` that the good log's never come near."""
    low, high = good.ranges[:, column]
    margin = 0.05 * (high - low) + 1e-9
    return float(np.mean((values < low - margin) | (values > high + margin)))


def distance(first: Floats, second: Floats) -> float:
    """Kolmogorov and Smirnov's."""
    first, second, both = np.sort(first), np.sort(second), np.r_[first, second]
    shares = [np.searchsorted(side, both, "right") / len(side) for side in (first, second)]
    return float(np.abs(shares[0] - shares[1]).max())


def _size(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2))) + 1e-300


def _draws(log: Log, column: int) -> float:
    """About how many independent values it has."""
    values = log.values[column, log.rows]
    if not np.ptp(values):
        return 1
    memory = max(0, float(correlations(values[:-1], values[1:])))
    return len(values) * (1 - memory) / (1 + memory) * 2


def _is_strange(good: Log, log: Log, column: int) -> bool:
    """From the start of each episode, before the agent can have gone astray."""
    if min(_draws(good, column), _draws(log, column)) < LEAST_DRAWS:
        return False
    values, usual = log.values[column, log.rows], good.values[column]
    starts = log.values[column, log.starts]
    if np.isnan(starts).any():
        return False
    if LEAST_FACTOR * _size(values) < _size(usual):
        return 0.7 * LEAST_FACTOR * _size(starts) < _size(usual[good.starts])
    return min(outside(good, part, column) for part in (values, starts)) > 0.4


def _proposals(good: Log, log: Log, column: int) -> Iterator[Repair]:
    values, usual = log.values[column, log.rows], good.values[column]
    yield Repair(Fault.KIND_SIGN, (column,))
    factor, shift = _size(values) / _size(usual), values.mean() - usual.mean()
    if max(factor, 1 / factor) > LEAST_FACTOR:
        yield Repair(Fault.KIND_SCALE, (column,), factor)
    if abs(shift) > LEAST_SHIFT * usual.std():
        yield Repair(Fault.KIND_OFFSET, (column,), shift)


def _gap(good: Log, log: Log, repair: Repair) -> float:
    """How unlike the good values the repaired ones are, over what chance allows."""
    return max(
        distance(values, good.values[column]) / (0.1 + 1.2 / _draws(log, column) ** 0.5)
        for column, values in zip(repair.columns, repair.read(log, log.rows), strict=True)
    )
