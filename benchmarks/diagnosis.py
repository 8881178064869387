"""Plants flaws in sound agents, and asks `diagnose` and two baselines to find them.

    python benchmarks/diagnosis.py [flaws] [chance] [shoves] [speed] [seaquest]
        [--cases N] [--only WORD] [--baselines]

It needs `pip install 'gymnasium[box2d]'`. The baselines need pysubgroup, and then NumPy 2 again,
which it runs on though it asks for less. Times are CPU seconds.
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from planted_flaws import SHOVED, WORLDS, by_chance, on_pong, planted, record
from sklearn.tree import DecisionTreeClassifier

from policylens.episodes import record_episodes
from policylens.v1.diagnosis_pb2 import Finding
from policylens_cli.connect import connect
from policylens_server.analysis.arrays import firsts
from policylens_server.analysis.diagnosis.diagnose import diagnose
from policylens_server.analysis.diagnosis.segments import segments_of
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.failures import find_failures

SEED = 200  # the constants were chosen on seeds below this
SHOVED_TRACES = 20


def ours(trace):
    return [np.array(finding.first_rows) for finding in diagnose(trace).findings]


def labelled_steps(trace):
    """The baselines get our own choice of failures: each step, marked by how its segment ends."""
    segments = segments_of(Episodes(trace), find_failures(trace))
    table = pd.DataFrame(trace.states, columns=[feature.name for feature in trace.features])
    return segments, table.assign(action=trace.actions)


def subgroups(trace):
    """Beam search to depth 4, by the binomial score, over deciles and every action."""
    import pysubgroup

    segments, table = labelled_steps(trace)
    steps = table.iloc[segments.rows].assign(failed=segments.failed[segments.of_step])
    selectors = pysubgroup.create_selectors(steps, nbins=10, ignore=["failed"])
    selectors += pysubgroup.create_numeric_selectors(
        steps, nbins=10, intervals_only=False, ignore=["failed", "action"]
    )
    task = pysubgroup.SubgroupDiscoveryTask(
        steps,
        pysubgroup.BinaryTarget("failed", True),
        selectors,
        qf=pysubgroup.StandardQF(0.5),
        result_set_size=3,
        depth=4,
    )
    found = pysubgroup.BeamSearch(beam_width=10).execute(task).to_descriptions()
    return [first_rows(trace, subgroup.covers(table)) for _, subgroup in found]


def tree(trace):
    """The three leaves of 32 with the best binomial score. Each segment weighs the same."""
    segments, table = labelled_steps(trace)
    failed, weights = segments.failed[segments.of_step], 1 / segments.lengths[segments.of_step]
    model = DecisionTreeClassifier(max_leaf_nodes=32, random_state=0)
    leaves = model.fit(table.iloc[segments.rows], failed, weights).apply(table)
    sizes = np.bincount(leaves[segments.rows], weights)
    excess = np.bincount(leaves[segments.rows], weights * (failed - segments.failed.mean()))
    best = np.argsort(-excess / np.sqrt(sizes + 1e-9))[:3]
    return [first_rows(trace, leaves == leaf) for leaf in best]


def first_rows(trace, holds):
    return firsts(np.flatnonzero(holds), Episodes(trace).of_row)


def is_the_flaw(case, rows):
    """Half its first rows are in the flaw's box, and cover half the failures that met the flaw."""
    episodes = Episodes(case.trace)
    met = np.logical_or.reduceat(case.flawed, episodes.first_rows) & case.failed
    inside = rows[case.flawed[rows]]
    return 2 * len(inside) >= len(rows) and 2 * met[episodes.of_row[inside]].sum() >= met.sum()


def places(cases, methods):
    """[cases, methods, 2]: whether the flaw came first, and whether in the first three."""
    hits = [
        [[is_the_flaw(case, rows) for rows in method(case.trace)] for method in methods]
        for case in cases
    ]
    return np.array([[(any(each[:1]), any(each[:3])) for each in case] for case in hits])


def flaws(worlds, given):
    methods = {"`diagnose`": ours}
    if given.baselines:
        methods |= {"pysubgroup": subgroups, "Decision tree": tree}
    print(f"| World | Cases | {' | '.join(methods)} |\n|---|--:|{'--:|' * len(methods)}")

    def show(name, found):
        cells = "".join(f" {first}, {three} |" for first, three in found.sum(0))
        print(f"| {name} | {len(found)} |{cells}", flush=True)
        return found

    found = [
        show(
            name,
            places(
                itertools.islice(planted(world, SEED + len(name)), given.cases), methods.values()
            ),
        )
        for name, world in worlds.items()
        if world
    ]
    if "Pong, from pixels" in worlds:
        with connect(None, "inference") as client:
            found.append(show("Pong, from pixels", places(on_pong(client), methods.values())))
    show("All", np.concatenate(found))


def chance(worlds, given):
    silent = [
        not ours(case.trace)
        for world in filter(None, worlds.values())
        for case in itertools.islice(by_chance(world, SEED), given.cases)
    ]
    print(f"Failures by pure chance: no finding in {sum(silent)} of {len(silent)} cases")


def shoves(worlds, given):
    """Only a shove makes this agent fall, so any cause is false."""
    cases = (record(SHOVED, SHOVED.agent(), None, SEED + n) for n in range(SHOVED_TRACES))
    found = [diagnose(case.trace).findings for case in cases]
    blamed = sum(any(f.role == Finding.ROLE_LIKELY_CAUSE for f in each) for each in found)
    sudden = sum("sudden change of angular velocity" in each[0].label for each in found if each)
    print(f"Of {len(found)} shoved traces, {blamed} have a cause, and {sudden} lead with the shove")


def speed(worlds, given):
    for name in ("CartPole, 8 irrelevant features", "Taxi, stuck"):
        world = WORLDS[name]
        small = next(planted(world, SEED))
        for steps in (100_000, 1_000_000):
            episodes = world.episodes * steps // len(small.flawed)
            case = record(world, world.agent(), small.flaw, SEED, episodes)
            start = time.process_time()
            found = is_the_flaw(case, ours(case.trace)[0])
            seconds = time.process_time() - start
            print(f"{name}: {len(case.flawed):,} steps in {seconds:.1f} s; flaw first: {found}")


def seaquest(worlds, given):
    with connect(None, "inference", "summarizer") as client, tempfile.TemporaryDirectory() as out:
        trace = Path(out) / "trace.csv"
        record_episodes(client, client.get_model("seaquest@2"), trace, episodes=8)
        print(client.diagnose(trace).render().decode())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (flaws, chance, shoves, speed, seaquest)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--cases", type=int, default=3, help="for each world")
    parser.add_argument("--only", default="", help="the worlds with this in their name")
    parser.add_argument("--baselines", action="store_true", help="score two other methods too")
    given = parser.parse_args()
    every = WORLDS | {"Pong, from pixels": None}
    for part in given.parts:
        parts[part]({name: every[name] for name in every if given.only in name}, given)
