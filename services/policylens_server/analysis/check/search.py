"""Finds the repairs under which a deployed log obeys the good log's physics again."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from policylens.v1.check_pb2 import Fault
from policylens_server.analysis.arrays import Floats, Rows, subsample
from policylens_server.analysis.check.dynamics import Dynamics
from policylens_server.analysis.check.groups import Groups
from policylens_server.analysis.check.logs import MIN_STEPS, Log
from policylens_server.analysis.check.orders import orders
from policylens_server.analysis.check.repairs import Repair, composed, repaired
from policylens_server.analysis.check.screening import Screen
from policylens_server.cancellation import check_cancelled

ROWS = 1_200
MOST_REPAIRS = 6
SHORTLIST, OF_EACH_KIND, TUNED = 8, 2, 3
RATES = (1 / 4, 1 / 2, 2 / 3, 3 / 2, 2, 3, 5)
LEAST_GAIN = 0.2  # in the sum of the logs of the equations' errors
PER_COLUMN = 0.02  # which a repair must gain for each column that it touches
# Of the misfit of the equations that a repair mends. No change of physics is like a swap or a sign.
LEAST_SHARE, LEAST_SHARES = 0.6, {Fault.KIND_SWAP: 0.3, Fault.KIND_SIGN: 0.3}
LEAST_FACTOR = 1.1
LEAST_OFFSET = 0.1  # in standard deviations, as is the slack
SLACK, UNTUNED_SLACK = 0.5, 5
TIE = 0.05
NEARLY = 0.8  # of another repair's gain
FITTED = (Fault.KIND_SCALE, Fault.KIND_OFFSET, Fault.KIND_RATE)


@dataclass(frozen=True)
class Trial:
    """A repair, with each equation's misfit without it and with it."""

    repair: Repair
    before: Floats
    after: Floats
    share: float = 1.0  # of their misfit, which it takes from the equations that it helps most
    rivals: tuple[Repair, ...] = ()  # they do as well

    @property
    def gain(self) -> float:
        return float((self.before - self.after).sum())

    @property
    def merit(self) -> float:
        return self.gain - PER_COLUMN * len(self.repair.columns)


class Judge:
    """Tries repairs on one log."""

    def __init__(self, dynamics: Dynamics, log: Log) -> None:
        self.dynamics, self.log = dynamics, log
        self.rows = subsample(log.rows, ROWS)
        self._misfits: dict[bytes, Floats] = {}

    def misfits(self, rows: Rows) -> Floats:
        if (key := rows.tobytes()) not in self._misfits:
            self._misfits[key] = self.dynamics.fit(self.log, rows).misfits
        return self._misfits[key]

    def trial(self, repair: Repair) -> Trial:
        """Undoing a delay loses some steps, and both sides are judged on those that are left."""
        check_cancelled()
        log, rows = repair.applied(self.log), self.rows
        if repair.kind == Fault.KIND_DELAY:
            rows = np.intersect1d(rows, log.rows)
        if len(rows) < max(MIN_STEPS // 2, len(self.rows) // 3):
            return Trial(repair, self.misfits(self.rows), self.misfits(self.rows))
        return Trial(repair, self.misfits(rows), self.dynamics.fit(log, rows).misfits)

    def weighed(self, trial: Trial) -> Trial:
        """With its share. The misfit is from the good log's error, or from that of a physics fitted
        to this log alone, whichever is less.
        """
        gains = np.maximum(trial.before - trial.after, 0)
        shares = gains / np.maximum(trial.before - self._least_misfits, gains + 1e-9)
        return replace(trial, share=float(shares @ gains**2 / ((gains**2).sum() + 1e-18)))

    @cached_property
    def _least_misfits(self) -> Floats:
        return np.minimum(self.dynamics.fit(self.log, self.rows, alone=True).misfits, 0)

    def leaves_nothing_to_mend(self) -> bool:
        return bool((self.misfits(self.rows) - self._least_misfits).max() < LEAST_GAIN)

    def tuned(self, trial: Trial) -> Trial:
        """With the amount that fits best, near its own."""
        from scipy.optimize import minimize_scalar  # slow to load

        repair, trials = trial.repair, [trial]
        if repair.kind == Fault.KIND_DELAY and repair.amount > 5:
            trials += [self.trial(replace(repair, amount=repair.amount + d)) for d in (-1, 1)]

        def loss(exponent: float) -> float:
            trials.append(self.trial(replace(repair, amount=repair.amount * math.exp(exponent))))
            return -trials[-1].gain

        if repair.kind in FITTED:
            minimize_scalar(loss, bounds=(-0.7, 0.7), options={"xatol": 0.003, "maxiter": 14})
        return max(trials, key=lambda trial: trial.gain)

    def amounts_alike(self, repair: Repair) -> list[float]:
        """Those near its own that fit as well, as where the physics hardly reads the feature."""
        near = [
            replace(repair, amount=repair.amount * factor) for factor in np.geomspace(0.5, 2, 9)
        ]
        least = self.trial(repair).gain - TIE
        return sorted(other.amount for other in near if self.trial(other).gain > least)


def search(dynamics: Dynamics, groups: Groups, log: Log) -> list[Trial]:
    """Adds the best repair while one helps. Then it drops those that explain too little."""
    found: list[Trial] = []
    for _ in range(MOST_REPAIRS):
        best = _best_repair(dynamics, groups, repaired(log, [trial.repair for trial in found]))
        if not best or best.merit < least_gain(log):
            break
        if any(replace(t.repair, amount=best.repair.amount) == best.repair for t in found):
            break
        found = _joined(found, best)
        if len(found) > 1 or best.repair.sources:
            found = _retried(dynamics, log, found)
    while found:
        weakest = min(found, key=lambda trial: (_holds(trial, dynamics.good, log), trial.merit))
        if _holds(weakest, dynamics.good, log):
            break
        found = _retried(dynamics, log, [trial for trial in found if trial is not weakest])
    return found


def least_gain(log: Log) -> float:
    return LEAST_GAIN + 20 / len(log.rows)


def _holds(trial: Trial, good: Log, log: Log) -> bool:
    if trial.repair.kind == Fault.KIND_OFFSET and _starts_deny(trial.repair, good, log):
        return False
    least_share = LEAST_SHARES.get(trial.repair.kind, LEAST_SHARE)
    return trial.merit >= least_gain(log) and trial.share >= least_share


def _is_plausible(repair: Repair, good: Log, log: Log, slack: float) -> bool:
    """Its amount is not slight, and it takes the first steps of episodes no more than `slack`
    further out of the good log's range. No fault has led the agent astray by then.
    """
    columns = list(repair.columns)
    if repair.kind == Fault.KIND_DELAY:
        return bool(log.liveliness[columns].max() > 0.02)
    if repair.kind == Fault.KIND_OFFSET:
        if abs(repair.amount) < LEAST_OFFSET * good.spreads[columns[0]]:
            return False
    elif repair.kind in FITTED and 1 / LEAST_FACTOR < repair.amount < LEAST_FACTOR:
        return False
    return _strays(repair, good, log) < slack


def _starts_deny(offset: Repair, good: Log, log: Log) -> bool:
    """Episodes start as in the good log, and would not with the offset taken off.

    More weight is a steady pull, which the physics alone takes for an offset of the height.
    """
    usual, own = (one.values[offset.columns[0], one.starts] for one in (good, log))
    error = usual.std() * np.sqrt(1 / len(usual) + 1 / len(own))
    gap = np.nanmean(own) - usual.mean()
    return bool(len(usual) >= 5 and abs(gap) <= 2.5 * error < abs(gap - offset.amount) / 2)


def _strays(repair: Repair, good: Log, log: Log) -> float:
    """How much further out of the good log's range it takes the first steps of episodes."""
    columns = list(repair.columns)
    low, high = good.ranges[:, columns, None]
    before, after = (
        np.nan_to_num(np.abs(values - values.clip(low, high)) / good.spreads[columns, None])
        for values in (log.at(columns, log.starts), repair.read(log, log.starts))
    )
    return float((after - before)[np.less(columns, log.features)].sum(0).mean())


def _joined(found: list[Trial], new: Trial) -> list[Trial]:
    """A change of order joins those that share its columns, and undoes other repairs of them."""
    if not new.repair.sources:
        return [*found, new]
    kept: list[Trial] = []
    for old in reversed(found):
        if not {*old.repair.columns} & {*new.repair.columns}:
            kept.insert(0, old)
        elif old.repair.sources:
            new = replace(new, repair=composed(old.repair, new.repair), before=old.before)
    return [*kept, new] if new.repair.columns else kept


def _retried(dynamics: Dynamics, log: Log, found: list[Trial]) -> list[Trial]:
    """Each with all the others in place, since one fault hides how well another is mended."""
    found = list(found)
    for index, old in enumerate(found):
        earlier, later = ([t.repair for t in part] for part in (found[:index], found[index + 1 :]))
        if old.repair.sources and any({*old.repair.columns} & {*r.columns} for r in later):
            continue  # those are for the columns as this one leaves them
        judge = Judge(dynamics, repaired(log, [*earlier, *later]))
        found[index] = replace(
            judge.weighed(judge.tuned(judge.trial(old.repair))), rivals=old.rivals
        )
    return found


def _best_repair(dynamics: Dynamics, groups: Groups, log: Log) -> Trial | None:
    judge = Judge(dynamics, log)
    if judge.leaves_nothing_to_mend():
        return None
    screen = Screen(dynamics, log)
    known = {*dynamics.columns}
    together = [kept for g in groups.together if len(kept := tuple(c for c in g if c in known)) > 1]
    proposals = _shortlist(screen, list(screen.proposals(list(dict.fromkeys(together)))))
    proposals += [*orders(screen, groups), *_whole_log_repairs(dynamics, log)]
    proposals = [r for r in proposals if _is_plausible(r, dynamics.good, log, UNTUNED_SLACK)]
    trials = sorted(map(judge.trial, dict.fromkeys(proposals)), key=lambda trial: -trial.merit)
    fitted = [trial for trial in trials if trial.repair.kind in FITTED and trial.gain > 0][:TUNED]
    trials += map(judge.tuned, [trials[0], *(t for t in fitted if t is not trials[0])])
    trials = [t for t in trials if _is_plausible(t.repair, dynamics.good, log, SLACK)]
    trials.sort(key=lambda trial: -trial.merit)
    # A shift in time can bring a forecast onto what it foretells, and so help the good log too.
    control = Judge(dynamics, dynamics.good)
    while trials[0].repair.kind == Fault.KIND_DELAY and control.trial(trials[0].repair).gain > 0:
        del trials[0]
    # The physics may not tell a scale from an offset, where the feature's values do.
    alike = [t for t in trials if t.repair.kind in FITTED and t.merit > trials[0].merit - TIE]
    strays = {t.repair: _strays(t.repair, dynamics.good, log) for t in alike}
    worse = {repair for repair, far in strays.items() if far > min(strays.values()) + SLACK}
    trials = [trial for trial in trials if trial.repair not in worse]
    best = judge.weighed(_at_its_source(judge, trials[0]))
    tied = sorted((t for t in trials if t.gain > best.gain - TIE), key=lambda trial: trial.merit)
    rivals = {(t.repair.kind, t.repair.columns): t.repair for t in tied if _differ(t, best)}
    return replace(best, rivals=tuple(rivals.values())[::-1][:2])


def _at_its_source(judge: Judge, trial: Trial) -> Trial:
    """A scaled action scales all that it moves, and the last action too, as if they were wrong."""
    repair = trial.repair
    parts = sorted(part for echo, part in judge.dynamics.good.echoes if echo in repair.columns)
    if repair.kind != Fault.KIND_SCALE or not 0 < len(parts) < len(repair.columns):
        return trial
    source = judge.trial(replace(repair, columns=tuple(parts)))
    return source if source.gain > NEARLY * trial.gain else trial


def _differ(first: Trial, second: Trial) -> bool:
    """Whether they are two faults, and not one with another amount or an idle column more."""
    own, other = {*first.repair.columns}, {*second.repair.columns}
    return first.repair.kind != second.repair.kind or not (own <= other or other <= own)


def _shortlist(screen: Screen, proposals: Sequence[Repair]) -> list[Repair]:
    """The best overall and of each kind, with one amount for each but a delay."""
    best: dict[object, Repair] = {}
    for repair in sorted(proposals, key=screen.gain, reverse=True):
        best.setdefault(replace(repair, amount=0) if repair.kind in FITTED else repair, repair)
    ranked = list(best.values())
    shortlist = ranked[:SHORTLIST]
    for kind in sorted({repair.kind for repair in ranked}):
        for on_action in False, True:
            own = (r for r in ranked if r.kind == kind)
            own = (r for r in own if (r.columns[0] >= screen.log.features) == on_action)
            shortlist += [repair for repair, _ in zip(own, range(OF_EACH_KIND), strict=False)]
    return shortlist


def _whole_log_repairs(dynamics: Dynamics, log: Log) -> Iterator[Repair]:
    """Another control rate, and a normaliser too many or too few."""
    yield from (Repair(Fault.KIND_RATE, tuple(log.actions), rate) for rate in RATES)
    sensors = [column for column in dynamics.columns if column < log.features]
    means, spreads = dynamics.means[sensors], dynamics.good.spreads[sensors]
    normaliser = Repair(Fault.KIND_NORMALISER, tuple(sensors))
    if np.abs(means).max() < 0.5 and np.abs(np.log(spreads)).max() < 0.5:
        own = log.at(sensors, log.rows).mean(1)
        gains = spreads / log.spreads[sensors]
        yield replace(normaliser, amount=0, gains=tuple(gains), shifts=tuple(means - own * gains))
    else:
        yield replace(normaliser, amount=2, gains=tuple(spreads), shifts=tuple(means))
