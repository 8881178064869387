"""Plays a model's own game in the server, for audits and for `reliance`."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from policylens_common.patches import Pixels
from policylens_server.models.contract import Decision
from policylens_server.policies.games import Games
from policylens_server.policies.policy import Policy


class PlayedStep(NamedTuple):
    first: bool  # of its game
    frame: Pixels
    decision: Decision
    reward: float


def play_game(
    policy: Policy, seed: int, alter: Callable[[Pixels], Pixels] | None = None
) -> Iterator[PlayedStep]:
    """One whole game. `alter` changes each frame before the model sees it."""
    from policylens_common.atari_wrapper import NEW_LIFE
    from policylens_common.environments import make_environment  # slow to import

    model, games, rng = policy.model, Games(policy), np.random.default_rng(seed)
    with make_environment(model.environment) as environment:
        frame, _ = environment.reset(seed=seed)
        ended = False
        while not ended:
            seen = alter(frame) if alter else frame
            decision = games.show(seen[None]).step().decision()
            (action,) = policy.actions.choose(decision.logits)
            if model.imported.samples_actions:
                (action,) = policy.actions.draw(decision.logits, True, rng)
            frame, reward, terminated, truncated, info = environment.step(action)
            ended = terminated or truncated
            games.restart(info.get(NEW_LIFE, False))
            yield PlayedStep(bool(games.first[0]), seen, decision, float(reward))


def play_games(policy: Policy, seed: int) -> Iterator[PlayedStep]:
    """Game after game, for ever."""
    for game in count(seed):
        yield from play_game(policy, game)
