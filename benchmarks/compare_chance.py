"""How often `compare` finds a difference between two runs of one noisy agent, and a real one.

    python benchmarks/compare_chance.py [PAIRS] [FIRST_SEED] [WORD]

Each pair has its own random agent, in a world that drifts and that the agent pushes. The changed
agent halves one amount, or takes the next action, wherever the first feature is above 1.
"""

import sys
import time

import numpy as np

from policylens.v1.summary_pb2 import PredicateSpec
from policylens_server.analysis.compare.compare import compare
from policylens_server.traces import ranges
from policylens_server.traces.trace import Action, Ending, Feature, Trace

FEATURES = 6
CASES = {  # outputs, whether they are amounts, episodes, and steps in each
    "1 amount": (1, True, 60, 50),
    "3 amounts": (3, True, 60, 50),
    "12 amounts": (12, True, 60, 50),
    "3 amounts, 5 episodes": (3, True, 5, 400),
    "2 actions": (2, False, 60, 50),
    "6 actions": (6, False, 60, 50),
    "27 actions": (27, False, 60, 50),
    "6 actions, 5 episodes": (6, False, 5, 100),
}


def record(case, agent_seed, seed, changed=False):
    outputs, amounts, episodes, length = case
    agent, rng = np.random.default_rng(agent_seed), np.random.default_rng([agent_seed, seed])
    weights, push = agent.normal(0, 0.6, (FEATURES, outputs)), agent.normal(0, 0.05, FEATURES)
    state, states, actions = rng.normal(size=(episodes, FEATURES)), [], []
    for _ in range(length):
        scores, flawed = state @ weights, changed & (state[:, 0] > 1)
        if amounts:
            action = np.tanh(scores + 1)
            action[flawed, 0] /= 2
            action += rng.normal(0, 0.2, action.shape)
        else:
            action = (2 * scores + rng.gumbel(size=scores.shape)).argmax(1, keepdims=True)
            action = (action + flawed[:, None]) % outputs
        states.append(state)
        actions.append(action)
        state = 0.9 * state + np.tanh(action[:, :1]) * push + rng.normal(0, 0.44, state.shape)
        state[:, -1] = states[0][:, -1]  # one feature stays the same for a whole episode
    states, actions = (np.vstack(np.stack(steps, 1)) for steps in (states, actions))
    endings = np.tile(np.arange(length) == length - 1, episodes) * np.int8(Ending.TRUNCATED)
    features = tuple(Feature(f"x{index}") for index in range(FEATURES))
    table = tuple(Action(number, str(number)) for number in range(outputs))
    trace = Trace(features, states, table, actions[:, 0].astype(np.intp), endings)
    if not amounts:
        return trace
    names = [f"a{index}" for index in range(outputs)]
    return ranges.with_amounts(trace, ranges.choose_ranges(names, actions, 3), actions)


def differs(first, second):
    comparison = compare(first, second, PredicateSpec())
    return comparison.difference > 0 or comparison.regions[0].verdict <= 2


def main(pairs, first_seed, word):
    print("| Agent | False alarms | Changes found | CPU seconds |\n|---|--:|--:|--:|")
    for name, case in CASES.items():
        if word not in name:
            continue
        seeds, start = range(first_seed, first_seed + pairs), time.process_time()
        alarms = sum(differs(record(case, seed, 0), record(case, seed, 1)) for seed in seeds)
        seconds, few = (time.process_time() - start) / pairs, seeds[: pairs // 2]
        found = sum(differs(record(case, seed, 0), record(case, seed, 1, True)) for seed in few)
        print(
            f"| {name} | {alarms} of {pairs} | {found} of {len(few)} | {seconds:.1f} |", flush=True
        )


if __name__ == "__main__":
    pairs, first_seed, word = [*sys.argv[1:], *["20", "100", ""][len(sys.argv) - 1 :]]
    main(int(pairs), int(first_seed), word)
