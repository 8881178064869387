"""The decisions that an audit examines."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from policylens_common.patches import Pixels
from policylens_server.cancellation import check_cancelled
from policylens_server.models.contract import Decision
from policylens_server.policies.play import play_games
from policylens_server.policies.screens import Screen, screens_of
from policylens_server.policies.sct.policy import Engine, Memory, Turn

GAP = 37  # steps between cases; a prime, so that cases do not fall in step with a game's cycles


@dataclass
class Case:
    frames: Pixels  # [history, H, W, 3]; for a recurrent policy, only the newest
    screen: Screen  # the newest
    memory: Memory
    decision: Decision  # with each object's own vote
    seconds: float  # of processor time, that it took
    start: Memory | None = None  # a recurrent policy's actor's, before `frames`
    labels: Pixels | None = None  # [patches], of the newest frame; 0 where there is no concept


def own_play(engine: Engine, count: int, seed: int) -> list[Case]:
    """`count` decisions from games that the model plays."""
    recurrent, cases = engine.model.imported.recurrent, []
    for steps, (number, step) in enumerate(play_games(engine, seed), 1):
        if number == 0:
            recent = [step.screen.frame] * (1 if recurrent else engine.history)
            memory = start = None
        recent = [*recent[1:], step.screen.frame]
        if steps % GAP == 0:
            cases.append(_case(engine, np.stack(recent), step.screen, memory, start))
            if len(cases) == count:
                break
        memory = step.memory
        if recurrent:
            start, _ = engine.actor.step(start, step.screen)
    return cases


def still_case(engine: Engine, frame: Pixels) -> Case:
    """The decision on a frame that is its own history."""
    frames = np.stack([frame] * (1 if engine.model.imported.recurrent else engine.history))
    return _case(engine, frames, screens_of([frame], engine.grid)[0], None, None)


def decide(
    engine: Engine, histories: Sequence[Pixels], start: Memory | None = None
) -> list[Decision]:
    """The decision on each of `histories`, which are [history, H, W, 3] and follow `start`."""
    decisions = []
    for first in range(0, len(histories), engine.largest_batch):
        check_cancelled()
        batch = histories[first : first + engine.largest_batch]
        memories = [start] * len(batch)
        for screens in zip(
            *(screens_of(h[-engine.history :], engine.grid) for h in batch), strict=True
        ):
            memories = engine.remember(list(map(Turn, memories, screens)))
        decisions += engine.decide(memories)
    return decisions


def _case(
    engine: Engine, frames: Pixels, screen: Screen, earlier: Memory | None, start: Memory | None
) -> Case:
    began = time.thread_time()
    memory, decision = engine.step(earlier, screen)
    decision = engine.by_object(memory, decision)
    return Case(frames, screen, memory, decision, time.thread_time() - began, start)
