"""Runs a policy over many steps, to learn what it relies on."""

from collections.abc import Iterator
from itertools import islice

from policylens.v1.inference_pb2 import WhatIfRequest
from policylens_common.patches import Pixels
from policylens_server.models.contract import Decision, Observation
from policylens_server.policies.frames import FramePolicy
from policylens_server.policies.games import Games
from policylens_server.policies.play import play_game
from policylens_server.policies.policy import Policy
from policylens_server.policies.trace_states import States


def decide_on(policy: Policy, states: States) -> Iterator[tuple[Observation, Decision]]:
    games = Games(policy)
    for state, starts in zip(*states, strict=True):
        games.restart(starts)
        yield state, games.show(state[None]).step().decision()


def score_without(policy: FramePolicy, concept: str | None, seed: int, max_steps: int) -> float:
    """The return of one game in which `concept` is hidden in every frame."""
    finder = Games(policy.concept_finder)

    def hide(frame: Pixels) -> Pixels:
        if concept is None:
            return frame
        seen = finder.show(frame[None]).step().decision().seen
        return policy.masker.alter(frame, seen, WhatIfRequest(hidden_concepts=[concept]))

    return sum(step.reward for step in islice(play_game(policy.actor, seed, hide), max_steps))
