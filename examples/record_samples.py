"""Train the sample agents with Stable-Baselines3, and record a short trace of each.

    python examples/record_samples.py OUT_DIR [NAME...]     # such as mountaincar-ppo; default: all

Each agent's mean return over its test episodes goes to stdout. LunarLander needs
`pip install 'gymnasium[box2d]'`.
"""

import argparse
import csv
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.wrappers import TransformObservation, TransformReward
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv

from policylens.export import export_policy
from policylens.recorder import Recorder
from policylens.v1.models_pb2 import ImportSettings

SEED = 0
PPO_DEFAULTS = {
    "n_steps": 64,
    "batch_size": 512,
    "n_epochs": 6,
    "ent_coef": 0.01,
    "learning_rate": LinearSchedule(3e-3, 1e-4, 1),
}
DQN_DEFAULTS = {
    "batch_size": 256,
    "buffer_size": 200_000,
    "learning_starts": 2_000,
    "train_freq": 1,
    "gradient_steps": 2,
    "target_update_interval": 1_600,
    "exploration_fraction": 0.3,
    "exploration_final_eps": 0.05,
    "learning_rate": LinearSchedule(2e-3, 2e-5, 1),
}
COPIES = 32


@dataclass(frozen=True)
class Task:
    env_id: str
    features: dict[str, int]  # each with the decimals that the sample keeps
    ppo: dict[str, Any]  # "steps", and what differs from the defaults
    dqn: dict[str, Any]
    describe: Callable[[Any], Any] = np.asarray  # an observation as the features
    encode: Callable[[Any], Any] = np.asarray  # and as the network's input
    reward_scale: float = 0.1  # in training only, to keep values near 1
    random_start: Callable[[Any], Any] | None = None  # in half of the training episodes
    options: dict[str, Any] = field(default_factory=dict)
    sample_steps: int = 2_000
    test_episodes: int = 100


def anywhere_above_the_cliff(env):
    env.s = int(env.np_random.integers(37))
    return env.s


def anywhere_in_the_valley(env):
    env.state = env.np_random.uniform([-1.2, -0.07], [0.5, 0.07])
    return env.state.astype(np.float32)


TASKS = {
    "blackjack": Task(
        "Blackjack-v1",
        {"player_sum": 0, "dealer_card": 0, "usable_ace": 0},
        ppo={"steps": 400_000, "gamma": 1.0, "n_steps": 256, "batch_size": 1_024},
        dqn={"steps": 300_000, "gamma": 1.0, "exploration_final_eps": 0.3},
        encode=lambda hand: (np.array(hand) - [15, 6, 0.5]) / [3, 3, 0.5],
        reward_scale=1,
        test_episodes=10_000,
    ),
    "cliffwalking": Task(
        "CliffWalking-v1",
        {"row": 0, "column": 0},
        ppo={"steps": 150_000},
        dqn={"steps": 80_000},
        describe=lambda cell: divmod(cell, 12),
        encode=lambda cell: np.arange(48) == cell,
        random_start=anywhere_above_the_cliff,
        options={"max_episode_steps": 100},
        test_episodes=200,
    ),
    "cartpole": Task(
        "CartPole-v1",
        {"position": 4, "velocity": 4, "angle": 5, "angular_velocity": 4},
        ppo={"steps": 150_000, "gamma": 0.98, "ent_coef": 0},
        dqn={"steps": 150_000, "n_steps": 5},
        encode=lambda state: state / [1, 1, 0.1, 1],
        options={"max_episode_steps": 200},  # so that a short sample holds ten episodes
    ),
    "mountaincar": Task(
        "MountainCar-v0",
        {"position": 4, "velocity": 5},
        ppo={"steps": 1_500_000, "ent_coef": 0.003},
        dqn={"steps": 300_000, "n_steps": 4},
        encode=lambda state: (state - [-0.4, 0]) / [0.4, 0.025],
        random_start=anywhere_in_the_valley,
    ),
    "lunarlander": Task(
        "LunarLander-v3",
        dict.fromkeys(["x", "y", "x_velocity", "y_velocity", "angle", "angular_velocity"], 3)
        | {"left_leg": 0, "right_leg": 0},
        ppo={"steps": 800_000, "gamma": 0.995, "n_steps": 128},
        dqn={
            "steps": 400_000,
            "n_steps": 4,
            "gamma": 0.995,
            "policy_kwargs": {"net_arch": [96, 96]},
        },
        encode=lambda state: state * [3, 1.5, 2, 2, 4, 4, 1, 1],
        reward_scale=0.03,
        sample_steps=1_500,  # it has more columns
    ),
}


class RandomStarts(gym.Wrapper):
    """Without these, a new agent hardly ever reaches the goal."""

    def __init__(self, env, place):
        super().__init__(env)
        self.place = place

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return self.place(self.unwrapped) if self.np_random.random() < 0.5 else observation, info


def train(task, algorithm):
    def make():
        env = gym.make(task.env_id, disable_env_checker=True, **task.options)
        space = gym.spaces.Box(-np.inf, np.inf, task.encode(env.reset()[0]).shape)
        env = RandomStarts(env, task.random_start) if task.random_start else env
        env = TransformObservation(env, task.encode, space)
        return TransformReward(env, lambda reward: reward * task.reward_scale)

    kind, settings = (
        (PPO, PPO_DEFAULTS | task.ppo) if algorithm == "ppo" else (DQN, DQN_DEFAULTS | task.dqn)
    )
    steps = settings.pop("steps")
    envs = DummyVecEnv([make] * COPIES)
    return kind("MlpPolicy", envs, seed=SEED, device="cpu", **settings).learn(steps)


@torch.no_grad()
def decide(task, model, observation):
    """PPO samples its action and DQN takes the best. Values are in the environment's own units."""
    inputs = torch.tensor(task.encode(observation), dtype=torch.float32)[None]
    if isinstance(model, DQN):
        q_values = model.q_net(inputs) / task.reward_scale
        return int(q_values.argmax()), {"value": q_values.max(), "q_values": q_values}
    choice = model.policy.get_distribution(inputs).distribution
    value = model.policy.predict_values(inputs) / task.reward_scale
    return int(choice.sample()), {"value": value, "probabilities": choice.probs}


def record(task, model, path):
    """Play the test episodes, and give their returns."""
    returns = np.zeros(task.test_episodes)
    env = gym.make(task.env_id, **task.options)
    with Recorder(env, path, features=task.describe, feature_names=list(task.features)) as env:
        for episode in range(task.test_episodes):
            observation, _ = env.reset(seed=10_000 + episode)
            terminated = truncated = False
            while not (terminated or truncated):
                action, assessment = decide(task, model, observation)
                observation, reward, terminated, truncated, _ = env.step(action, **assessment)
                returns[episode] += reward
    return returns


def shorten(task, recording, sample):
    """Keep the first whole episodes, with few digits, so that the file is small enough to ship."""
    with recording.open(newline="") as source, sample.open("w", newline="") as target:
        rows = csv.reader(source)
        names = [name.removeprefix("obs.") for name in next(rows)]
        decimals = [task.features.get(name, 2 if name == "reward" else 3) for name in names]
        writer = csv.writer(target, lineterminator="\n")
        writer.writerow(names)
        for count, row in enumerate(rows):
            if count >= task.sample_steps and row[names.index("step")] == "0":
                break
            cells = zip(row, decimals, strict=True)
            writer.writerow(f"{round(float(cell), places) + 0.0:g}" for cell, places in cells)


def export(task, model, path):
    """As an ONNX file that takes the sample's own features, which `encode` only scales."""
    scale = torch.tensor(task.encode(np.ones(len(task.features))), dtype=torch.float32)
    networks = model.policy.mlp_extractor
    for network in (networks.policy_net, networks.value_net):
        network[0].weight.data *= scale
    for parameter in model.policy.value_net.parameters():
        parameter.data /= task.reward_scale
    path.write_bytes(export_policy(model, ImportSettings(), False, None, None))


def main():
    everyone = [f"{task}-{algorithm}" for task in TASKS for algorithm in ("ppo", "dqn")]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", default=everyone)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(everyone):
        parser.error(f"no such agent: {', '.join(unknown)}; choose from {', '.join(everyone)}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    for name in arguments.names:
        task, algorithm = TASKS[name.split("-")[0]], name.split("-")[1]
        start = time.process_time()
        model = train(task, algorithm)
        with tempfile.TemporaryDirectory() as folder:
            recording = Path(folder, "all.csv")
            returns = record(task, model, recording)
            shorten(task, recording, arguments.out / f"{name}.csv")
        if name == "lunarlander-ppo":  # the demo imports it
            export(task, model, arguments.out / f"{name}.onnx")
        print(
            f"{name}: mean return {returns.mean():.3f} (standard deviation {returns.std():.2f}), "
            f"{time.process_time() - start:.0f} s of CPU",
            flush=True,
        )


if __name__ == "__main__":
    main()
