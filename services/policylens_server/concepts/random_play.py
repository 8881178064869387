"""Plays an environment at random, and samples steps in which to find or check concepts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from policylens.v1.models_pb2 import Environment
from policylens_common.patches import Grid, Indices, Pixels
from policylens_server.concepts.blobs import pack
from policylens_server.envs.registry import make_vector
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.envs.vector import Transition, VectorEnv

GAMES = 4
HOLD = 8  # half of the games repeat each action for about this many steps, which explores further
FAVOUR = 0.85  # in a trial of one action, the share of steps that take it
TRIAL_STEPS = 400  # in the trial of each action
FLICKERING = 0.1  # frames are pooled if this share of them has a sprite that only pooling shows


@dataclass(frozen=True)
class SampledSteps:
    """Steps from some games, far enough apart to differ from each other."""

    frames: Pixels  # [n, H, W, 3]
    actions: Indices  # [n]
    after: Pixels  # [n, H, W, 3], one step later in the same game

    def thinned(self, most: int) -> "SampledSteps":
        picks = spread(len(self.frames), most)
        return SampledSteps(self.frames[picks], self.actions[picks], self.after[picks])


def spread(count: int, most: int) -> Indices:
    """At most `most` of range(count), in order. A fixed stride could pick only one game's."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


class RandomPlay:
    def __init__(self, environment: Environment, spec: EnvironmentSpec, seed: int) -> None:
        self.environment, self.actions = environment, len(spec.actions)
        self.grid = Grid(spec.height, spec.width, 1)  # so that frames are not padded
        self.seed = 2**20 + seed % 2**30  # evaluations use small seeds
        self.rewards: NDArray[np.float32] = np.zeros((0, GAMES), np.float32)  # of the last `watch`

    def watch(self, steps: int, samples: int, report: Callable[[float], None]) -> SampledSteps:
        """Plays `steps` steps, and keeps about `samples` of them."""
        rng, turns = np.random.default_rng(self.seed), steps // GAMES
        held, kept, rewards = np.zeros(GAMES, np.int64), [], []
        odds = np.where(np.arange(GAMES) % 2, 1 / HOLD, 1)

        def choose() -> Indices:
            fresh = rng.integers(self.actions, size=GAMES)
            np.copyto(held, fresh, where=rng.random(GAMES) < odds)
            return held

        for turn, (before, step) in enumerate(self._play(self.environment, GAMES, turns, choose)):
            rewards.append(step.rewards)
            # At random, since a fixed gap could keep in step with something that blinks.
            for game in np.flatnonzero((rng.random(GAMES) < samples / steps) & ~step.restarted):
                kept.append((before[game].copy(), held[game], step.frames[game].copy()))
            if turn % 100 == 0:
                report(turn / turns)
        self.rewards = np.array(rewards)
        if not kept:  # every game ends at its first step
            kept = [(frame, 0, frame) for frame in before]
        return SampledSteps(*map(np.stack, zip(*kept, strict=True)))

    def chance_earns(self) -> bool:
        """Whether the games of `watch` that never held an action earned anything."""
        return bool((self.rewards[:, ::2] > 0).any())

    def earning_action(self) -> int | None:
        """The action that earns most when it is favoured, if any earns."""
        rng, own = np.random.default_rng(self.seed), np.arange(self.actions)

        def choose() -> Indices:
            return np.where(rng.random(len(own)) < FAVOUR, own, rng.permutation(own))

        played = self._play(self.environment, len(own), TRIAL_STEPS, choose)
        earned = np.sum([step.rewards for _, step in played], axis=0)
        return int(earned.argmax()) if earned.max() > 0 else None

    def needs_pooling(self) -> bool:
        """Whether an ALE game has sprites that only pooled frames show."""
        plays, actions = [], np.random.default_rng(self.seed).integers(self.actions, size=(400, 2))
        for pooled in (False, True):
            environment = Environment.FromString(self.environment.SerializeToString())
            environment.pool_frames = pooled
            plays.append(self._play(environment, 2, len(actions), iter(actions).__next__))
        hidden = [
            _hides_a_sprite(*frames)
            for turn, ((plain, _), (both, _)) in enumerate(zip(*plays, strict=True))
            if turn % 7 == 0
            for frames in zip(plain, both, strict=True)
        ]
        return bool(np.mean(hidden) >= FLICKERING)

    def _play(
        self, environment: Environment, games: int, turns: int, choose: Callable[[], Indices]
    ) -> Iterator[tuple[Pixels, Transition]]:
        envs = VectorEnv(make_vector(environment, games), self.grid, self.seed)
        for _ in range(turns):
            yield envs.frames, envs.step(choose())


def _hides_a_sprite(plain: Pixels, pooled: Pixels) -> bool:
    """Whether `pooled` shows something far from any edge in `plain`, so no smear of motion."""
    packed = pack(plain)
    extra, count = ndimage.label(packed != pack(pooled), np.ones((3, 3)))
    edged = ndimage.maximum_filter(packed, 11) != ndimage.minimum_filter(packed, 11)
    return bool(len(np.setdiff1d(extra[edged], 0)) < count)
