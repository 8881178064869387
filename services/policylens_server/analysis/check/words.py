"""A fault's label, and the line of code that mends it."""

import math
from collections.abc import Sequence

from policylens.v1.check_pb2 import Fault
from policylens_server.analysis.check.logs import Log
from policylens_server.analysis.check.repairs import Columns, Repair

NAMES_SHOWN = 4
# By how many times larger a number is in the first unit than in the second.
UNITS = {
    180 / math.pi: ("degrees", "radians"),
    100: ("percent (or centimetres)", "fractions (or metres)"),
    1000: ("thousandths, such as millimetres,", "whole units"),
    1 / 0.3048: ("feet", "metres"),
    1 / 0.0254: ("inches", "metres"),
    30 / math.pi: ("rpm", "radians a second"),
    9.81: ("m/s²", "g"),
    3.6: ("km/h", "m/s"),
}
UNIT_TOLERANCE = 0.015  # of the log of the factor


def named(names: Sequence[str]) -> str:
    quoted = [f"`{name}`" for name in names]
    if len(quoted) > NAMES_SHOWN:
        return f"{', '.join(quoted[: NAMES_SHOWN - 1])} and {len(quoted) - NAMES_SHOWN + 1} more"
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))


def looks(names: Sequence[str]) -> str:
    return f"{named(names)} look{'s' * (len(names) == 1)}"


def number(value: float) -> str:
    return f"{float(f'{value:.3g}') + 0.0:g}"


def unit_of(factor: float) -> tuple[float, str]:
    """The factor between two units that `factor` is close to, and words for it; or it, and none."""
    size = abs(math.log(factor))
    nearest = min(UNITS, key=lambda known: abs(math.log(known) - size))
    if abs(math.log(nearest) - size) > UNIT_TOLERANCE * size:
        return factor, ""
    small, large = UNITS[nearest]
    if factor > 1:
        return nearest, f"{small} in place of {large}"
    return 1 / nearest, f"{large} in place of {small.rstrip(',')}"


def place_of(log: Log, columns: Columns) -> "Fault.Place.ValueType":
    if columns[0] >= log.features:
        return Fault.PLACE_ACTION
    return Fault.PLACE_SENSOR if columns[-1] < log.features else Fault.PLACE_SENSOR_AND_ACTION


def label_of(log: Log, repair: Repair) -> str:
    names, amount = [log.names[column] for column in repair.columns], repair.amount
    on_action = repair.columns[0] >= log.features
    whole = repair.columns == tuple(log.actions) and len(names) > 1
    subject = "The actions look" if whole else looks(names)
    match repair.kind:
        case Fault.KIND_SWAP if len(names) == 2:
            return f"{looks(names)} swapped"
        case Fault.KIND_SWAP:
            return f"{subject} to be in another order"
        case Fault.KIND_SIGN:
            return f"{subject} to have the wrong sign"
        case Fault.KIND_SCALE:
            unit = unit_of(amount)[1]
            large, small = ("strong", "weak") if on_action else ("large", "small")
            times = f"{number(max(amount, 1 / amount))} times too {large if amount > 1 else small}"
            return f"{subject} {times}" + (f", as with {unit}" if unit and not on_action else "")
        case Fault.KIND_OFFSET:
            return f"{subject} {number(abs(amount))} too {'high' if amount > 0 else 'low'}"
        case Fault.KIND_DELAY:
            return f"{subject} {amount:g} step{'s' * (amount != 1)} late"
        case Fault.KIND_RATE:
            times = number(max(amount, 1 / amount))
            return f"The control rate looks {times} times too {'low' if amount > 1 else 'high'}"
    return f"The normaliser looks {'to be applied once too often' if amount else 'to be missing'}"


def code_of(log: Log, repair: Repair) -> str:
    """On `obs` before the policy reads it, and on `action` before it is sent."""
    if repair.kind == Fault.KIND_RATE:
        return f"control_period /= {number(repair.amount)}"
    if repair.kind == Fault.KIND_NORMALISER:
        change = "obs * std + mean" if repair.amount else "(obs - mean) / std"
        return f"obs = {change}  # with the normaliser's statistics from training"
    sensors = [n for n, column in enumerate(repair.columns) if column < log.features]
    parts = [n for n, column in enumerate(repair.columns) if column >= log.features]
    return "; ".join(_line(log, repair, members) for members in (sensors, parts) if members)


def indexed(log: Log, columns: Sequence[int]) -> str:
    """Such as `obs[3]`, `obs[3:6]` or `action[[1, 0]]`."""
    array, first = ("action", log.features) if columns[0] >= log.features else ("obs", 0)
    places = [column - first for column in columns]
    if len(places) > 1 and places == list(range(places[0], places[-1] + 1)):
        return f"{array}[{places[0]}:{places[-1] + 1}]"
    return f"{array}[{places if len(places) > 1 else places[0]}]"


def _line(log: Log, repair: Repair, members: list[int]) -> str:
    columns = [repair.columns[member] for member in members]
    target, amount, on_action = indexed(log, columns), repair.amount, columns[0] >= log.features
    match repair.kind:
        case Fault.KIND_SWAP:
            sources = [repair.sources[member] for member in members]
            if not on_action:
                return f"{target} = {indexed(log, sources)}"
            # What is sent as a source drives its column, so the repair is the inverse.
            driven = dict(zip(sources, columns, strict=True))
            if not log.chooses:
                return f"{target} = {indexed(log, [driven[column] for column in columns])}"
            sent = {
                log.choices[driven[s] - log.features]: log.choices[s - log.features] for s in driven
            }
            return f"action = {dict(sorted(sent.items()))}.get(action, action)"
        case Fault.KIND_SIGN:
            return f"{target} *= -1"
        case Fault.KIND_SCALE:
            factor = float(f"{max(amount, 1 / amount):.{5 if unit_of(amount)[1] else 3}g}")
            return f"{target} {'/' if amount > 1 else '*'}= {factor:g}"
        case Fault.KIND_OFFSET:
            return f"{target} {'-' if amount > 0 else '+'}= {number(abs(amount))}"
    late = "action" if log.chooses and on_action else target
    return (
        f"# {late} lags by {amount:g}: remove that buffer or filter, or train with the same delay"
    )
