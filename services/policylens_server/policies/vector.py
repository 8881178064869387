"""An imported policy on feature vectors."""

import copy
import sys
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from policylens.v1.inference_pb2 import FeatureChange
from policylens.v1.models_pb2 import Model
from policylens_common.constants import MAX_SEARCHED
from policylens_server.explain.state_reasons import StateWording, describe_change, spread_of
from policylens_server.explain.wording import Wording
from policylens_server.models.contract import Decision, Doubles, Flags, Floats
from policylens_server.policies import imported
from policylens_server.policies.arrays import repeat
from policylens_server.policies.device.compiling import compile_step
from policylens_server.policies.grids import grids_of
from policylens_server.policies.imported import CELLS_AT_ONCE, MOST_GAMES, NetworkMemory, Scored
from policylens_server.policies.network import Network, RecurrentState
from policylens_server.policies.policy import Batch, Detail, Policy
from policylens_server.policies.pooled_orders import PooledOrders
from policylens_server.policies.sessions import Arguments, Runtime
from policylens_server.policies.shapley import AllSubsets, Estimator, NoSubsets, SampledOrders
from policylens_server.policies.smallest_change import smallest_flip
from policylens_server.policies.state_masker import StateMasker
from policylens_server.policies.state_reader import StateReader

# Up to so many concepts, every subset is run. Past that, about so many rows are sampled.
EXACT_CONCEPTS, SAMPLED_ROWS = 10, 8192
SAMPLED_VALUES = 2**24  # in all those rows, which makes them fewer for a camera
# States of the trace that stand in for a hidden feature. Recurrent and wide policies get fewer.
BACKGROUNDS, FEW_BACKGROUNDS, WIDE = 32, 8, 128
# Pooling halves the rows for a little accuracy, which pays only where a row is dear.
POOLED_FEATURES, POOLED_FILE_BYTES = range(32, WIDE + 1), 2**18


class VectorPolicy(Policy):
    masker: StateMasker

    def __init__(self, model: Model, network: Network, sample: Doubles, runtime: Runtime) -> None:
        """The first rows of `sample`, which is [states, features], are the backgrounds."""
        super().__init__(model, runtime)
        self.network, self.recurrent = network, bool(network.states)
        features, concepts = len(model.imported.features), len(model.concepts)
        self._width = max(features, len(model.actions), network.state_size)
        count = FEW_BACKGROUNDS if self.recurrent or features > WIDE else BACKGROUNDS
        self.masker = StateMasker(model, np.resize(sample, (count, features)))
        self._sample, self._runtime = sample, runtime
        self.unsupported = {}
        if not any(grids_of(model.imported.inputs)):
            self.unsupported["overlay"] = "reads feature vectors, so it has no frame to overlay"
        if features > MAX_SEARCHED:
            self.unsupported["smallest_change"] = "has too many features to try each one"

        self.estimator: Estimator
        if concepts <= EXACT_CONCEPTS:
            self.estimator = AllSubsets(concepts, count)
        else:
            rows = SAMPLED_ROWS // 4 if self.recurrent else SAMPLED_ROWS
            rows = min(rows, SAMPLED_VALUES // features)
            at_once = sys.maxsize if runtime.fixed_sizes else CELLS_AT_ONCE // self._width
            self.estimator = SampledOrders(concepts, count, rows, at_once)
        # Pooling chooses subsets by the state, so a subset could have no memory of its own.
        suits = concepts == features == self._width and not self.recurrent
        dear = network.file_bytes > POOLED_FILE_BYTES
        self._pools = suits and dear and features in POOLED_FEATURES and not runtime.fixed_sizes
        self._plain = {some: NoSubsets(concepts, some) for some in (1, count)}
        self._compile()

    def _compile(self) -> None:
        subsets, backgrounds = self.estimator.subsets, self.estimator.backgrounds
        state = imported.blank_state(self.network, subsets, backgrounds)
        self._compiled, state = compile_step(self._runtime, self._advance, state, self._shapes())
        self._start = NetworkMemory(state, imported.blank_state(self.network, backgrounds))

    def _shapes(self) -> Iterator[Arguments]:
        actions = len(self.actions.names)
        largest = {self.estimator: self.largest_batch(Detail.VOTES)}
        if not self.recurrent:
            largest |= dict.fromkeys(self._plain.values(), MOST_GAMES)
        for estimator, most in largest.items():
            yield from imported.padded_steps(self._sample[:1], actions, estimator, most)

    @cached_property
    def wording(self) -> Wording:  # type: ignore[override]
        return StateWording(self.model, self._usual_scores)

    @cached_property
    def _usual_scores(self) -> Floats:
        """On each state of the sample, as the first of an episode."""
        count = len(self._sample)
        allowed = np.ones((count, len(self.actions.names)), np.bool_)
        return self.network.run(self._sample, self.network.initial_state(count), allowed).scores

    def reader(self, count: int) -> StateReader:
        return StateReader(self.masker, count)

    def start(self, count: int) -> NetworkMemory:
        return repeat(self._start, count)

    def largest_batch(self, detail: Detail) -> int:
        if not self._runs_subsets(detail):
            return MOST_GAMES
        return 1 if self._pools else imported.games_at_once(self.estimator, self._width)

    def step(
        self, memory: NetworkMemory, batch: Batch, detail: Detail
    ) -> tuple[NetworkMemory, Decision | None]:
        estimator = self.estimator
        if not self._runs_subsets(detail):
            estimator = self._plain[self._backgrounds_for(batch.inputs)]
        state, scored = (self._compiled or self._advance)(memory.state, *batch, estimator)
        return NetworkMemory(state, scored.earlier), imported.decisions_of(scored)

    def _advance(
        self,
        state: RecurrentState,
        states: Doubles,
        first: Flags,
        allowed: Flags,
        estimator: Estimator,
    ) -> tuple[RecurrentState, Scored]:
        filled, twins = self.masker.filled(states).astype(self.network.observation.dtype), None
        backgrounds = self.masker.backgrounds.astype(filled.dtype)
        # Twins and pooling run fewer rows, and choose them by the state. A GPU's shapes are fixed.
        has_twins = not self.recurrent and not self._runtime.fixed_sizes
        if isinstance(estimator, AllSubsets) and has_twins:
            twins = estimator.twins(filled != backgrounds, self.masker.concepts)
        elif isinstance(estimator, SampledOrders) and self._pools:
            estimator = PooledOrders(estimator, np.subtract(filled[0], backgrounds, dtype=float))
        hide = partial(self.masker.mixed, filled)
        return imported.score(self.network, estimator, hide, state, first, allowed, twins)

    def smallest_change(
        self, observation: Doubles, memory: NetworkMemory, allowed: Flags
    ) -> FeatureChange | None:
        def scores_of(states: Doubles) -> Floats:
            inputs = self.masker.filled(states)[:, : self._backgrounds_for(states)]
            return imported.run_instead(self.network, inputs, memory.earlier, allowed)

        spreads = [spread_of(scores) for scores in self._usual_scores.T[: self.actions.amounts]]
        features = self.model.imported.features
        flip = smallest_flip(features, observation, scores_of, self.actions, allowed, spreads)
        return flip and describe_change(self.model, observation, *flip[1:])

    @cached_property
    def actor(self) -> "VectorPolicy":
        """Even if it is recurrent, it runs no subsets."""
        actor = copy.copy(self)
        actor.estimator, actor._plain = self._plain[1], {1: self._plain[1]}
        if self.recurrent:  # or else its step has those shapes already
            actor._compile()
        return actor

    def _runs_subsets(self, detail: Detail) -> bool:
        """A recurrent policy always does, since a later step's votes need each subset's state."""
        return self.recurrent or detail >= Detail.VOTES

    def _backgrounds_for(self, states: Doubles) -> int:
        """To find only the outputs. With nothing hidden, every background gives the same."""
        return self.estimator.backgrounds if np.isnan(states).any() else 1
