"""A pixel game that training must learn in seconds, and runs of it and of Atari."""

from functools import partial

import gymnasium
import numpy as np

from policylens_server.configs.library import check_config
from policylens_server.envs.atari import make_vector, resolve
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.sct.learning.run import Run

RED, GREEN = (220, 40, 40), (40, 220, 40)
Q_LEARNING = {
    "environments": 16,
    "horizon": 16,
    "batches": 8,
    "batch_size": 32,
    "learning_starts": 0,
    "n_steps": 2,
    "target_period": 4,
    "discount": 0.5,
    "learning_rate": 0.01,
}


class Chase(gymnasium.Env):
    """A red player, and a green target beside it. A step towards the target earns 1.

    The game never ends by itself, so only a time limit restarts it.
    """

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, height, width):
        self.observation_space = gymnasium.spaces.Box(0, 255, (height, width, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._deal(), {}

    def step(self, action):
        reward = float(action == self.target_is_right)
        return self._deal(), reward, False, False, {}

    def _deal(self):
        frame = np.zeros(self.observation_space.shape, np.uint8)
        self.target_is_right = self.np_random.integers(2)
        x, y = self.np_random.integers(10, frame.shape[1] - 14), frame.shape[0] - 4
        target = x + (10 if self.target_is_right else -10)
        frame[y : y + 4, x : x + 4], frame[y : y + 4, target : target + 4] = RED, GREEN
        return frame


def toy_run(height=20, width=36, time_limit=10, rank=0, **changes):
    """A section in `changes` is merged into the one that it names."""
    settings = {
        "environment": {"id": "Chase"},
        "concepts": [
            {"name": "Player", "rules": [{"colours": [RED]}]},
            {"name": "Target", "rules": [{"colours": [GREEN]}]},
        ],
        "anchor": "Player",
        "steps": 4096,
        "network": {
            "revision": 2,
            "patch_size": 8,
            "keep": 8,
            "encoder_width": 16,
            "policy_width": 16,
        },
        "guidance": {"frames": 16, "warm_up": 100, "batches": 1, "guider_width": 8},
        "ppo": {
            "environments": 16,
            "horizon": 16,
            "minibatches": 4,
            "discount": 0.5,
            "learning_rate": 0.01,
        },
    }
    if changes.get("learner") == "q_learning":
        del settings["ppo"]
        settings["network"] |= {"objects": 3, "object_radius": 6}
        settings["q_learning"] = Q_LEARNING
    for name, change in changes.items():
        settings[name] = settings[name] | change if isinstance(change, dict) else change

    def make(count):
        games = [lambda: gymnasium.wrappers.TimeLimit(Chase(height, width), time_limit)] * count
        return gymnasium.vector.SyncVectorEnv(games, autoreset_mode="SameStep")

    spec = EnvironmentSpec(height, width, ("LEFT", "RIGHT"))
    return Run(check_config(settings), spec, make, rank=rank)


def atari_run(config):
    make = partial(make_vector, config.environment.message())
    return Run(config, resolve(config.environment.id), make)


def trained(run, updates=2):
    """`run`, warmed up and updated, with its last `metrics`."""
    list(run.warm_up())
    for _ in range(updates):
        run.metrics = run.update()
    return run
