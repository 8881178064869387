"""Steps/s of training on Pong, beside the bare emulator's and Stable-Baselines3's.

    python benchmarks/training.py [--seconds 15]

Everything is held to one core, but for the run with two processes. Ours go through the training
service, from the bundled agent where the architecture allows, and are timed once under way.
Stable-Baselines3 needs `pip install opencv-python-headless`.
"""

import argparse
import os
import tempfile
import time

import numpy as np
import psutil
import torch
from ale_py import AtariEnv  # noqa: F401 (registers the games)
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecFrameStack

import policylens
from policylens_server.games.library import built_in, check_config, config_text
from policylens_server.platform.settings import Settings
from policylens_server.sct.arcade import Arcade
from policylens_server.serve import private_server

CORES = sorted(os.sched_getaffinity(0))
BRIEF = {"guidance": {"frames": 8, "warm_up": 5}}
RUNS = {
    "`sparse`": {},
    "`sparse`, two processes on two cores": {"processes": 2},
    "`unguided`": {"network": {"architecture": "unguided"}, **BRIEF},
    "`cnn`": {"network": {"architecture": "cnn"}, "ppo": {"environments": 8, "minibatches": 2}},
    "`paper`": {
        "network": {"architecture": "paper"},
        "ppo": {"environments": 2, "horizon": 8, "minibatches": 1},
        **BRIEF,
    },
}


def emulator(seconds: float) -> float:
    arcade, rng = Arcade(built_in("pong").environment, 32, seed=0), np.random.default_rng(0)
    began, steps = time.perf_counter(), 0
    while time.perf_counter() < began + seconds:
        steps += len(arcade.step(rng.integers(6, size=32)).rewards)
    return steps / (time.perf_counter() - began)


def ours(changes: dict, seconds: float) -> tuple[float, float]:
    """Steps/s, and the most memory that a trainer held, in MB."""
    settings = built_in("pong").model_dump()
    for name, change in changes.items():
        settings[name] = settings[name] | change if isinstance(change, dict) else change
    config = check_config(settings)
    os.sched_setaffinity(0, CORES[: config.processes])
    base = "pong" if config.network.architecture == "sparse" else ""
    with (
        tempfile.TemporaryDirectory() as store,
        private_server(Settings(store=store), ["training"]) as address,
        policylens.Client(address) as client,
    ):
        first, memory = None, 0
        for job in client.watch_job(client.train(config=config_text(config), base_model=base).name):
            if job.progress.metrics:
                now = time.perf_counter(), job.progress.done
                first = first or now
                memory = max(memory, *(p.memory_info().rss for p in psutil.Process().children()))
                if now[0] > first[0] + seconds:
                    return (now[1] - first[1]) / (now[0] - first[0]), memory / 1e6
    raise SystemExit(job.error.message)


def stable_baselines() -> float:
    """With the Atari settings of its RL Zoo."""
    torch.set_num_threads(1)
    games = VecFrameStack(make_atari_env("PongNoFrameskip-v4", n_envs=8, seed=0), 4)
    agent = PPO("CnnPolicy", games, 2.5e-4, n_steps=128, batch_size=256, n_epochs=4, clip_range=0.1)
    agent.learn(1024)
    began = time.perf_counter()
    agent.learn(2048, reset_num_timesteps=False)
    return 2048 / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15)
    seconds = parser.parse_args().seconds
    os.sched_setaffinity(0, CORES[:1])
    print("| | Steps/s | Memory, MB |\n|---|--:|--:|")
    print(f"| The emulator alone | {emulator(seconds / 2):,.0f} | |", flush=True)
    for name, changes in RUNS.items():
        print("| {} | {:,.1f} | {:,.0f} |".format(name, *ours(changes, seconds)), flush=True)
    print(f"| Stable-Baselines3's PPO | {stable_baselines():,.0f} | |")


if __name__ == "__main__":
    main()
