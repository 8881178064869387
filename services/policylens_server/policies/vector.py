"""The engine of a policy on feature vectors. A hidden feature takes other states' values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Model, PolicyFeature
from policylens_common.patches import Indices
from policylens_server.explain.actions import choose
from policylens_server.models.contract import Decision
from policylens_server.policies.imported import Decided, ImportedEngine
from policylens_server.policies.network import OnnxPolicy
from policylens_server.policies.sct.policy import Turn
from policylens_server.policies.sessions import Runtime
from policylens_server.policies.shapley import AllSubsets, Doubles, Subsets
from policylens_server.policies.states import State

UNFAMILIAR = 0.5  # how far past a feature's known range, in widths of that range, gives a warning
TRIED_VALUES = 65  # of a feature, in each of the two passes that look for the smallest change


class Flip(NamedTuple):
    size: float  # in the feature's standard deviations
    feature: int
    new_value: float
    action: int


class FeatureEngine(ImportedEngine):
    def __init__(
        self, model: Model, policy: OnnxPolicy, subsets: Subsets, sample: Doubles, runtime: Runtime
    ) -> None:
        """The first rows of `sample`, which is [states, features], are the backgrounds."""
        self.features = model.imported.features
        super().__init__(model, policy, subsets, len(self.features), runtime)
        count, self._backgrounds, _ = subsets.shown.shape
        # A subset's rows lie flat, side by side: NumPy is slow along an axis as short as a state.
        concepts = np.array([feature.concept for feature in self.features])
        shown, self._bits = subsets.shown[..., concepts], 1 << concepts
        self._shown = np.ascontiguousarray(shown).reshape(count, -1)
        backgrounds = np.resize(sample, (self._backgrounds, len(self.features)))
        self._hidden = backgrounds.ravel().astype(policy.observation.dtype)
        low, high = np.array([(feature.low, feature.high) for feature in self.features]).T
        slack = UNFAMILIAR * (high - low) + 1e-6 * np.abs(high)
        self._familiar = low - slack, high + slack

    def remember(self, turns: Sequence[Turn]) -> list[Decided]:
        states = np.array([turn.observation.values for turn in turns], self._hidden.dtype)
        inputs = np.where(self._shown, np.tile(states, self._backgrounds)[:, None], self._hidden)
        earlier = [turn.memory and turn.memory.state for turn in turns]
        return self._run(
            turns, inputs.reshape(-1, len(self.features)), earlier, self._twins(states)
        )

    def decide(self, memories: Sequence[Decided]) -> list[Decision]:
        return [
            step.decision._replace(warnings=step.decision.warnings + self._warnings(step))
            for step in memories
        ]

    def smallest_flip(self, step: Decided) -> Flip | None:
        """The least change to one feature, within its known range, that changes the best action."""
        flips = []
        for index, feature in enumerate(self.features):
            if feature.categories:
                flip = self._nearest_flip(step, index, np.array(feature.categories, np.float64))
            elif flip := self._nearest_flip(
                step, index, _between(feature.low, feature.high, feature)
            ):
                now = _values(step)[index]
                gap = (feature.high - feature.low) / (TRIED_VALUES - 1)
                nearer = flip.new_value + np.clip(now - flip.new_value, -gap, gap)
                finer = np.append(_between(nearer, flip.new_value, feature), flip.new_value)
                flip = self._nearest_flip(step, index, finer)
            flips += [flip] if flip else []
        return min(flips, default=None)

    def _twins(self, states: NDArray[Any]) -> Indices | None:
        """For each row, the first with the same input. Hiding a feature may leave it as it was."""
        if not isinstance(self.subsets, AllSubsets) or self.policy.states:
            return None
        differs = states[:, None] != self._hidden.reshape(self._backgrounds, -1)
        changed = np.bitwise_or.reduce(differs * self._bits, axis=2)  # [turns, backgrounds]
        count = len(self._shown)
        if (changed == count - 1).all():
            return None
        # A subset's number has a bit for each concept that it shows.
        subsets = np.arange(count)[:, None] & changed[:, None]
        first_rows = np.arange(len(states))[:, None, None] * self.subsets.rows
        twins: Indices = (
            first_rows + subsets * self._backgrounds + np.arange(self._backgrounds)
        ).ravel()
        return twins

    def _nearest_flip(self, step: Decided, index: int, tried: Doubles) -> Flip | None:
        state, allowed = _values(step), step.observation.allowed
        inputs = np.tile(state, (len(tried), 1))
        inputs[:, index] = tried
        best = choose(self.model, step.decision.logits, allowed)
        others = choose(self.model, self._instead(step, inputs).scores, allowed)
        sizes = np.where((others != best).any(1), np.abs(tried - state[index]), np.inf)
        if sizes[nearest := sizes.argmin()] == np.inf:
            return None
        action = others[nearest][others[nearest] != best][0]
        size = sizes[nearest] / (self.features[index].std or 1)
        return Flip(float(size), index, float(tried[nearest]), int(action))

    def _warnings(self, step: Decided) -> tuple[str, ...]:
        values, (low, high) = _values(step), self._familiar
        return tuple(
            f"{feature.label or feature.name} is {values[index]:.4g}, but was {feature.low:.4g} to "
            f"{feature.high:.4g} in the model's trace: are the features in its order and units?"
            for index in np.flatnonzero((values < low) | (values > high))[:3]
            for feature in [self.features[index]]
        )


def _values(step: Decided) -> Doubles:
    assert isinstance(step.observation, State)
    return step.observation.values


def _between(first: float, last: float, feature: PolicyFeature) -> Doubles:
    """Round values, so that the number in a sentence is the one that was run."""
    width = feature.high - feature.low
    decimals = 0 if feature.whole else 3 - int(np.floor(np.log10(width or 1)))
    values: Doubles = np.unique(np.linspace(first, last, TRIED_VALUES).round(decimals))
    return values
