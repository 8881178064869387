"""The decisions that an audit examines, and the same decisions on altered frames."""

import time
from dataclasses import dataclass

import numpy as np

from policylens_common.patches import Indices, Pixels
from policylens_server.models.contract import Decision, Floats
from policylens_server.policies.frame_masker import Canvas
from policylens_server.policies.frames import FramePolicy
from policylens_server.policies.games import Bookmark, Games
from policylens_server.policies.play import play_games
from policylens_server.policies.policy import Detail, Policy

GAP = 37  # steps between cases; a prime, so that cases do not fall in step with a game's cycles
PAINTED = 8  # the most patches that faithfulness paints out


@dataclass
class Case:
    frames: Pixels  # [history, H, W, 3]; for a recurrent policy, only the newest
    decision: Decision  # with each object's own vote
    seconds: float  # of processor time, that it took
    start: Bookmark | None = None  # of a recurrent policy's actor, before `frames`
    labels: Pixels | None = None  # [patches], of the newest frame; 0 where there is no concept


def played_cases(policy: FramePolicy, count: int, seed: int) -> list[Case]:
    """`count` decisions from games that the model plays."""
    explained, acted, cases = Games(policy), Games(policy.actor), []
    for steps, step in enumerate(play_games(policy.actor, seed), 1):
        if step.first:
            recent = [step.frame] * policy.window
        recent = [*recent[1:], step.frame]
        for games in (explained, acted):
            games.restart(step.first)
        if steps % GAP:
            explained.show(step.frame[None]).step(Detail.MEMORY)
        else:
            start = acted.bookmark() if policy.recurrent else None
            cases.append(_case(explained, np.stack(recent), start))
        if len(cases) == count:
            break
        if policy.recurrent:
            acted.show(step.frame[None]).step(Detail.MEMORY)
    return cases


def still_case(policy: FramePolicy, frame: Pixels) -> Case:
    """The decision on a frame that is its own history."""
    return _case(Games(policy), np.stack([frame] * policy.window), None)


def decide(policy: Policy, histories: Pixels, start: Bookmark | None = None) -> Decision:
    """The decisions on `histories` [n, history, H, W, 3], each of which follows `start`."""
    games = Games(policy, len(histories), start)
    *earlier, newest = histories.swapaxes(0, 1)[-policy.history :]
    for frames in earlier:
        games.show(frames).step(Detail.MEMORY)
    return games.show(newest).step().result()


def deletion_curve(policy: FramePolicy, case: Case, order: Indices) -> Floats:
    """The best action's probability with the first 0, 1, ... patches painted out of every frame."""
    hidden = [order[:count] for count in range(PAINTED + 1)]
    canvases = [Canvas(policy.grid, frame, case.decision.seen) for frame in case.frames]
    histories = np.stack([canvas.without_patches(hidden) for canvas in canvases], 1)
    logits = decide(policy.actor, histories, case.start).logits
    return policy.actions.probabilities(logits)[:, case.decision.logits.argmax()]


def _case(games: Games, frames: Pixels, start: Bookmark | None) -> Case:
    began = time.thread_time()
    decision = games.show(frames[-1:]).step(Detail.OBJECTS).decision()
    return Case(frames, decision, time.thread_time() - began, start)
