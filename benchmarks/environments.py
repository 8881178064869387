"""Agents from found concepts outside Atari, on one core.

    python benchmarks/environments.py minigrid|flappy-bird [--steps N]

Flappy Bird needs `pip install flappy-bird-gymnasium`. Stable-Baselines3's CNN PPO then gets the
same game, for as long as our job took from its request to its model.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from functools import partial

import gymnasium
import numpy as np
import torch
import yaml
from PIL import Image
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from policylens.environments import make_environment, play
from policylens.v1.models_pb2 import Environment
from policylens_cli.connect import connect
from policylens_common.env_packages import allow_packages

FIRST_SEED, MAX_STEPS = 1000, 2000
GAMES = {  # the package, the environment, the steps of training and the episodes that are scored
    "minigrid": (
        "minigrid",
        # The highlight of the agent's view changes half of each frame, which only costs time.
        {"id": "MiniGrid-Dynamic-Obstacles-8x8-v0", "options": {"highlight": False}},
        150_000,
        100,
    ),
    "flappy-bird": (
        "flappy_bird_gymnasium",
        {"id": "FlappyBird-v0", "frame_skip": 2, "options": {"use_lidar": False}},
        120_000,
        20,
    ),
}


def grey_stacks(environment: Environment, count: int) -> VecFrameStack:
    def grey(frame: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(frame).convert("L").resize((84, 84)))[..., None]

    def make() -> gymnasium.Env:
        space = gymnasium.spaces.Box(0, 255, (84, 84, 1), np.uint8)
        return gymnasium.wrappers.TransformObservation(make_environment(environment), grey, space)

    return VecFrameStack(DummyVecEnv([make] * count), 4)


def stable_baselines(environment: Environment, seconds: float) -> PPO:
    """With the Atari settings of its RL Zoo."""
    torch.set_num_threads(1)
    deadline, games = time.perf_counter() + seconds, grey_stacks(environment, 8)
    agent = PPO(
        "CnnPolicy", games, 2.5e-4, 128, 256, n_epochs=4, clip_range=0.1, ent_coef=0.01, seed=0
    )
    while time.perf_counter() < deadline:
        agent.learn(1024, reset_num_timesteps=False)
    return agent


def their_rewards(agent: PPO, environment: Environment, seed: int) -> Iterator[float]:
    games = grey_stacks(environment, 1)
    games.seed(seed)
    stack = games.reset()
    for _ in range(MAX_STEPS):
        stack, rewards, done, _ = games.step(agent.predict(stack, deterministic=True)[0])
        yield rewards[0]
        if done[0]:
            return


def show(name: str, steps: int, rewards: Callable[[int], Iterator[float]], episodes: int) -> None:
    returns = np.array([sum(rewards(FIRST_SEED + episode)) for episode in range(episodes)])
    spread = f"{returns.mean():.2f} ± {returns.std(ddof=1):.2f}"
    print(f"| {name} | {steps:,} | {spread} | {(returns > 0).mean():.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("game", choices=GAMES)
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_args()
    package, environment, steps, episodes = GAMES[arguments.game]
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    allow_packages(package)
    with connect(None, "training", "inference") as client:
        began, config = time.perf_counter(), yaml.safe_dump({"environment": environment})
        job = client.train(config=config, name=arguments.game, steps=arguments.steps or steps)
        model, seconds = client.get_model(client.wait(job.name)), time.perf_counter() - began

        def ours(seed: int) -> Iterator[float]:
            played = play(client, model, seed, max_steps=MAX_STEPS, fields=["action"])
            return (step.reward for step in played)

        print(f"| In {seconds:.0f} s | Steps | Return | Above 0 |")
        show("PolicyLens", model.steps, ours, episodes)
    if arguments.game == "flappy-bird":
        agent = stable_baselines(model.environment, seconds)
        theirs = partial(their_rewards, agent, model.environment)
        show("Stable-Baselines3", agent.num_timesteps, theirs, episodes)


if __name__ == "__main__":
    main()
