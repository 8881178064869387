"""Many games of ALE at once, showing what `gymnasium.make` shows."""

from dataclasses import dataclass

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from numpy.typing import NDArray

from policylens.patches import Grid, Pixels
from policylens_server.configs.schema import Environment
from policylens_server.envs.atari import describe


@dataclass(frozen=True)
class Step:
    frames: Pixels  # [n, H, W, 3], padded to whole patches
    rewards: NDArray[np.int32]
    restarted: NDArray[np.bool_]  # the game ended, and the frame is the first of the next
    lost_life: NDArray[np.bool_]
    scores: list[float]  # raw, of the whole games that ended


class VectorEnv:
    def __init__(self, environment: Environment, count: int, seed: int, threads: int = 1) -> None:
        game = describe(environment.id)
        self.grid = Grid(game.height)
        # Every default of AtariVectorEnv that differs from the stock environment is set here.
        self._games = AtariVectorEnv(
            game.rom,
            count,
            num_threads=threads,
            frameskip=environment.frame_skip,
            repeat_action_probability=environment.sticky_actions,
            img_height=self.grid.height,
            img_width=self.grid.width,
            grayscale=False,
            stack_num=1,
            maxpool=environment.pool_frames,
            noop_max=0,
            reward_clipping=False,
            use_fire_reset=False,
            autoreset_mode="SameStep",
        )
        frames, info = self._games.reset(seed=seed)
        self.frames: Pixels = self.grid.pad(np.asarray(frames)[:, 0])
        self._lives = info["lives"]
        self._scores = np.zeros(count)

    def step(self, actions: NDArray[np.int64]) -> Step:
        frames, rewards, terminated, truncated, info = self._games.step(actions)
        self.frames = self.grid.pad(frames[:, 0])
        restarted = terminated | truncated
        lost_life, self._lives = info["lives"] < self._lives, info["lives"]
        self._scores += rewards
        scores = self._scores[restarted].tolist()
        self._scores[restarted] = 0
        return Step(self.frames, rewards, restarted, lost_life, scores)


def random_play(environment: Environment, count: int, seed: int) -> Pixels:
    """`count` frames, far enough apart to differ."""
    games, gap = 8, 10
    envs, rng = VectorEnv(environment, games, seed), np.random.default_rng(seed)
    actions = len(describe(environment.id).actions)
    frames = []
    for step in range(1, -(-count // games) * gap + 1):
        envs.step(rng.integers(actions, size=games))
        if step % gap == 0:
            frames.append(envs.frames)
    return np.concatenate(frames)[:count]
