"""Plays a model's own game in the server, for audits and for `reliance`."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from policylens_common.patches import Pixels
from policylens_server.cancellation import check_cancelled
from policylens_server.explain.actions import draw
from policylens_server.models.contract import Decision
from policylens_server.policies.screens import Screen, screen_of
from policylens_server.policies.sct.policy import Engine, Memory


class PlayedStep(NamedTuple):
    screen: Screen
    memory: Memory  # after this frame
    decision: Decision
    reward: float


def play_game(
    engine: Engine, seed: int, alter: Callable[[Pixels], Pixels] | None = None
) -> Iterator[PlayedStep]:
    """One whole game. `alter` changes each frame before the model sees it."""
    from policylens_common.environments import make_environment  # slow to import

    model, rng = engine.model, np.random.default_rng(seed)
    with make_environment(model.environment) as game:
        frame, _ = game.reset(seed=seed)
        screen, memory, ended = None, None, False
        while not ended:
            check_cancelled()
            screen = screen_of(alter(frame) if alter else frame, engine.grid, 0, screen)
            memory, decision = engine.step(memory, screen)
            action = decision.logits.argmax()
            if model.imported.samples_actions:
                (action,) = draw(model, decision.logits, None, rng)
            frame, reward, terminated, truncated, _ = game.step(action)
            ended = terminated or truncated
            yield PlayedStep(screen, memory, decision, float(reward))


def play_games(engine: Engine, seed: int) -> Iterator[tuple[int, PlayedStep]]:
    """Game after game, for ever. Each step comes with its number in its game."""
    for game in count(seed):
        yield from enumerate(play_game(engine, game))
