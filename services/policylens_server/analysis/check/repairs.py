"""Changes to a deployed log that undo a wiring fault."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from policylens.v1.check_pb2 import Fault
from policylens_server.analysis.arrays import Floats, Rows
from policylens_server.analysis.check.logs import Log

Columns = tuple[int, ...]
Kind: TypeAlias = "Fault.Kind.ValueType"


@dataclass(frozen=True)
class Repair:
    """It gives a sensor's true value, and the action that really reached the world."""

    kind: Kind
    columns: Columns
    # Of the fault: a sensor reads `amount` times too much, or an action acts so; and so on.
    amount: float = 0.0
    sources: Columns = ()  # for a change of order: where each column's true values are logged
    # For a normaliser: each column's true value is its logged one times a gain, plus a shift.
    gains: tuple[float, ...] = ()
    shifts: tuple[float, ...] = ()

    def read(self, log: Log, rows: Rows) -> Floats:
        """[columns, rows]: the repaired values."""
        on_action = self.columns[0] >= log.features
        if self.kind == Fault.KIND_DELAY:
            moved = rows + int(-self.amount if on_action else self.amount)
            inside = np.clip(moved, 0, len(log.episodes) - 1)
            known = (moved == inside) & (log.episodes[inside] == log.episodes[rows])
            return np.where(known, log.at(self.columns, inside), np.nan)
        values = log.at(self.sources or self.columns, rows)
        match self.kind:
            case Fault.KIND_SIGN:
                return -values
            case Fault.KIND_SCALE:
                return values * self.amount if on_action else values / self.amount
            case Fault.KIND_OFFSET:
                return values + self.amount if on_action else values - self.amount
            case Fault.KIND_NORMALISER:
                return values * np.array(self.gains)[:, None] + np.array(self.shifts)[:, None]
        return values

    def applied(self, log: Log) -> Log:
        if self.kind == Fault.KIND_RATE:
            return replace(log, rate=log.rate * self.amount)
        values = log.values.copy()
        values[list(self.columns)] = self.read(log, np.arange(len(log.episodes)))
        return replace(log, values=values)


def repaired(log: Log, repairs: Iterable[Repair]) -> Log:
    for repair in repairs:
        log = repair.applied(log)
    return log


def reorder(columns: Sequence[int], sources: Sequence[int]) -> Repair:
    """Without the columns that stay where they are, so that one order has one repair."""
    moves = sorted((int(c), int(s)) for c, s in zip(columns, sources, strict=True) if c != s)
    return Repair(Fault.KIND_SWAP, tuple(c for c, _ in moves), sources=tuple(s for _, s in moves))


def swap(first: int, second: int) -> Repair:
    return reorder((first, second), (second, first))


def composed(first: Repair, second: Repair) -> Repair:
    """One change of order for `first` and then `second`."""
    columns = sorted({*first.columns, *second.columns})
    early, late = (dict(zip(r.columns, r.sources, strict=True)) for r in (first, second))
    return reorder(columns, [early.get(late.get(c, c), late.get(c, c)) for c in columns])
