"""Whether the deployed actions are the model's, and if not, why."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from policylens.v1.check_pb2 import EvidencePlot, Fault
from policylens_server.analysis.arrays import Floats
from policylens_server.analysis.check import plots
from policylens_server.analysis.check.findings import fault_of
from policylens_server.analysis.check.logs import Log, correlations, log_of
from policylens_server.analysis.check.repairs import Repair, reorder
from policylens_server.analysis.compare.tolerance import TOLERANCE
from policylens_server.analysis.correlates import Relabel
from policylens_server.errors import InvalidInputError
from policylens_server.traces.align import align
from policylens_server.traces.trace import Ending, Trace

STEPS = 3_000
EXACT = 0.03  # a gap that rounding explains
WRONG_MODEL = 0.9  # a gap in the good trace that leaves the model nothing to say
WIDER = 1.25  # than the good trace's gap, for a fault
MENDED = 0.3  # of the gap beyond the good trace's, which an explanation may leave
DELAYS = range(1, 11)


class Explanation(NamedTuple):
    fault: Fault
    answers: Floats  # [actions, steps]: what would have been logged, were it true
    leeway: float = MENDED


class PolicyCheck:
    def __init__(self, relabel: Relabel, trace: Trace, good: Log) -> None:
        self.relabel, self.like, self.good, self.notes = relabel, trace, good, list[str]()
        self.spreads = good.spreads[good.features :, None]
        sample = _first_steps(good)
        answers = self.answers(sample)
        taken = _taken(sample)
        self.samples = good.chooses and _disagreement(answers, taken) > EXACT
        self.samples &= bool(((answers > 0.01) & (answers < 0.99)).any())
        self.usual = max(0.0, self.gap(answers, sample))
        chance = self.gap(np.roll(answers, answers.shape[1] // 2 + 1, 1), sample)
        if self.usual > max(WRONG_MODEL * chance, EXACT):
            raise InvalidInputError(
                "the model does not give the good trace's actions, so it cannot judge the deployed "
                "ones; import the policy that made that trace, with its normaliser, or check "
                "without a model"
            )

    def answers(self, log: Log) -> Floats:
        """[actions, steps]: the model's amounts, or its probability of each choice."""
        states = np.where(np.isnan(log.values), self.good.values.mean(1)[:, None], log.values)
        ends = np.diff(log.episodes, append=-1) != 0
        asked = replace(
            self.like,
            states=states[: log.features].T,
            actions=np.zeros(len(ends), np.intp),
            endings=np.where(ends, Ending.TRUNCATED, Ending.CONTINUES).astype(np.int8),
        )
        answered = self.relabel(asked)
        if answered.probabilities is None:
            return _taken(log_of(align(answered, self.like)))[: len(log.actions)]
        each = replace(answered, actions=np.arange(len(answered.action_table)))
        places = align(each, self.like).actions
        # An action that neither trace takes has no column.
        return (np.arange(len(log.actions))[:, None] == places) @ answered.probabilities.T

    def gap(self, answers: Floats, log: Log) -> float:
        """Of amounts, in standard deviations. Of choices, a share, or the surprise in nats beyond
        what sampling explains.
        """
        known = ~np.isnan(answers).any(0)
        answers, taken = answers[:, known], _taken(log)[:, known]
        if self.samples:
            return _surprise(answers, taken)
        if log.chooses:
            return _disagreement(answers, taken)
        return float(np.sqrt((self._misses(answers, taken) ** 2).mean(1)).max())

    def faults(self, log: Log) -> list[Fault]:
        log = _first_steps(log)
        answers = self.answers(log)
        gap, chance = self.gap(answers, log), 2 / np.sqrt(len(log.episodes))
        bar = WIDER * self.usual + EXACT + chance * (1 if self.samples else self.usual)
        if gap <= bar:
            return []
        tried = [(self.gap(e.answers, log), e) for e in self._explanations(log, answers)]
        fitting = [
            (g, e) for g, e in tried if g <= max(bar, self.usual + e.leeway * (gap - self.usual))
        ]
        # The simplest comes first, so a later one must be clearly better.
        least = min((left for left, _ in fitting), default=0.0)
        best = next((e for left, e in fitting if left <= max(bar, 1.1 * least)), None)
        fault = best.fault if best else self._unexplained(log, answers)
        fault.changed_share = self._differing(answers, _taken(log))
        if best:
            left = self._differing(best.answers, _taken(log))
            fault.account = f"With this fault put into it, it does on {left:.0%}."
        fault.account = (
            "Run on the deployed states, the model gives another action than the logged one on "
            f"{fault.changed_share:.0%} of steps, and on {self._usual_share():.0%} in the good "
            f"trace. {fault.account}"
        )
        part = int(np.abs((answers - _taken(log)) / self.spreads).mean(1).argmax())
        fault.plots.append(self._plot(plots.BEFORE, log, answers, part))
        if best:
            fault.plots.append(self._plot("With this fault in the model", log, best.answers, part))
        else:
            good = _first_steps(self.good)
            fault.plots.append(self._plot("In the good trace", good, self.answers(good), part))
        return [fault]

    def changed_share(self, before: Log, after: Log) -> float:
        """Of the steps, those on which a repair changes the action that reaches the world."""
        before, after = _first_steps(before), _first_steps(after)
        changed = np.zeros(len(before.episodes), np.bool_)
        changed |= self._differ(self.answers(before), self.answers(after))
        changed |= self._differ(_taken(before), _taken(after))
        return float(changed[np.intersect1d(before.rows, after.rows)].mean())

    def _usual_share(self) -> float:
        good = _first_steps(self.good)
        return self._differing(self.answers(good), _taken(good))

    def _misses(self, answers: Floats, taken: Floats) -> Floats:
        """A log may hold amounts as the environment clipped them."""
        low, high = (f(np.hstack([taken, _taken(self.good)]), 1)[:, None] for f in (np.min, np.max))
        return (taken - answers.clip(low, high)) / self.spreads

    def _differ(self, first: Floats, second: Floats) -> np.ndarray:
        if self.good.chooses:
            return first.argmax(0) != second.argmax(0)
        return (np.abs(first - second) / self.spreads).max(0) > TOLERANCE

    def _differing(self, answers: Floats, taken: Floats) -> float:
        known = ~np.isnan(answers).any(0)
        if not self.good.chooses:
            answers = taken - self._misses(answers, taken) * self.spreads
        return float(self._differ(answers, taken)[known].mean())

    def _plot(self, title: str, log: Log, answers: Floats, part: int) -> EvidencePlot:
        name, x, y = log.names[log.features + part], answers[part], _taken(log)[part]
        if not log.chooses:
            return plots.scatter(title, "the model's", f"logged {name}", x, y)
        groups = np.array_split(np.argsort(x, kind="stable")[: np.isfinite(x).sum()], 20)
        x, y = (np.array([side[group].mean() for group in groups]) for side in (x, y))
        return plots.scatter(title, "the model's share", f"logged share of {name}", x, y)

    def _explanations(self, log: Log, answers: Floats) -> Iterator[Explanation]:
        meant = replace(log, values=np.vstack([log.values[: log.features], answers]))
        for repair in self._action_faults(log, answers):
            yield Explanation(fault_of(log, repair), _taken(repair.applied(meant)))
        steps = np.arange(len(log.episodes))
        for episodes, label, code in (
            (0 * steps, "never to be reset", "memory = initial_memory  # when an episode starts"),
            (steps, "to be reset at every step", "action, memory = policy(obs, memory)"),
        ):
            fault = _of_policy(Fault.KIND_MEMORY, f"The policy's memory looks {label}", code)
            yield Explanation(fault, self.answers(replace(log, episodes=episodes)))
        # The good trace's statistics are only near those of training, so less is asked of these.
        means, spreads = self.good.values.mean(1, keepdims=True), self.good.spreads[:, None]
        for values, label, code in (
            (log.values * spreads + means, "missing", "obs = (obs - mean) / std"),
            ((log.values - means) / spreads, "applied twice", "obs = obs * std + mean"),
        ):
            code += "  # with the normaliser's statistics from training"
            fault = _of_policy(Fault.KIND_NORMALISER, f"The normaliser looks to be {label}", code)
            yield Explanation(fault, self.answers(replace(log, values=values)), leeway=0.5)

    def _action_faults(self, log: Log, answers: Floats) -> Iterator[Repair]:
        """Each turns the model's answers into something like the logged actions."""
        from scipy.optimize import linear_sum_assignment  # slow to load

        parts, taken = np.array(log.actions), _taken(log)
        alike = np.array([correlations(part, answers) for part in taken])
        order = linear_sum_assignment(alike, maximize=True)[1]
        if (moved := reorder(parts.tolist(), parts[order].tolist())).columns:
            yield moved
        yield from (Repair(Fault.KIND_DELAY, tuple(log.actions), delay) for delay in DELAYS)
        if log.chooses:
            return
        if flipped := tuple(parts[alike.diagonal() < 0].tolist()):
            yield Repair(Fault.KIND_SIGN, flipped)
        free = np.abs(taken) < np.abs(taken).max(1, keepdims=True)  # not at a limit
        slopes = (taken * answers * free).sum(1) / ((answers**2 * free).sum(1) + 1e-300)
        if (scaled := (np.abs(slopes - 1) > 0.05) & (slopes > 0)).any():
            factor = float(np.median(slopes[scaled]))
            yield Repair(Fault.KIND_SCALE, tuple(parts[scaled].tolist()), factor)
        shifts = np.median(taken - answers, 1)
        worst = int(np.abs(shifts / self.spreads[:, 0]).argmax())
        yield Repair(Fault.KIND_OFFSET, (int(parts[worst]),), shifts[worst])

    def _unexplained(self, log: Log, answers: Floats) -> Fault:
        """Sampling leaves errors that nothing predicts. Another policy errs by the state."""
        taken = _taken(log)
        if log.chooses:
            random = not self.samples and abs(_surprise(answers, taken)) < 0.1
        else:
            misses = self._misses(answers, taken)
            inputs = log.values[: log.features] / self.good.spreads[: log.features, None]
            inputs = np.vstack([inputs, np.ones(inputs.shape[1])]).T
            left = misses.T - inputs @ np.linalg.lstsq(inputs, misses.T, rcond=1e-6)[0]
            explained = 1 - (left**2).sum() / (misses**2).sum() - inputs.shape[1] / len(inputs)
            lasting = correlations(misses[:, log.rows], misses[:, log.rows + 1]).mean()
            random = explained < 0.2 and abs(lasting) < 0.25
        if random:
            label = "The actions look sampled, with more chance in them than in the good trace"
            fault = _of_policy(
                Fault.KIND_SAMPLING, label, "action = policy(obs, deterministic=True)"
            )
            fault.account = "Its departures are as random draws around the model's answer would be."
            return fault
        code = "# load the checkpoint, and the normaliser, that made the good trace"
        fault = _of_policy(
            Fault.KIND_CHECKPOINT, "The actions look like another checkpoint's", code
        )
        fault.account = "No order, sign, scale, delay, memory or sampling explains that."
        fault.alternatives.append("The policy's input is prepared otherwise, after it is logged")
        return fault


def _of_policy(kind: "Fault.Kind.ValueType", label: str, code: str) -> Fault:
    return Fault(kind=kind, place=Fault.PLACE_POLICY, label=label, repair=code)


def _first_steps(log: Log) -> Log:
    return replace(log, values=log.values[:, :STEPS], episodes=log.episodes[:STEPS])


def _taken(log: Log) -> Floats:
    return log.values[log.features :]


def _disagreement(answers: Floats, taken: Floats) -> float:
    return float(np.mean(answers.argmax(0) != taken.argmax(0)))


def _surprise(odds: Floats, taken: Floats) -> float:
    """The mean of -log p of what was taken, less that of the model's own draws."""
    return float(((odds - taken) * np.log(odds + 1e-3)).sum(0).mean())
