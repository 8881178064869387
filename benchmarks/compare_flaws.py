"""Whether `compare` finds a small planted difference, and finds none between runs of one agent.

python benchmarks/compare_flaws.py [TRIALS]
"""

import sys
import time

import gymnasium
import numpy as np

from policylens.v1.summary_pb2 import PredicateSpec
from policylens_server.analysis.compare.compare import compare
from policylens_server.analysis.expressions import parse
from policylens_server.traces.trace import Action, Feature, Trace


def taxi():
    env = gymnasium.make(next(name for name in gymnasium.registry if name.startswith("Taxi")))
    moves = np.array([[env.unwrapped.P[s][a][0][1:] for a in range(6)] for s in range(500)], int)
    values = np.zeros(500)
    for _ in range(60):
        q = moves[..., 1] + 0.95 * values[moves[..., 0]] * (1 - moves[..., 2])
        values = q.max(axis=1)
    states = np.array([list(env.unwrapped.decode(s)) for s in range(500)])
    best = {tuple(state): action for state, action in zip(states, q.argmax(axis=1), strict=True)}
    names = ["row", "col", "passenger", "destination"]
    return env, names, states.__getitem__, lambda s: best[tuple(s)]


def cartpole():
    names = ["position", "velocity", "angle", "spin"]
    env = gymnasium.make("CartPole-v1")
    return env, names, np.array, lambda s: int(s @ [0.05, 0.2, 2, 1] > 0)


def mountain_car():
    env = gymnasium.make("MountainCar-v0")
    return env, ["position", "velocity"], np.array, lambda s: 2 * int(s[1] > 0)


CASES = {  # the environment, episodes, share of random actions, the flaw and its wrong action
    "Taxi, one rule": (taxi, 2000, 0, "row == 0 and col == 3 and passenger == 3", lambda a: 1),
    "Taxi, noisy": (taxi, 2000, 0.1, "row == 0 and col == 3 and passenger == 3", lambda a: 1),
    "CartPole, a band": (cartpole, 40, 0, "0.100 < position < 0.104", lambda a: 1 - a),
    "MountainCar, a box": (
        *(mountain_car, 100, 0.05),
        *("-0.9 < position < -0.85 and velocity > 0.015", lambda a: 1),
    ),
}


def record(make, episodes, noise, seed, flaw=None, wrong=None):
    env, names, decode, policy = make()
    features, rng, rows = tuple(map(Feature, names)), np.random.default_rng(seed), []
    flawed = parse(flaw, features) if flaw else lambda states: [False]
    env.reset(seed=seed)
    for _ in range(episodes):
        observation, ending = env.reset()[0], 0
        while not ending:
            state = decode(observation)
            action = wrong(policy(state)) if flawed(state[None])[0] else policy(state)
            action = rng.integers(env.action_space.n) if rng.random() < noise else action
            observation, reward, terminated, truncated, _ = env.step(int(action))
            ending = 1 if terminated else 2 * truncated
            rows.append([*state, action, ending, reward])
    table = np.array(rows, float)
    actions = tuple(Action(n, str(n)) for n in range(env.action_space.n))
    taken, endings = table[:, -3].astype(int), table[:, -2].astype(np.int8)
    return Trace(features, table[:, :-3], actions, taken, endings, table[:, -1])


def differing(comparison, trace):
    """The steps of `trace` that are in a region where the agents are said to differ."""
    inside = np.zeros(len(trace.actions), bool)
    for region in comparison.regions:
        if region.verdict == region.VERDICT_DIFFERENT:
            inside |= parse(region.rule, trace.features)(trace.states)
    return inside


def main(trials):
    print("| Case | Flawed steps | Found | Precision | False alarms | CPU s |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (make, episodes, noise, flaw, wrong) in CASES.items():
        results = []
        for seed in range(0, 3 * trials, 3):
            sound, again = (record(make, episodes, noise, seed + n) for n in (0, 1))
            flawed = record(make, episodes, noise, seed + 2, flaw, wrong)
            start = time.process_time()
            comparison = compare(flawed, sound, PredicateSpec())
            seconds = time.process_time() - start
            truth = parse(flaw, sound.features)(sound.states)
            said = differing(comparison, sound)
            alarm = differing(compare(again, sound, PredicateSpec()), sound).any()
            hits = (truth & said).sum()
            results.append(
                [truth.mean(), hits / truth.sum(), hits / max(said.sum(), 1), alarm, seconds]
            )
        share, found, precision, alarms, seconds = np.mean(results, axis=0)
        print(
            f"| {name} | {share:.2%} | {found:.0%} | {precision:.0%} "
            f"| {alarms * trials:.0f} of {trials} | {seconds:.1f} |"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5)
