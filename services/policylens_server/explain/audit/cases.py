"""The decisions that an audit examines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from policylens.patches import Pixels
from policylens_server.cancellation import check_cancelled
from policylens_server.models.contract import Decision, Floats
from policylens_server.runtime.engine import Engine, Memory, Turn
from policylens_server.runtime.screen import Screen, screen_of

GAP = 37  # steps between cases; a prime, so as not to keep time with a game's own rhythms


@dataclass(frozen=True)
class Case:
    frames: Pixels  # [history, H, W, 3]
    labels: Pixels | None  # [patches], of the newest frame; 0 where there is no concept


def own_play(engine: Engine, count: int, seed: int) -> list[Pixels]:
    """`count` histories from games that the model plays."""
    from policylens.atari import make_environment  # slow to import

    histories: list[Pixels] = []
    with make_environment(engine.model.environment) as game:
        frame, _ = game.reset(seed=seed)
        screen: Screen | None = None
        memory, recent, steps = None, [frame] * engine.model.history, 0
        while len(histories) < count:
            check_cancelled()
            screen = screen_of(frame, engine.grid, 0, screen)
            (memory,) = engine.remember([Turn(memory, screen)])
            recent, steps = [*recent[1:], frame], steps + 1
            if steps % GAP == 0:
                histories.append(np.stack(recent))
            frame, _, terminated, truncated, _ = game.step(
                engine.decide([memory])[0].logits.argmax()
            )
            if terminated or truncated:
                frame, _ = game.reset()
                memory, recent = None, [frame] * len(recent)
    return histories


def decide(engine: Engine, histories: Sequence[Pixels]) -> list[Decision]:
    """The model's decision on each of `histories`, which are [history, H, W, 3]."""
    decisions = []
    for start in range(0, len(histories), engine.largest_batch):
        check_cancelled()
        batch = histories[start : start + engine.largest_batch]
        screens: Sequence[Screen | None] = [None] * len(batch)
        memories: Sequence[Memory | None] = [None] * len(batch)
        for age in range(engine.model.history):
            shown = [
                screen_of(h[age], engine.grid, 0, s) for h, s in zip(batch, screens, strict=True)
            ]
            remembered = engine.remember([Turn(m, s) for m, s in zip(memories, shown, strict=True)])
            screens, memories = shown, remembered
        decisions += engine.decide(remembered)
    return decisions


def probabilities(logits: Floats) -> Floats:
    policy: Floats = np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
    return policy
