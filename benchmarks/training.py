"""Training on Pong: what a step costs, how far a run gets in a time, or in so many steps.

    python benchmarks/training.py [--race | --seeds SEED...] [--only RUN...]

Everything is held to one core, but for the run with two processes. Ours go through the training
service. Stable-Baselines3 needs `pip install opencv-python-headless`.
"""

import argparse
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import count, product
from pathlib import Path

import numpy as np
import psutil
import torch
from ale_py import AtariEnv  # noqa: F401 (registers the games)
from pong_config import PONG
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

import policylens
from policylens.v1.jobs_pb2 import Progress
from policylens_common.environments import find_game
from policylens_server.configs.library import check_config, config_text
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.atari import make_vector, resolve
from policylens_server.envs.vector import VectorEnv
from policylens_server.serve import private_server
from policylens_server.settings import Settings

CORES = sorted(os.sched_getaffinity(0))
ROUNDS, SECONDS = 5, 8  # a speed is the median of so many rounds, each at least so long
GOAL, RACE_STEPS, SHORT_STEPS = 15, 1_500_000, 600_000
CLEAN_RL = {
    "environments": 8,
    "horizon": 128,
    "minibatches": 4,
    "learning_rate": 2.5e-4,
    "clip": 0.1,
    "entropy": 0.01,
    "gae_lambda": 0.95,
}
RUNS = {  # as changes to Pong's config
    "sparse": {},
    "two-processes": {"processes": 2},
    "unguided": {"network": {"architecture": "unguided"}},
    "cnn": {"network": {"architecture": "cnn", "history": None}, "ppo": CLEAN_RL},
    "paper": {
        "network": {"architecture": "paper", "history": None},
        "ppo": CLEAN_RL | {"environments": 2, "horizon": 8, "minibatches": 1},
    },
}


def updates(base: GameConfig, changes: dict) -> Iterator[tuple[float, Progress]]:
    """Each PPO update of a run, with the seconds since its request."""
    settings = base.model_dump() | {"steps": RACE_STEPS}
    for name, change in changes.items():
        settings[name] = settings[name] | change if isinstance(change, dict) else change
    config = check_config(settings)
    os.sched_setaffinity(0, CORES[: config.processes])
    with (
        tempfile.TemporaryDirectory() as store,
        private_server(Settings(store=store), ["training"]) as address,
        policylens.Client(address) as client,
    ):
        began = time.perf_counter()
        for job in client.watch_job(client.train(config=config_text(config)).name):
            if job.progress.metrics:
                yield time.perf_counter() - began, job.progress
    raise SystemExit(job.error.message or "the run ended too soon to be measured")


def rate(progress: Iterator[tuple[float, int]]) -> str:
    """Steps/s with its least and most, from the seconds and the steps so far."""
    (began, first), rates = next(progress), []
    for _ in range(ROUNDS):
        now, last = next(point for point in progress if point[0] > began + SECONDS)
        rates.append((last - first) / (now - began))
        began, first = now, last
    return "{:,.1f} ({:,.1f}–{:,.1f})".format(*np.percentile(rates, (50, 0, 100)))


def speed(changes: dict) -> tuple[str, float]:
    """Steps/s once under way, and the most memory that a trainer held, in MB."""
    with closing(updates(PONG, changes)) as run:
        measured = rate((seconds, progress.done) for seconds, progress in run)
        statuses = [Path(f"/proc/{p.pid}/status").read_text() for p in psutil.Process().children()]
    peak = max(int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) for status in statuses)
    return measured, peak * 1024 / 1e6


def emulator() -> Iterator[tuple[float, int]]:
    pong = find_game("pong")
    envs = VectorEnv(make_vector(pong, 32), resolve(pong.id).grid(), seed=0)
    rng = np.random.default_rng(0)
    for steps in count(step=32):
        yield time.perf_counter(), steps
        envs.step(envs.random_actions(rng))


def stable_baselines() -> Iterator[tuple[float, int]]:
    """With the Atari settings of its RL Zoo."""
    torch.set_num_threads(1)
    games = VecFrameStack(make_atari_env("PongNoFrameskip-v4", n_envs=8, seed=0), 4)
    agent = PPO("CnnPolicy", games, 2.5e-4, n_steps=128, batch_size=256, n_epochs=4, clip_range=0.1)
    while True:
        agent.learn(1024, reset_num_timesteps=False)
        yield time.perf_counter(), agent.num_timesteps


def show_speeds(names: list[str]) -> None:
    os.sched_setaffinity(0, CORES[:1])
    print("| | Steps/s | Memory, MB |\n|---|--:|--:|")
    print(f"| The emulator alone | {rate(emulator())} | |", flush=True)
    for name in names:
        print("| {} | {} | {:,.0f} |".format(name, *speed(RUNS[name])), flush=True)
    os.sched_setaffinity(0, CORES[:1])
    print(f"| Stable-Baselines3's PPO | {rate(stable_baselines())} | |")


def quick_learner() -> GameConfig:
    """Pong with more gradient steps on each rollout than the built-in config takes."""
    network = {"revision": 1, "keep": 12, "object_radius": 18, "reach": 24}
    ppo = {"environments": 64, "horizon": 64, "minibatches": 8, "epochs": 3}
    ppo |= {"learning_rate": 0.0015, "gae_lambda": 0.9, "reward_ends_round": True}
    return check_config(PONG.model_dump() | {"network": network, "ppo": ppo})


def show_race(names: list[str]) -> None:
    """The first run goes on until GOAL or RACE_STEPS. The others have as long at most."""
    print("| | Seconds | Steps | Return |\n|---|--:|--:|--:|")
    allowed = np.inf
    for name in names:
        with closing(updates(quick_learner(), RUNS[name])) as run:
            seconds, progress = next(
                (seconds, progress)
                for seconds, progress in run
                if seconds > allowed
                or progress.metrics.get("return", 0) >= GOAL
                or progress.done >= RACE_STEPS
            )
        allowed = seconds if name == names[0] else allowed
        score = progress.metrics.get("return")
        shown = "no game finished" if score is None else f"{score:+.1f}"
        print(f"| {name} | {seconds:,.0f} | {progress.done:,} | {shown} |", flush=True)


def show_seeds(names: list[str], seeds: list[int]) -> None:
    """The return in training at the end of a run of SHORT_STEPS."""
    print("| | Seed | Return |\n|---|--:|--:|")
    for name, seed in product(names, seeds):
        changes = RUNS[name] | {"seed": seed, "steps": SHORT_STEPS}
        with closing(updates(quick_learner(), changes)) as run:
            last = next(progress for _, progress in run if progress.done >= SHORT_STEPS)
        print(f"| {name} | {seed} | {last.metrics['return']:+.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--race", action="store_true")
    mode.add_argument("--seeds", nargs="+", type=int, metavar="SEED")
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    options = parser.parse_args()
    if options.seeds:
        show_seeds(options.only, options.seeds)
    else:
        (show_race if options.race else show_speeds)(options.only)


if __name__ == "__main__":
    main()
