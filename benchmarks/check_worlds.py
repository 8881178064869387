"""The worlds of benchmarks/check.py. Each has a policy, a heavier body and other starts."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime

from policylens_cli.play import SAMPLES


@dataclass(frozen=True)
class World:
    name: str
    features: list[str]
    make: Callable[[], gym.Env]
    policy: Callable[[np.ndarray, np.random.Generator], np.ndarray | int]
    change: Callable[[gym.Env, float], None]  # makes the body heavier by a factor, or the like
    start: Callable[[gym.Env, np.random.Generator], np.ndarray]  # from another state than usual
    longest: int = 200  # steps in an episode


def session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    network = cache(lambda: onnxruntime.InferenceSession(path, options))
    return lambda state: network().run(
        None, {network().get_inputs()[0].name: np.float32(state)[None]}
    )[0][0]


def bare(name, **options):
    return lambda: gym.make(name, **options).unwrapped


def seeded(env, rng, **options):
    return env.reset(seed=int(rng.integers(2**31)), options=options or None)[0]


def times(*names):
    def change(env, factor):
        for name in names:
            setattr(env, name, getattr(env, name) * factor)

    return change


def swing_up(state, rng):
    angle, speed = np.arctan2(state[1], state[0]), state[2]
    if state[0] > 0.85:
        return np.clip([-10 * angle - 2 * speed], -2, 2)
    return np.clip([-speed * (speed**2 / 30 + state[0] - 1) * 3], -2, 2)


def balance(state, rng):
    return int(state @ [0.3, 0.6, 10, 1.5] + rng.normal(0, 0.3) > 0)


def heavier_pole(env, factor):
    env.masspole, env.masscart = env.masspole * factor**3, env.masscart * factor
    env.total_mass, env.polemass_length = env.masspole + env.masscart, env.masspole * env.length


class Drone(gym.Env):
    """A quadrotor in a plane, in gusts."""

    action_space = gym.spaces.Box(-6, 6, (2,))
    mass, spread = 1.0, 1.0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.normal(0, [1, 1, 0.1, 0.3, 0.3, 0.2]) + np.eye(6)[1] * 3
        self.state += (options or {}).get("shift", 0)
        return self.state.copy(), {}

    def step(self, action):
        thrust, torque = 9.81 + action[0], action[1]
        tilt, speeds = self.state[2], self.state[3:]
        forces = np.array([-thrust * np.sin(tilt), thrust * np.cos(tilt), 4 * torque])
        forces += self.np_random.normal(0, 0.5, 3) - 0.3 * speeds
        speeds += 0.04 * (forces / self.mass - [0, 9.81, 0])
        self.state[:3] += 0.04 * speeds
        return self.state.copy(), 0, abs(tilt) > 1.3 or np.abs(self.state).max() > 12, False, {}


def hover(state, rng):
    """Linear and without noise, so its actions cannot be told apart from its states."""
    x, z, tilt, x_speed, z_speed, spin = state
    return np.array([-3 * (z - 3) - 2.5 * z_speed, 0.8 * x + 1.1 * x_speed - 7 * tilt - 1.8 * spin])


def sampling(logits):
    return lambda state, rng: int(np.argmax(logits(state) + rng.gumbel(size=4)))


def pushed_lander(env, rng):
    seeded(env, rng)
    env.lander.linearVelocity += rng.normal(0, 2, 2).tolist()
    return env.step(0)[0]


def heavier_lander(env, factor):
    reset = env.reset

    def heavier(**options):
        state = reset(**options)
        env.lander.fixtures[0].density *= factor
        env.lander.ResetMassData()
        return state

    env.reset = heavier


def heavier_or_slippery(env, factor):
    """For MuJoCo. The third decimal of the factor picks which."""
    if int(1000 * factor) % 2 and env.model.nbody > 7:
        env.model.geom_friction[:, 0] /= factor**2
    else:
        env.model.body_mass[:] *= factor
        env.model.body_inertia[:] *= factor


def moving_start(env, rng):
    seeded(env, rng)
    env.data.qvel[: env.action_space.shape[0]] += rng.normal(0, 0.7, env.action_space.shape)
    return env.step(np.zeros(env.action_space.shape))[0]


def reach(state, rng):
    first, second = np.arctan2(state[2:4], state[:2])
    elbow = 0.11 * np.array([-np.sin(first + second), np.cos(first + second)])
    jacobian = np.array([0.1 * np.array([-np.sin(first), np.cos(first)]) + elbow, elbow])
    return np.clip(-12 * jacobian @ state[8:] - 0.02 * state[6:8] + rng.normal(0, 0.02, 2), -1, 1)


def flail(state, rng, weights=np.random.default_rng(0).normal(0, 0.15, (6, 17))):  # noqa: B008
    """A random network with noise, as early in training."""
    return np.clip(np.tanh(weights @ state) * 0.6 + rng.normal(0, 0.3, 6), -1, 1)


def pump(state, rng):
    return int(rng.integers(3)) if rng.random() < 0.1 else 2 * int(state[5] > 0)


def rock(state, rng):
    return np.clip([np.tanh(80 * state[1]) * 0.8 + rng.normal(0, 0.2)], -1, 1)


def numbered(count):
    return [f"obs_{index}" for index in range(count)]


def worlds(folder: Path | None) -> list[World]:
    """`folder` holds go1.py and battery.py."""
    lander = ["x", "y", "x_velocity", "y_velocity", "angle", "angular_velocity"]
    found = [
        World(
            "pendulum",
            ["cos", "sin", "speed"],
            bare("Pendulum-v1"),
            swing_up,
            times("m", "g"),
            lambda env, rng: seeded(env, rng, x_init=1.0, y_init=5.0),
            longest=100,
        ),
        World(
            "cartpole",
            ["position", "velocity", "angle", "angular_velocity"],
            bare("CartPole-v1"),
            balance,
            heavier_pole,
            lambda env, rng: seeded(env, rng, low=-0.15, high=0.15),
        ),
        World(
            "drone",
            ["x", "z", "tilt", "x_speed", "z_speed", "spin"],
            Drone,
            hover,
            times("mass"),
            lambda env, rng: seeded(env, rng, shift=np.array([2.5, 2, 0, 0, 0, 0])),
            longest=100,
        ),
        World(
            "lander",
            [*lander, "left_leg", "right_leg"],
            bare("LunarLander-v3"),
            sampling(session(SAMPLES / "lunarlander-ppo.onnx")),
            heavier_lander,
            pushed_lander,
            longest=400,
        ),
        World(
            "acrobot",
            ["cos_1", "sin_1", "cos_2", "sin_2", "speed_1", "speed_2"],
            bare("Acrobot-v1"),
            pump,
            times("LINK_MASS_2"),
            lambda env, rng: seeded(env, rng, low=-0.8, high=0.8),
        ),
        World(
            "mountain car",
            ["position", "velocity"],
            bare("MountainCarContinuous-v0"),
            rock,
            lambda env, factor: times("power")(env, 1 / factor),
            lambda env, rng: seeded(env, rng, low=-1.1, high=0.2),
        ),
        World(
            "reacher",
            numbered(10),
            bare("Reacher-v5"),
            reach,
            heavier_or_slippery,
            moving_start,
            50,
        ),
        World(
            "cheetah",
            numbered(17),
            bare("HalfCheetah-v5"),
            flail,
            heavier_or_slippery,
            moving_start,
        ),
    ]
    if not folder:
        return found
    sys.path.append(str(folder))
    go1, battery = map(importlib.import_module, ("go1", "battery"))
    walk = session(go1.POLICY)

    def full_battery(env, rng):
        seeded(env, rng)
        env.soc, env.heat = rng.uniform(60, 90), env.heat + 5
        return env.observe()

    def hotter_cells(env, factor):
        step = env.step

        def hotter(action):
            env.heat += (factor - 1) * env.power**2 / 900
            return step(action)

        env.step = hotter

    return [
        *found,
        World(
            "battery",
            battery.FEATURES,
            battery.Battery,
            lambda state, rng: battery.rule(state),
            hotter_cells,
            full_battery,
        ),
        World(
            "go1",
            go1.FEATURES,
            go1.Go1,
            lambda state, rng: walk(state),
            heavier_or_slippery,
            moving_start,
        ),
    ]
