"""Continuous actions as numbers: their parts, and the words and units for them."""

import math
import re

import numpy as np

from policylens.v1.summary_pb2 import ActionPart
from policylens_server.analysis.arrays import Floats
from policylens_server.traces import ranges
from policylens_server.traces.trace import Trace

_BRACKETED = re.compile(r"(.*\S) \(([^\s()]{1,12})\)")
_NO_UNIT = re.compile(r"[xyzXYZ]|[\d.]+|[A-Za-z][a-z]{2,}")  # as in "speed (x)" and "leg (left)"
_UNIT_WORDS = ("rad", "deg", "rpm", "bar", "psi", "ppm", "mph", "sec", "min", "hours", "days")


def split_unit(name: str) -> tuple[str, str]:
    """ "Power (kW)" is "Power" in "kW". Brackets that hold no unit stay in the name."""
    match = _BRACKETED.fullmatch(name)
    if match and (match[2] in _UNIT_WORDS or not _NO_UNIT.fullmatch(match[2])):
        return match[1], match[2]
    return name, ""


def with_unit(number: str, unit: str) -> str:
    return number + unit if unit in ("", "%", "°") else f"{number} {unit}"


def amount_in_words(amount: float, part: ActionPart) -> str:
    """Rounded to a hundredth or so of the part's spread, and with its unit."""
    if not 1e-6 < part.spread < 1e9:
        return with_unit(f"{amount:.3g}", part.unit)
    decimals = 1 - math.floor(math.log10(part.spread))
    return with_unit(f"{round(amount, decimals) + 0.0:,.{max(decimals, 0)}f}", part.unit)


def amounts_of(trace: Trace) -> Floats:
    """[steps, parts]. A discrete action has no parts."""
    if trace.continuous_actions is None:
        return np.empty((len(trace.actions), 0))
    return trace.continuous_actions


def spreads(amounts: Floats) -> Floats:
    """To divide each part by. One that never varies has an infinite spread, so it counts for 0."""
    spread = amounts.std(axis=0)
    return np.where(spread > 1e-12 * np.abs(amounts).max(axis=0), spread, np.inf)


def part_messages(trace: Trace, amounts: Floats) -> list[ActionPart]:
    names = map(split_unit, trace.action_ranges.names if trace.action_ranges else ())
    return [
        ActionPart(name=name, unit=unit, median=np.median(values), spread=values.std())
        for (name, unit), values in zip(names, amounts.T, strict=True)
    ]


def notes_but_ranges(trace: Trace) -> tuple[str, ...]:
    """The reader's notes, less the one on how it grouped amounts into ranges."""
    grouping = trace.action_ranges and ranges.describe(trace.action_ranges)
    return tuple(note for note in trace.notes if note != grouping)
