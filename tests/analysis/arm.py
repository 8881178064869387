"""A robot arm of four unlike joints, whose wiring a test can spoil."""

import numpy as np

from policylens_server.traces import ranges
from policylens_server.traces.trace import Ending, Feature, Trace

JOINTS = ("base", "elbow", "wrist", "grip")
NAMES = [*(f"{term}_{joint}" for term in ("angle", "speed") for joint in JOINTS), "volts"]
PARTS = [f"motor_{joint}" for joint in JOINTS]
STRENGTH, DRAG = np.array([3.0, 5, 8, 12]), np.array([0.5, 1, 2, 3])
GAINS = np.vstack([-1.5 * np.eye(4) + 0.3 * np.eye(4, k=1), -0.4 * np.eye(4), np.zeros(4)])
LENGTH = 40


def steer(seen):
    """It ignores the volts, and has no noise."""
    return np.tanh(seen @ GAINS)


def same(values, earlier):
    return values


def record(episodes, seed, sense=same, act=same, policy=steer, mass=1, start=0, repeats=1):
    """`sense` and `act` get [episodes, columns], and the true values of all steps so far."""
    rng = np.random.default_rng(seed)
    angles, speeds = rng.normal(start, 0.7, (episodes, 4)), rng.normal(0, 0.5, (episodes, 4))
    states, seen, actions = [], [], []
    for _ in range(LENGTH):
        states.append(np.c_[angles, speeds, rng.normal(24, 0.3, episodes)])
        seen.append(sense(states[-1].copy(), states))
        actions.append(policy(seen[-1]))
        torques = act(actions[-1].copy(), actions)
        for _ in range(repeats):
            forces = (
                STRENGTH * torques - DRAG * speeds + np.roll(np.sin(angles), 1, 1) * [0, 1, 2, 3]
            )
            speeds = speeds + 0.05 * (forces / mass + rng.normal(0, 0.3, speeds.shape))
            angles = angles + 0.05 * speeds
    seen, actions = (np.stack(part, 1).reshape(episodes * LENGTH, -1) for part in (seen, actions))
    endings = np.int8(np.arange(len(seen)) % LENGTH == LENGTH - 1) * np.int8(Ending.TRUNCATED)
    trace = Trace(tuple(map(Feature, NAMES)), seen, (), np.zeros(len(seen), int), endings)
    return ranges.with_amounts(trace, ranges.choose_ranges(PARTS, actions, 3), actions)


def running(line):
    """A `sense` or an `act` that runs a line on `obs` or `action`, as a finding's repair is."""

    def run(values, earlier):
        columns = values.T
        past = lambda steps: earlier[max(0, len(earlier) - 1 - steps)].T  # noqa: E731
        exec(line, {"obs": columns, "action": columns, "past": past, "np": np})
        return values

    return run


def write(path, trace, names=NAMES, columns=slice(None)):
    episodes = np.arange(len(trace.states)) // LENGTH
    parts = [f"action.{part}" for part in PARTS]
    header = ",".join(["episode", *np.array(names)[columns], *parts])
    table = np.c_[episodes, trace.states[:, columns], trace.continuous_actions]
    np.savetxt(path, table, "%.6g", ",", header=header, comments="")
    return path
