"""Looks for faults between the world and the policy, from the two logs alone."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from policylens.v1.check_pb2 import Fault
from policylens_server.analysis.arrays import Floats
from policylens_server.analysis.check import findings, signals
from policylens_server.analysis.check.dynamics import Dynamics
from policylens_server.analysis.check.findings import Finding, could_be_mass
from policylens_server.analysis.check.groups import Groups, find_groups
from policylens_server.analysis.check.logs import Log
from policylens_server.analysis.check.noise import noisier
from policylens_server.analysis.check.ranges import out_of_range
from policylens_server.analysis.check.repairs import Repair, repaired
from policylens_server.analysis.check.search import Judge, Trial, search
from policylens_server.analysis.check.signals import Damage

# An action that keeps more of its effect than this, but not all, is put down to a heavier body.
HEAVIER = 0.52
ALIKE = 1.1  # the ratio of two scales that count as one
MOST_PASSES = 4
LEAST_UNCLIPPED = 150  # steps


class Wiring(NamedTuple):
    findings: list[Finding]
    dynamics: Dynamics  # without the columns that tell nothing
    misfits: tuple[Floats, Floats]  # of its equations, before and after the repairs
    weaker: Repair | None  # an action that has less effect, as on a heavier body


def check_wiring(dynamics: Dynamics, log: Log) -> Wiring:
    good, groups = dynamics.good, find_groups(dynamics)
    dynamics = dynamics.without(_idle(good, log))
    damage = [] if signals.may_be_swapped(good, log) else signals.frozen(good, log)
    logged = log
    for left in range(MOST_PASSES, 0, -1):
        dynamics, log = _around(damage, dynamics, logged)
        trials, ranged, more = _one_pass(dynamics, groups, log)
        more = [one for one in more if all(one.columns != old.columns for old in damage)]
        if not more or left == 1:
            break
        damage += more
    trials = _as_weaker_action(trials, dynamics, log)
    weaker = [t for t in trials if could_be_mass(log, t.repair) and HEAVIER < t.repair.amount < 1]
    repairs = [trial.repair for trial in (*trials, *ranged)]
    mended = repaired(log, repairs)
    found = [findings.by_signal(good, logged, one) for one in damage]
    for index, trial in enumerate((*trials, *ranged)):
        before = repaired(log, repairs[:index] + repairs[index + 1 :])
        if index >= len(trials):
            found.append(findings.by_range(good, trial, before, mended))
        elif not any(trial is one for one in weaker):
            found.append(findings.by_physics(dynamics, trial, before, mended))
    speeds = [pair for pair in groups.speeds if {*pair} <= {*dynamics.columns}]
    slowed = signals.held(good, logged) or signals.other_rate(good, mended, speeds)
    found += [findings.by_signal(good, log, one) for one in slowed]
    # An agent that another fault has led astray is jolted about, which can look like noise.
    found.sort(key=lambda finding: finding.fault.kind == Fault.KIND_NOISE)
    judges = Judge(dynamics, log), Judge(dynamics, mended)
    misfits = judges[0].misfits(judges[0].rows), judges[1].misfits(judges[1].rows)
    return Wiring(found, dynamics, misfits, weaker[0].repair if weaker else None)


def _as_weaker_action(trials: list[Trial], dynamics: Dynamics, log: Log) -> list[Trial]:
    """In linear physics, every sensor reading too little is the same as an action doing so."""
    repairs = [trial.repair for trial in trials]
    if {repair.kind for repair in repairs} != {Fault.KIND_SCALE}:
        return trials
    amounts = np.array([repair.amount for repair in repairs])
    every = {column for repair in repairs for column in repair.columns} == {*dynamics.targets}
    if not every or amounts.min() < HEAVIER or amounts.max() > min(1, ALIKE * amounts.min()):
        return trials
    weaker = Repair(Fault.KIND_SCALE, tuple(log.actions), float(amounts.mean()))
    return [replace(trials[0], repair=weaker)] if could_be_mass(log, weaker) else trials


def _around(damage: list[Damage], dynamics: Dynamics, log: Log) -> tuple[Dynamics, Log]:
    """Without the steps on which a feature is clipped or, if too few are left, without it."""
    lost: list[int] = []
    for one in damage:
        values = log.values.copy()
        own = values[one.columns[0]]
        if one.kind == Fault.KIND_CLIPPED:
            own[(own <= one.limits[0]) | (own >= one.limits[1])] = np.nan
        if len(log.rows) > len((rest := replace(log, values=values)).rows) >= LEAST_UNCLIPPED:
            log = rest
        else:
            lost += one.columns
    return dynamics.without(lost), log


def _one_pass(
    dynamics: Dynamics, groups: Groups, log: Log
) -> tuple[list[Trial], list[Trial], list[Damage]]:
    """Repairs by the physics, repairs by the values, and the damage that shows after them."""
    if not len(dynamics.targets):
        return [], [], []
    good, columns, logged = dynamics.good, dynamics.targets.tolist(), log
    trials = search(dynamics, groups, log)
    log = repaired(log, [trial.repair for trial in trials])
    ranged = out_of_range(dynamics, log)
    log = repaired(log, [trial.repair for trial in ranged])
    damage = [one for one in signals.frozen(good, log) if one.columns[0] in columns]
    if not damage:  # a limit of the world's own is back in its place once a feature is repaired
        cut = [one.columns[0] for one in signals.clipped(good, log, columns)]
        damage = signals.clipped(good, logged, cut)
    return trials, ranged, damage or noisier(dynamics, log)


def _idle(good: Log, log: Log) -> list[int]:
    """Features that are constant in both, and those that repeat the last action in both.

    A repair of the action would break such an echo, though the echo is sound.
    """
    constant = np.ptp(np.hstack([good.values, log.values]), axis=1) == 0
    echoing = {feature for feature, _ in good.echoes & log.echoes}
    return [column for column in log.sensors if constant[column] or column in echoing]
