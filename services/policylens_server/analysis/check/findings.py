"""Repairs and damage as findings, each with its evidence."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from policylens.v1.check_pb2 import EvidencePlot, Fault
from policylens_server.analysis.arrays import subsample
from policylens_server.analysis.check import plots
from policylens_server.analysis.check.dynamics import Dynamics
from policylens_server.analysis.check.logs import Log
from policylens_server.analysis.check.repairs import Repair
from policylens_server.analysis.check.search import ROWS, Judge, Trial
from policylens_server.analysis.check.signals import Damage
from policylens_server.analysis.check.words import (
    code_of,
    indexed,
    label_of,
    looks,
    number,
    place_of,
    unit_of,
)

WITH_AMOUNTS = (Fault.KIND_SCALE, Fault.KIND_OFFSET, Fault.KIND_DELAY, Fault.KIND_RATE)


class Finding(NamedTuple):
    fault: Fault
    # The log with this fault and without it, to count the actions that it changes.
    logs: tuple[Log, Log] | None = None


def fault_of(log: Log, repair: Repair) -> Fault:
    """Without its evidence."""
    if repair.kind == Fault.KIND_SCALE:
        repair = replace(repair, amount=unit_of(repair.amount)[0])
    # A sensor holds the quantity that is taken from it. An action drives the part that takes it.
    really = dict(zip(repair.sources, repair.columns, strict=False))
    return Fault(
        label=label_of(log, repair),
        kind=repair.kind,
        place=place_of(log, repair.columns),
        features=[log.names[column] for column in repair.columns],
        really=[log.names[really[column]] for column in repair.columns if really],
        amount=repair.amount if repair.kind in WITH_AMOUNTS else None,
        repair=code_of(log, repair),
    )


def by_physics(dynamics: Dynamics, trial: Trial, before: Log, after: Log) -> Finding:
    fault, equation = _with_rivals(before, trial), int(np.argmax(trial.before - trial.after))
    errors = [number(np.exp(misfits[equation])) for misfits in (trial.before, trial.after)]
    fault.account = (
        f"The good trace's physics predicts the next `{before.names[dynamics.targets[equation]]}` "
        f"with {errors[0]} times its usual error. After the repair, that is {errors[1]} times."
    )
    if fault.kind in (Fault.KIND_SCALE, Fault.KIND_OFFSET):
        amounts = Judge(dynamics, before).amounts_alike(trial.repair)
        if len(amounts) > 1:
            fault.account += (
                f" The amount is rough: any from {number(amounts[0])} to {number(amounts[-1])} "
                "fits about as well."
            )
    weights = dynamics.fit(after, subsample(after.rows, ROWS)).weights[equation]

    def plot(title: str, log: Log) -> EvidencePlot:
        design = dynamics.design(log, subsample(log.rows, plots.POINTS))
        column = dynamics.targets[equation]
        seen = design[len(dynamics.terms) + equation]
        x, y = np.array([seen - weights @ design, seen]) * dynamics.good.spreads[column]
        return plots.scatter(title, "as predicted", f"change in {log.names[column]}", x, y)

    fault.plots.extend([plot(plots.BEFORE, before), plot(plots.AFTER, after)])
    return Finding(fault, (before, after))


def by_range(good: Log, trial: Trial, before: Log, after: Log) -> Finding:
    fault, column = _with_rivals(before, trial), trial.repair.columns[0]
    usual, own, mended = (
        np.nanquantile(log.values[column], np.linspace(0.02, 0.98, 49))
        for log in (good, before, after)
    )
    spans = [f"{number(values[0])} to {number(values[-1])}" for values in (usual, own, mended)]
    fault.account = (
        f"`{good.names[column]}` mostly runs from {spans[0]} in the good trace, and here from "
        f"{spans[1]}. After the repair, that is {spans[2]}. Only its values tell this: the physics "
        "says little of it."
    )
    for title, values in (plots.BEFORE, own), (plots.AFTER, mended):
        labels = "in the good trace", f"quantiles of {good.names[column]}"
        fault.plots.append(plots.scatter(title, *labels, usual, values))
    return Finding(fault, (before, after))


def by_signal(good: Log, log: Log, damage: Damage) -> Finding:
    column, amount = damage.columns[0], damage.amount
    names = [log.names[column] for column in damage.columns]
    fault = Fault(kind=damage.kind, features=names, amount=amount)
    fault.place = place_of(log, damage.columns)
    values, usual, target = log.values[column], good.values[column], indexed(log, damage.columns)
    # What was lost cannot be had again, so like values stand in for it.
    stand_in, around, good_around = np.resize(usual, len(values)), 0, 0
    match damage.kind:
        case Fault.KIND_FROZEN:
            fault.label = f"{looks(names)} frozen"
            fault.account = (
                f"Within an episode, `{names[0]}` never changes. In the good trace it does on "
                f"{good.liveliness[column]:.0%} of steps."
            )
            fault.repair = f"# {target} is never updated: read it afresh on every step"
        case Fault.KIND_CLIPPED:
            low, high = damage.limits
            limits = " and ".join(number(end) for end in damage.limits if np.isfinite(end))
            cut, beyond = (values <= low) | (values >= high), (usual < low) | (usual > high)
            fault.label = f"{looks(names)} clipped at {limits}"
            fault.account = (
                f"`{names[0]}` is exactly at a limit on {cut.mean():.0%} of steps, and never past "
                f"it. The good trace goes past on {beyond.mean():.0%} of its own."
            )
            span = f"{number(usual.min())} to {number(usual.max())}"
            fault.repair = f"# {target} is cut off: widen its range to at least {span}"
            past = np.where(
                values >= high, *(_mean_past(usual, s, s * e) for s, e in ((1, high), (-1, low)))
            )
            stand_in, around, good_around = (
                np.where(cut, past, values),
                cut.argmax(),
                beyond.argmax(),
            )
        case Fault.KIND_NOISE:
            fault.label = f"{looks(names)} noisier"
            fault.account = (
                f"`{names[0]}` jumps from step to step as its physics does not explain, like noise "
                f"with a standard deviation of about {number(amount)}."
            )
            fault.repair = f"# filter {target}, or train with noise of {number(amount)} on it"
            stand_in = np.convolve(np.pad(values, 1, "edge"), np.ones(3) / 3, "valid")
        case _:
            fault = fault_of(log, Repair(Fault.KIND_RATE, tuple(log.actions), amount))
            fault.account = (
                f"Each action is held {number(amount)} times as long as in the good trace."
                if column >= log.features
                else f"In a step, each position moves about {number(amount)} times as far as its "
                f"speed says, as `{names[0]}` does for `{names[1]}`."
            )
    fault.plots.append(plots.course("Deployed", log, column, int(around)))
    fault.plots.append(plots.course("In the good trace", good, column, int(good_around)))
    if fault.place == Fault.PLACE_ACTION:
        return Finding(fault)
    mended = log.values.copy()
    mended[column] = stand_in
    return Finding(fault, (log, replace(log, values=mended)))


def _mean_past(values: np.ndarray, sign: int, limit: float) -> float:
    past = values[sign * values > limit]
    return float(past.mean()) if len(past) else 0.0


def _with_rivals(log: Log, trial: Trial) -> Fault:
    repair = trial.repair
    fault = fault_of(log, repair)
    fault.alternatives.extend(label_of(log, rival) for rival in trial.rivals)
    if repair.kind == Fault.KIND_DELAY and repair.columns == tuple(log.actions):
        steps = f"{repair.amount:g} step{'s' * (repair.amount != 1)}"
        fault.alternatives.append(f"Every sensor is {steps} late")
    if repair.kind == Fault.KIND_SCALE and could_be_mass(log, repair):
        fault.alternatives.append(f"The body is {'lighter' if repair.amount > 1 else 'heavier'}")
    return fault


def could_be_mass(log: Log, repair: Repair) -> bool:
    """A force that is halved moves a body as it would one twice as heavy. With many joints, no
    change of mass slows them all alike.
    """
    on_action = repair.kind == Fault.KIND_SCALE and repair.columns[0] >= log.features
    return on_action and len(log.actions) <= 4 and 1 / 4 < repair.amount < 4
