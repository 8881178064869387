"""A served model's decisions, and what followed each, gathered into a trace."""

import math
from array import array
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from policylens.v1.inference_pb2 import StepOutcome
from policylens.v1.models_pb2 import PolicyFeature
from policylens_server.analysis.binning import LIVES
from policylens_server.explain.wording import Moment
from policylens_server.models.contract import Doubles
from policylens_server.policies.policy import Policy
from policylens_server.traces import ranges
from policylens_server.traces.cells import spell
from policylens_server.traces.limits import MAX_CATEGORIES
from policylens_server.traces.trace import Action, Ending, Feature, Trace

ENDING, REWARD, LIVES_AFTER, VALUE = range(-4, 0)  # the last numbers of a row
MASKED_Q = -1e100


class LiveSteps:
    """A row is a step's features, chosen outputs and scores, and then the four numbers above."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.model, self.actions = policy, policy.model, policy.actions
        self.notes: list[str] = []
        self._rows, self._count, self._unexplained_ends = array("d"), 0, 0

    def __len__(self) -> int:
        return self._count

    def is_past(self, cells: int) -> bool:
        """Whether one more step would make more numbers than this."""
        return len(self._rows) * (self._count + 1) > cells * self._count

    def add(self, moment: Moment, new_episode: bool) -> None:
        observation, decision, chosen, allowed = moment
        if new_episode and self._count and self._rows[ENDING] == Ending.CONTINUES:
            self._rows[ENDING] = Ending.TRUNCATED
            self._unexplained_ends += 1
        scores = decision.logits.astype(np.float64)
        if self.actions.has_odds:
            scores[:] = self.actions.probabilities(decision.logits, allowed)
        else:
            scores[~allowed] = MASKED_Q
        values = self.policy.wording.measure(observation, decision)
        last = Ending.CONTINUES, math.nan, math.nan, float(decision.value)
        self._rows.extend([*values, *chosen, *scores.tolist(), *last])
        self._count += 1

    def report(self, outcome: StepOutcome) -> None:
        """What followed the last step."""
        if not self._count:
            return
        if outcome.HasField("reward"):
            self._rows[REWARD] = outcome.reward
        if outcome.HasField("lives"):
            self._rows[LIVES_AFTER] = outcome.lives
        if outcome.terminated or outcome.truncated:
            self._rows[ENDING] = Ending.TERMINATED if outcome.terminated else Ending.TRUNCATED

    def to_trace(self) -> Trace:
        rows, model = np.frombuffer(self._rows).reshape(self._count, -1), self.model
        measured = (PolicyFeature(name=measure.name) for measure in self.policy.wording.measures)
        described = model.imported.features or list(measured)
        ends = np.cumsum([len(described), len(self.actions.parts), len(model.actions)])
        values, chosen, scores, _ = np.split(rows, ends, axis=1)
        endings = rows[:, ENDING].astype(np.int8)
        endings[-1] = endings[-1] or Ending.TRUNCATED

        columns = [_feature(*pair) for pair in zip(described, values.T, strict=True)]
        known = [feature.name for feature, _ in columns]
        if LIVES not in known and not np.isnan(rows[:, LIVES_AFTER]).all():
            columns.append((Feature(LIVES), _lives_before(rows[:, LIVES_AFTER], endings)))
        notes, unpaid = list(self.notes), np.isnan(rows[:, REWARD])
        if unpaid[:-1].any() and not unpaid.all():
            notes.append(f"No reward was sent for {unpaid.sum():,} steps, so theirs is 0.")
        if self._unexplained_ends:
            notes.append(
                f"The caller did not say how {self._unexplained_ends:,} episode(s) ended, "
                "so they count as truncated."
            )
        trace = Trace(
            features=tuple(feature for feature, _ in columns),
            states=np.array([column for _, column in columns]).T,
            action_table=tuple(Action(*a) for a in enumerate(model.action_labels or model.actions)),
            actions=chosen[:, 0].astype(np.intp),
            endings=endings,
            rewards=None if unpaid.all() else np.nan_to_num(rows[:, REWARD]),
            values=rows[:, VALUE].copy() if np.isfinite(rows[:, VALUE]).all() else None,
            notes=tuple(notes),
        )
        return self._with_actions(trace, chosen.astype(np.intp), scores.copy())

    def _with_actions(self, trace: Trace, chosen: NDArray[np.intp], scores: Doubles) -> Trace:
        """As the reader of files would give them."""
        if self.actions.amounts:
            cut = ranges.choose_ranges(self.model.actions, scores, ranges.DEFAULT_RANGES)
            return ranges.with_amounts(trace, cut, scores)
        if chosen.shape[1] > 1:
            starts = [part.start for part in self.actions.parts]
            seen, taken = np.unique(chosen - starts, axis=0, return_inverse=True)
            table = tuple(Action(n, str(tuple(parts))) for n, parts in enumerate(seen.tolist()))
            return replace(trace, action_table=table, actions=taken.ravel())
        if not self.actions.has_odds:
            values = scores.max(axis=1) if trace.values is None else trace.values
            return replace(trace, q_values=scores, values=values)
        return replace(trace, probabilities=scores)


def _feature(described: PolicyFeature, values: Doubles) -> tuple[Feature, Doubles]:
    """A category's values become indices. The model knows its categories as numbers."""
    numbers = np.union1d(np.array(described.categories, np.float64), values)
    if not described.categories or len(numbers) > max(MAX_CATEGORIES, len(described.categories)):
        return Feature(described.name, (), described.label), values
    feature = Feature(described.name, tuple(map(spell, numbers.tolist())), described.label)
    return feature, np.searchsorted(numbers, values).astype(np.float64)


def _lives_before(after: Doubles, endings: NDArray[np.int8]) -> Doubles:
    """A step's state has the lives that the step before left, or at a start, its own."""
    told = np.flatnonzero(~np.isnan(after))
    after = after[told[np.maximum(np.searchsorted(told, np.arange(len(after)), "right") - 1, 0)]]
    return np.where(np.roll(endings, 1) == Ending.CONTINUES, np.roll(after, 1), after)
