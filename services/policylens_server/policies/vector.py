"""An imported policy on feature vectors."""

import copy
from functools import cached_property, partial

import numpy as np

from policylens.v1.inference_pb2 import FeatureChange
from policylens.v1.models_pb2 import Model
from policylens_common.constants import MAX_SEARCHED
from policylens_server.explain.state_reasons import StateWording, describe_change, spread_of
from policylens_server.explain.wording import Wording
from policylens_server.models.contract import Decision, Doubles, Flags, Floats
from policylens_server.policies import imported
from policylens_server.policies.grids import grids_of
from policylens_server.policies.imported import CELLS_AT_ONCE, MOST_GAMES, NetworkMemory
from policylens_server.policies.network import Network
from policylens_server.policies.policy import Batch, Detail, Policy
from policylens_server.policies.pooled_orders import PooledOrders
from policylens_server.policies.sessions import Runtime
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
        self._sample = sample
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
            self.estimator = SampledOrders(concepts, count, rows, CELLS_AT_ONCE // self._width)
        # Pooling chooses subsets by the state, so a subset could have no memory of its own.
        suits = concepts == features == self._width and not self.recurrent
        dear = network.file_bytes > POOLED_FILE_BYTES
        self._pools = suits and dear and features in POOLED_FEATURES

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
        return imported.start_network(self.network, self.estimator, count)

    def largest_batch(self, detail: Detail) -> int:
        if not self._runs_subsets(detail):
            return MOST_GAMES
        return 1 if self._pools else imported.games_at_once(self.estimator, self._width)

    def step(
        self, memory: NetworkMemory, batch: Batch, detail: Detail
    ) -> tuple[NetworkMemory, Decision | None]:
        filled = self.masker.filled(batch.inputs).astype(self.network.observation.dtype)
        backgrounds = self.masker.backgrounds.astype(filled.dtype)
        estimator, twins = self.estimator, None
        if not self._runs_subsets(detail):
            estimator = NoSubsets(estimator.players, self._backgrounds_for(batch.inputs))
        elif isinstance(estimator, AllSubsets) and not self.recurrent:
            twins = estimator.twins(filled != backgrounds, self.masker.concepts)
        elif isinstance(estimator, SampledOrders) and self._pools:
            estimator = PooledOrders(estimator, np.subtract(filled[0], backgrounds, dtype=float))
        hide = partial(self.masker.mixed, filled)
        return imported.decide(self.network, estimator, hide, memory, batch, twins)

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

    @property
    def actor(self) -> "VectorPolicy":
        """Even if it is recurrent, it runs no subsets."""
        actor = copy.copy(self)
        actor.estimator = NoSubsets(self.estimator.players, 1)
        return actor

    def _runs_subsets(self, detail: Detail) -> bool:
        """A recurrent policy always does, since a later step's votes need each subset's state."""
        return self.recurrent or detail >= Detail.VOTES

    def _backgrounds_for(self, states: Doubles) -> int:
        """To find only the outputs. With nothing hidden, every background gives the same."""
        return self.estimator.backgrounds if np.isnan(states).any() else 1
