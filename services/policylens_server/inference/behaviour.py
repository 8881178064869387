"""Metrics of what a served model does: its actions, its votes and its warnings."""

import numpy as np

from policylens_common.patches import Indices
from policylens_server.models.contract import Floats
from policylens_server.models.registry import key_of
from policylens_server.policies.policy import Policy
from policylens_server.telemetry import metrics

MAX_WATCHED_CONCEPTS = 64  # each is a series; any more are counted together
OTHERS = "(others)"


def count_decisions(policy: Policy, concept_votes: Floats, chosen: Indices, warned: int) -> None:
    """From votes [n, concepts, actions] and the chosen scores [n, parts]."""
    name, actions = key_of(policy.model), policy.actions
    metrics.DECISIONS.add(len(chosen), name)
    metrics.WARNED_DECISIONS.add(warned, name)
    for action, times in enumerate(np.bincount(chosen[:, actions.amounts :].ravel()).tolist()):
        if times:
            metrics.ACTIONS.add(times, name, actions.names[action])
    sizes = np.abs(actions.centred(concept_votes)).sum(axis=(0, 2)).tolist()
    for number, (concept, size) in enumerate(zip(policy.model.concepts, sizes, strict=True)):
        if size >= 0:  # a NaN would spoil the counter for good
            metrics.VOTES.add(size, name, concept if number < MAX_WATCHED_CONCEPTS else OTHERS)
