"""A Gymnasium vector environment as training sees it: padded frames, lives and scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import gymnasium
import numpy as np
from numpy.typing import NDArray

from policylens_common.patches import Grid, Pixels

# It gives RGB frames, takes discrete actions, and resets a game in the step that ends it.
AnyVectorEnv: TypeAlias = gymnasium.vector.VectorEnv[Any, Any, Any]
MakeVector = Callable[[int], AnyVectorEnv]  # from the number of games
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Transition:
    """One step of every game. A game that ended shows the first frame of the next."""

    frames: Pixels  # [n, H, W, 3], padded to whole patches
    rewards: NDArray[np.float32]
    terminated: Flags
    truncated: Flags  # stopped by a time limit, and not terminated
    lost_life: Flags
    final_frames: Pixels  # `frames`, but each truncated game shows its own last frame
    scores: list[float]  # raw, of the whole games that ended

    @property
    def restarted(self) -> Flags:
        return self.terminated | self.truncated


OnStep = Callable[[Pixels, NDArray[np.int64], Transition], None]  # the frames acted on come first


class VectorEnv:
    def __init__(
        self, envs: AnyVectorEnv, grid: Grid, seed: int, on_step: OnStep | None = None
    ) -> None:
        self.grid, self._envs, self._on_step = grid, envs, on_step
        assert isinstance(envs.single_action_space, gymnasium.spaces.Discrete)
        self.action_count = int(envs.single_action_space.n)
        frames, info = envs.reset(seed=seed)
        self.frames = self._padded(frames)
        self._lives = self._lives_in(info)
        self._scores = np.zeros(envs.num_envs)

    def step(self, actions: NDArray[np.int64]) -> Transition:
        before = self.frames
        frames, rewards, terminated, truncated, info = self._envs.step(actions)
        self.frames = final_frames = self._padded(frames)
        restarted, truncated = terminated | truncated, truncated & ~terminated
        if truncated.any():
            final_frames = self.frames.copy()
            final_frames[truncated] = self._padded(np.stack(info["final_obs"][truncated]))
        lives = self._lives_in(info)
        lost_life, self._lives = (lives < self._lives) & ~restarted, lives
        self._scores += rewards
        scores = self._scores[restarted].tolist()
        self._scores[restarted] = 0
        rewards = rewards.astype(np.float32)
        transition = Transition(
            self.frames, rewards, terminated, truncated, lost_life, final_frames, scores
        )
        if self._on_step:
            self._on_step(before, actions, transition)
        return transition

    def random_actions(self, rng: np.random.Generator) -> NDArray[np.int64]:
        return rng.integers(self.action_count, size=self._envs.num_envs)

    def _padded(self, frames: Pixels) -> Pixels:
        # ALE's have one more axis, for a stack of one frame.
        return self.grid.pad(frames.reshape(-1, self.grid.height, self.grid.width, 3))

    def _lives_in(self, info: dict[str, Any]) -> NDArray[np.int64]:
        return np.array(info.get("lives", 0))


def random_play(make_vector: MakeVector, grid: Grid, count: int, seed: int) -> Pixels:
    """`count` padded frames, far enough apart to differ."""
    games, gap = 8, 10
    envs, rng = VectorEnv(make_vector(games), grid, seed), np.random.default_rng(seed)
    frames = []
    for step in range(1, -(-count // games) * gap + 1):
        envs.step(envs.random_actions(rng))
        if step % gap == 0:
            frames.append(envs.frames)
    return np.concatenate(frames)[:count]
