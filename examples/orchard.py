"""An environment of one's own: catch apples and dodge stones, before a scrolling hedge."""

import gymnasium
import numpy as np

HEIGHT, WIDTH = 72, 96
BASKET, APPLE, STONE = (240, 200, 60), (220, 40, 40), (170, 170, 180)
LEAVES = np.array([(20, 70, 30), (30, 90, 40), (40, 80, 60)], np.uint8)
HEDGE = LEAVES[np.random.default_rng(0).integers(3, size=(18, 24))].repeat(4, 0).repeat(4, 1)


class Orchard(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012
    action_space = gymnasium.spaces.Discrete(3)
    observation_space = gymnasium.spaces.Box(-HEIGHT, WIDTH, (5,))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def get_action_meanings(self):
        return ["STAY", "LEFT", "RIGHT"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.basket = 0, WIDTH // 2
        self.apple, self.stone = self._dropped(0), self._dropped(30)
        return self._state(), {}

    def step(self, action):
        self.time += 1
        self.basket = np.clip(self.basket + (0, -6, 6)[action], 8, WIDTH - 8)
        reward = 0.0
        for thing, worth in ((self.apple, 1), (self.stone, -1)):
            thing[1] += 4
            if thing[1] > HEIGHT - 12:
                reward += worth * (abs(thing[0] - self.basket) <= 10)
                thing[:] = self._dropped(0)
        return self._state(), reward, False, False, {}

    def render(self):
        frame = np.roll(HEDGE, -self.time, axis=1)
        frame[-6:-2, self.basket - 8 : self.basket + 8] = BASKET
        for (x, y), colour in ((self.apple, APPLE), (self.stone, STONE)):
            frame[y : y + 5, x - 2 : x + 3] = colour
        return frame

    def _dropped(self, y):
        return [self.np_random.integers(4, WIDTH - 4), y]

    def _state(self):
        return np.array([self.basket, *self.apple, *self.stone], np.float32)


gymnasium.register("Orchard-v0", Orchard, max_episode_steps=160)
