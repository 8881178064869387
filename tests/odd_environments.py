"""Environments that cannot be trained on, each for a reason of its own."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class Odd(gymnasium.Env):
    def __init__(self, shape=(32, 32, 3), actions=2, broken=False):
        self.observation_space, self.action_space = Box(0, 255, shape, np.uint8), Discrete(actions)
        self.frame, self.broken = np.zeros(shape, np.uint8), broken

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.frame.copy(), {}

    def step(self, action):
        if self.broken:
            raise KeyError("lever")
        return self.frame.copy(), 0.0, False, False, {}


def uninstalled():
    raise gymnasium.error.DependencyNotInstalled("run `pip install gears`")


gymnasium.register("Blank-v0", Odd)
gymnasium.register("Blind-v0", Odd, kwargs={"shape": (4,)})
gymnasium.register("Wide-v0", Odd, kwargs={"shape": (32, 600, 3)})
gymnasium.register("Uninstalled-v0", uninstalled)
