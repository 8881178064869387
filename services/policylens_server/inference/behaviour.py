"""Metrics of what a served model does: its actions, its votes and its warnings."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np

from policylens.v1.inference_pb2 import ExplainOptions
from policylens.v1.models_pb2 import Model
from policylens_server.explain.actions import centred
from policylens_server.inference.replies import Replier
from policylens_server.models.contract import Decision, Floats
from policylens_server.models.registry import key_of
from policylens_server.policies.sct.policy import Engine
from policylens_server.policies.states import Observation
from policylens_server.telemetry import metrics

MAX_WATCHED_CONCEPTS = 64  # each is a series; any more are counted together
OTHERS = "(others)"


class BehaviourCounter:
    def __init__(self, model: Model) -> None:
        self.name = key_of(model)
        self.concepts = [*model.concepts[:MAX_WATCHED_CONCEPTS], OTHERS][: len(model.concepts)]
        # Amounts have no actions to count.
        self.actions = [] if model.imported.outputs == "amounts" else list(model.actions)
        self.centring = centred(model, np.eye(len(model.actions)))

    def count(self, concept_votes: Floats, chosen: Iterable[tuple[int, int]], warned: int) -> None:
        """Of decisions [n, concepts, actions]. `chosen` has actions, with how often each was."""
        metrics.DECISIONS.add(len(concept_votes), self.name)
        metrics.WARNED_DECISIONS.add(warned, self.name)
        for action, times in chosen if self.actions else ():
            metrics.ACTIONS.add(times, self.name, self.actions[action])
        sizes = np.abs(concept_votes @ self.centring).sum(axis=(0, 2)).tolist()
        sizes[MAX_WATCHED_CONCEPTS:] = [sum(sizes[MAX_WATCHED_CONCEPTS:])]
        for concept, size in zip(self.concepts, sizes, strict=False):
            if size >= 0:  # a NaN would spoil the counter for good
                metrics.VOTES.add(size, self.name, concept)


_counters: WeakKeyDictionary[Engine, BehaviourCounter] = WeakKeyDictionary()


def _counter_of(engine: Engine) -> BehaviourCounter | None:
    """None on a server without metrics, so that they cost it nothing."""
    if metrics.DECISIONS.collector is None:
        return None
    if engine not in _counters:
        _counters[engine] = BehaviourCounter(engine.model)
    return _counters[engine]


class LiveReplier(Replier):
    """For decisions that a caller may act on, unlike a what-if's or an audit's. It counts them."""

    def __init__(self, engine: Engine, options: ExplainOptions) -> None:
        super().__init__(engine, options)
        self.chosen: list[int] = []  # in the last decision, an output for each part of the action
        self.counter = _counter_of(engine)
        self.checks_frames |= self.counter is not None

    def _choose(self, decision: Decision, observation: Observation) -> list[int]:
        self.chosen = super()._choose(decision, observation)
        if self.counter:
            once = [(action, 1) for action in self.chosen]
            self.counter.count(decision.concept_votes[None], once, bool(decision.warnings))
        return self.chosen
