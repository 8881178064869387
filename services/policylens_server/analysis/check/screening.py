"""Proposes repairs. There are thousands, so each gets a quick estimate from linear equations."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens.v1.check_pb2 import Fault
from policylens_server.analysis.arrays import Floats, subsample
from policylens_server.analysis.check.dynamics import Dynamics, motion, typical
from policylens_server.analysis.check.logs import Log
from policylens_server.analysis.check.repairs import Columns, Repair, reorder, swap

ROWS = 400
SUSPECTS = 48  # of more features, only those that fit worst are tried
DELAYS = (1, 2, 3, 4, 5, 6, 8, 10)
EQUATIONS_ASKED = 3  # for an amount


class Screen:
    def __init__(self, dynamics: Dynamics, log: Log) -> None:
        self.linear, self.log = dynamics.linear, log
        self.rows = subsample(log.rows, ROWS)
        linear, spreads = self.linear, dynamics.good.spreads
        self.now, self.change = log.steps(self.rows)
        self.residuals = (linear.weights @ linear.design(log, self.rows)).astype(np.float32)
        self.by_level, self.by_change = (dynamics.slopes / spreads).astype(np.float32)
        self.spreads = spreads[:, None]
        self.motions = motion(self.now / self.spreads, self.change / self.spreads)
        self.misfits = self._misfits(self.residuals, self.motions)

    def gain(self, repair: Repair) -> float:
        """About how much less the log would misfit."""
        columns, motions = list(repair.columns), self.motions.copy()
        if repair.sources:
            now, change = self.now[list(repair.sources)], self.change[list(repair.sources)]
        else:
            now = repair.read(self.log, self.rows)
            change = (repair.read(self.log, self.rows + 1) - now) / self.log.rate
        if repair.kind == Fault.KIND_DELAY:
            unknown = np.isnan(change)
            now[unknown], change[unknown] = (
                self.now[columns][unknown],
                self.change[columns][unknown],
            )
        motions[:, columns] = motion(now / self.spreads[columns], change / self.spreads[columns])
        added = self._effect(columns, now - self.now[columns], change - self.change[columns])
        return float((self.misfits - self._misfits(self.residuals + added, motions)).sum())

    def suspects(self) -> list[int]:
        worst = np.argsort(-self.misfits, kind="stable")[:SUSPECTS]
        return sorted(self.linear.targets[worst].tolist())

    def proposals(self, groups: list[Columns]) -> Iterator[Repair]:
        log, sensors = self.log, self.suspects()
        for columns in sensors, log.actions:
            yield from itertools.starmap(swap, itertools.combinations(columns, 2))
        # A vector's axes, or a quaternion with its real part at the other end.
        for first, size, shift in itertools.product(sensors, (3, 4), (1, -1)):
            if {*(window := list(range(first, first + size)))} <= {*sensors}:
                yield reorder(window, np.roll(window, shift).tolist())
        tried = {*sensors, *log.actions}
        singles = [(c,) for c in [*sensors, *([] if log.chooses else log.actions)]]
        for group in [*singles, *(group for group in groups if tried.intersection(group))]:
            mixed = group[0] < log.features <= group[-1]
            # Every sensor being late is the same as the action being so.
            if not mixed and {*group} != {*self.linear.targets}:
                yield from (Repair(Fault.KIND_DELAY, group, delay) for delay in DELAYS)
            if not log.chooses or group[-1] < log.features:
                yield Repair(Fault.KIND_SIGN, group)
                yield from () if mixed else self._scales(group)
            if len(group) == 1 and group[0] < log.features:
                yield from self._offsets(group)

    def _misfits(self, residuals: NDArray[Any], motions: Floats) -> Floats:
        linear = self.linear
        return linear.relative(typical(residuals), motions[:, linear.targets]) - linear.usual

    def _effect(self, columns: list[int], levels: Floats, changes: Floats) -> Floats:
        weights = np.hstack([self.by_level[:, columns], self.by_change[:, columns]])
        return weights @ np.vstack([levels, changes], dtype=np.float32)

    def _best_multiples(self, effect: Floats) -> list[float]:
        """How much of `effect` cancels the residuals, in the equations where it does so best."""
        products, sizes = (effect * self.residuals).sum(1), (effect**2).sum(1) + 1e-20
        explained = products**2 / sizes / ((self.residuals**2).sum(1) + 1e-20)
        return (-products / sizes)[np.argsort(-explained)[:EQUATIONS_ASKED]].tolist()

    def _scales(self, group: Columns) -> Iterator[Repair]:
        columns = list(group)
        if not np.ptp(self.now[columns], axis=1).all():
            return
        effect = self._effect(columns, self.now[columns], self.change[columns])
        gains = [1 + multiple for multiple in self._best_multiples(effect)]
        gains.append(float(np.median(self.spreads[columns, 0] / self.now[columns].std(1))))
        for gain in gains:
            if 1e-4 < gain < 1e4:
                amount = gain if group[0] >= self.log.features else 1 / gain
                yield Repair(Fault.KIND_SCALE, group, amount)

    def _offsets(self, group: Columns) -> Iterator[Repair]:
        effect = self.by_level[:, list(group)].repeat(len(self.rows), 1)
        shifts = self._best_multiples(effect)
        shifts.append(self.linear.means[group[0]] - self.now[group[0]].mean())
        for shift in shifts:
            yield Repair(Fault.KIND_OFFSET, group, -shift)
