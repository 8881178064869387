"""Miswires agents in closed loop, and asks `check` and two tests of drift what is wrong.

    python benchmarks/check.py [faults] [order] [speed] [--worlds DIR] [--evidently]

It needs `pip install 'gymnasium[box2d,mujoco]' evidently`. DIR holds go1.py, which is MuJoCo
Playground's Go1 with its policy, and battery.py. Times are CPU seconds, with one thread.
"""

import argparse
import hashlib
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from check_worlds import worlds
from scipy.stats import ks_2samp
from wiring_faults import Planted, draw, first_steps, part_names, possible, record, trace_of

from policylens.v1.check_pb2 import Check, Fault
from policylens_server.analysis.check.check import check
from policylens_server.traces import stored

SEED = 600  # the method and its constants were chosen on lower seeds, and in these worlds:
TUNED = ("pendulum", "cartpole", "drone", "lander", "battery", "go1", "mountain car", "cheetah")
GOOD_STEPS, STEPS, FEW_STEPS = 20_000, 2_000, 200


def recorded(cache, world, steps, seed, **options):
    if not cache:
        return record(world, steps, seed, **options)
    key = hashlib.sha256(repr((steps, seed, options)).encode()).hexdigest()[:12]
    if not (path := cache / f"{world.name}-{key}.npz").exists():
        path.write_bytes(stored.to_bytes(record(world, steps, seed, **options)))
    return stored.load(path)


def cases(good, seed, rounds):
    """Each round has every kind of fault once, four pairs, four sound logs and two other bodies."""
    rng, names = np.random.default_rng(seed), possible(good)
    for _ in range(rounds):
        for name in names:
            yield "one", {"faults": [draw(name, good, rng)]}
        for _ in range(4):
            first = second = None
            while not second or (first.on_action and second.on_action):
                first = draw(str(rng.choice(names)), good, rng)
                second = draw(
                    str(rng.choice(names)), good, rng, () if first.on_action else first.columns
                )
            yield "two", {"faults": [first, second]}
        yield from (("sound", {"elsewhere": elsewhere}) for elsewhere in (False, True, False, True))
        yield from (("heavier", {"heavier": rng.uniform(1.2, 1.8)}) for _ in range(2))


def names_of(planted, good):
    names = part_names(good) if planted.on_action else [f.name for f in good.features]
    return {names[column] for column in planted.columns}


def is_found(planted, findings, good):
    wanted = planted.kind, names_of(planted, good)
    return any((Fault.Kind.Name(fault.kind), {*fault.features}) == wanted for fault in findings)


def ours(trace, good, kind, faults):
    result = check(trace, good)
    first = result.findings[: 1 if kind == "one" else 3]
    right = all(is_found(planted, first, good) for planted in faults) if faults else not first
    return right, result


def by_ks(trace, good):
    """Each feature's distance, and whether any differs at 5%, with Bonferroni's correction."""
    tests = ks_2samp(trace.states, good.states, method="asymp")
    return tests.statistic, (tests.pvalue < 0.05 / len(good.features)).any()


def by_evidently(trace, good):
    """Each feature's drift score, and whether half of them drift, which is its default alarm."""
    import pandas as pd
    from evidently import Report
    from evidently.presets import DataDriftPreset

    names = [feature.name for feature in good.features]
    frames = [pd.DataFrame(one.states, columns=names) for one in (trace, good)]
    count, *columns = Report([DataDriftPreset()]).run(*frames).dict()["metrics"]
    scores = {column["config"]["column"]: column["value"] for column in columns}
    return np.array([scores[name] for name in names]), count["value"]["share"] >= 0.5


def drift_is_right(test, trace, good, faults):
    """They name no kind, and no action. So it is enough that a faulty feature ranks high."""
    scores, alarm = test(trace, good)
    top = {*np.argsort(-scores)[: 2 * len(faults) - 1]}
    return all(not p.on_action and top & {*p.columns} for p in faults) if faults else not alarm


def measure_faults(chosen, options):
    tally, tests = defaultdict(list), [by_ks, *[by_evidently] * options.evidently]
    for world in chosen:
        good = recorded(options.cache, world, GOOD_STEPS, options.seed)
        group = "tuned" if world.name in TUNED else "unseen"
        for number, (kind, setup) in enumerate(cases(good, options.seed, options.rounds)):
            trace = recorded(options.cache, world, STEPS, 1000 * options.seed + number, **setup)
            faults = setup.get("faults", [])
            right, result = ours(trace, good, kind, faults)
            rows = dict.fromkeys([world.name, f"all {group}", "all"], right)
            if not right:
                print(
                    f"miss: {world.name} {setup}: {[f.label for f in result.findings]}", flush=True
                )
            if kind == "one":
                tally[faults[0].name, kind].append(right)
            if kind == "heavier":
                rows["says the world differs"] = result.outcome == Check.OUTCOME_WORLD_DIFFERS
            if kind == "sound":
                rows["says the world differs"] = result.outcome == Check.OUTCOME_WORLD_DIFFERS
            if kind != "two":
                rows["200 steps"] = ours(first_steps(trace, FEW_STEPS), good, kind, faults)[0]
            if not any(planted.on_action for planted in faults):
                rows["all, sensors only"] = right
                rows |= {t.__name__: drift_is_right(t, trace, good, faults) for t in tests}
            for row, value in rows.items():
                tally[row, kind].append(bool(value))
    kinds = "one", "two", "sound", "heavier"
    print(f"{'':24}", *(f"{kind:>14}" for kind in kinds))
    for row in dict.fromkeys(row for row, _ in tally):
        cells = [tally.get((row, kind)) for kind in kinds]
        cells = [f"{sum(c)}/{len(c)} {np.mean(c):4.0%}" if c else "" for c in cells]
        print(f"{row:24}", *(f"{cell:>14}" for cell in cells))


def joint_order(order):
    """Go1's angles and speeds are read in `order`, and its actions are taken to be in it."""
    sensors = [start + joint for start in (9, 21) for joint in range(12)]
    sources = [start + joint for start in (9, 21) for joint in order]
    drivers = np.argsort(order).tolist()
    return [
        Planted("swap", tuple(sensors), sources=tuple(sources)),
        Planted("action swap", tuple(range(12)), sources=tuple(drivers)),
    ]


def measure_order(go1, options):
    good, grid = recorded(options.cache, go1, GOOD_STEPS, options.seed), np.arange(12).reshape(4, 3)
    rng, names = np.random.default_rng(options.seed), np.array(go1.features)
    for label, order in [
        ("by kind", grid.T.ravel()),
        ("by kind, left legs first", grid[[1, 0, 3, 2]].T.ravel()),
        ("left legs first", grid[[1, 0, 3, 2]].ravel()),
        *(("at random", rng.permutation(12)) for _ in range(2)),
    ]:
        faults = joint_order(order.tolist())
        trace = recorded(options.cache, go1, STEPS, options.seed + 1, faults=faults)
        pairs = zip(names[[*faults[0].columns]], names[[*faults[0].sources]], strict=True)
        pairs = [*pairs, *((f"action_{n}", f"action_{joint}") for n, joint in enumerate(order))]
        truth = {(logged, true) for logged, true in pairs if logged != true}
        for steps in STEPS, FEW_STEPS:
            start = time.process_time()
            found = check(first_steps(trace, steps), good).findings
            named = {pair for f in found for pair in zip(f.features, f.really, strict=False)}
            print(
                f"{label}, {steps} steps: {len(named & truth)} of {len(truth)} columns right, "
                f"{len(named - truth)} wrong, {len(found)} finding(s), "
                f"{time.process_time() - start:.1f} s",
                flush=True,
            )


def springs(features, steps, seed):
    """Driven masses on springs, each with a position and a speed. The first two are swapped."""
    rng, masses = np.random.default_rng(seed), features // 2
    state, states, actions = np.zeros((2, masses)), [], rng.normal(size=(steps, 12))
    for action in actions:
        states.append(state.ravel().copy())
        pull = np.roll(state[0], 1) - 3 * state[0] - state[1] + rng.normal(0, 0.5, masses)
        state[1] += 0.1 * (pull + np.resize(action, masses))
        state[0] += 0.1 * state[1]
    states = np.array(states)
    states[:, :2] = states[:, 1::-1] if seed else states[:, :2]
    return trace_of([f"obs_{n}" for n in range(features)], states, actions, np.zeros(steps))


def measure_speed():
    for features, times in (48, 1), (48, 10), (480, 1):
        good, trace = springs(features, GOOD_STEPS * times, 0), springs(features, STEPS * times, 1)
        start = time.process_time()
        labels = [fault.label for fault in check(trace, good).findings]
        print(
            f"{features} features, {times}× the steps: {time.process_time() - start:.1f} s {labels}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["faults", "order", "speed"])
    parser.add_argument("--worlds", type=Path)
    parser.add_argument("--only", nargs="*")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--cache", type=Path, help="A folder that keeps the traces.")
    parser.add_argument("--evidently", action="store_true")
    options = parser.parse_args()
    every = {world.name: world for world in worlds(options.worlds)}
    if "faults" in options.parts:
        measure_faults([every[name] for name in options.only or every], options)
    if "order" in options.parts and "go1" in every:
        measure_order(every["go1"], options)
    if "speed" in options.parts:
        measure_speed()


if __name__ == "__main__":
    main()
