"""The states in which two agents act differently.

Each agent's own tree cuts the states finely. In each cell that both trees make, the agents' real
actions are compared; a last small tree then describes the cells that differ.
"""

from dataclasses import replace

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens_server.caps.fitting import draw, thin
from policylens_server.caps.graph import action_shares
from policylens_server.caps.labels import Labeller
from policylens_server.caps.locate import MAX_NODES
from policylens_server.caps.messages import action_messages
from policylens_server.caps.predicates import Group, compile_groups, name_actions
from policylens_server.caps.scores import tally
from policylens_server.caps.tree import Rows, Tree, place, size
from policylens_server.errors import InvalidInputError
from policylens_server.traces.align import align
from policylens_server.traces.trace import Feature, Trace

REGIONS = 10
MOST_STEPS = 100_000  # of each agent
FINE_NODES = 16
FEWEST_VISITS = 3
CLEAR_GAP = 0.3  # between the agents' shares of an action
CLEAR_Z = 2.4  # that gap, in standard errors: the least that three steps each can reach
REGION_PRICE = 0.004  # the share of steps that a further region must describe better

UNSHARED, ALIKE = 0, 1  # any higher verdict stands for a pair of actions


def compare(
    first: Trace, second: Trace, spec: pb.PredicateSpec, regions: int = REGIONS
) -> pb.Comparison:
    if not 1 <= regions <= MAX_NODES:
        raise InvalidInputError(f"regions must be from 1 to {MAX_NODES}, not {regions}")
    first = replace(first, features=_all_categories(first, second))
    first, second = (name_actions(trace, spec) for trace in (first, align(second, first)))
    groups = compile_groups(spec, first.features)
    rows = [thin(np.arange(len(trace.actions)), MOST_STEPS) for trace in (first, second)]
    states = np.asfortranarray(np.vstack([first.states[rows[0]], second.states[rows[1]]]))
    actions = np.concatenate([first.actions[rows[0]], second.actions[rows[1]]])
    agents = np.repeat([0, 1], [len(own) for own in rows])
    table = second.action_table

    fine = [place(_grow(trace, groups, FINE_NODES)[-1], states) for trace in (first, second)]
    cells = fine[0] * FINE_NODES + fine[1]

    def judge(cells: Rows) -> Rows:
        kinds, cells = np.unique(cells, return_inverse=True)
        counts = tally(cells * 2 + agents, actions, 2 * len(kinds), len(table))
        return _verdicts(counts.reshape(-1, 2, len(table)))[cells]

    # Only the fields that growing a tree reads describe these pooled steps.
    pooled = replace(second, states=states, actions=judge(cells), values=None)
    tree = min(_grow(pooled, groups, regions), key=lambda tree: _cost(tree, pooled))
    leaves = place(tree, states)
    # A cell may straddle regions, and what is said of a region must rest on its own steps.
    verdicts, overall = judge(cells * MAX_NODES + leaves), judge(leaves)
    comparison = pb.Comparison(actions=action_messages(table), difference=_difference(verdicts))
    for leaf, label in enumerate(Labeller(first.features, states, groups).labels(tree)):
        here = leaves == leaf
        verdict = _region_verdict(verdicts[here], int(overall[here][0]))
        region = comparison.regions.add(label=str(label), rule=label.rule, verdict=verdict)
        for agent, visits in enumerate((region.first, region.second)):
            own = actions[here & (agents == agent)]
            visits.step_count, visits.share = len(own), len(own) / len(rows[agent])
            visits.action_shares.extend(action_shares(np.bincount(own), table))
    comparison.regions.sort(key=lambda r: (r.verdict, -r.first.share - r.second.share))
    if (unshared := (verdicts == UNSHARED).mean()) >= 0.05:
        comparison.notes.append(
            f"{unshared:.0%} of the steps are in states that the other agent hardly visits, "
            "so nothing is claimed of them."
        )
    if max(len(first.actions), len(second.actions)) > MOST_STEPS:
        comparison.notes.append(f"At most {MOST_STEPS:,} steps of each trace were drawn.")
    return comparison


def _all_categories(first: Trace, second: Trace) -> tuple[Feature, ...]:
    others = {feature.name: feature.categories for feature in second.features}
    return tuple(
        Feature(f.name, tuple(dict.fromkeys(f.categories + others.get(f.name, ()))))
        if f.categories
        else f
        for f in first.features
    )


def _grow(trace: Trace, groups: tuple[Group, ...], nodes: int) -> list[Tree]:
    sample = draw(trace, np.arange(len(trace.actions)), groups)
    return sample.grow(pb.SUMMARY_METHOD_POLICY_TREE, nodes, MAX_NODES)


def _verdicts(counts: Rows) -> Rows:
    """`counts` is [cells, agents, actions]."""
    visits = np.maximum(counts.sum(axis=2, keepdims=True), 1)
    gaps = np.abs(np.diff(counts / visits, axis=1))[:, 0]
    together = counts.sum(axis=1) / visits.sum(axis=1)
    errors = np.sqrt(together * (1 - together) * (1 / visits).sum(axis=1))
    differ = (gaps >= np.maximum(CLEAR_GAP, CLEAR_Z * errors)).any(axis=1)
    usual = counts.argmax(axis=2)
    verdicts = np.where(differ, ALIKE + 1 + usual[:, 0] * counts.shape[2] + usual[:, 1], ALIKE)
    return np.where(visits.min(axis=1)[:, 0] >= FEWEST_VISITS, verdicts, UNSHARED)


def _cost(tree: Tree, pooled: Trace) -> float:
    counts = tally(place(tree, pooled.states), pooled.actions, size(tree), pooled.actions.max() + 1)
    return REGION_PRICE * size(tree) - float(counts.max(axis=1).sum() / counts.sum())


def _difference(verdicts: Rows) -> float | None:
    shared = verdicts[verdicts != UNSHARED]
    return float((shared != ALIKE).mean()) if len(shared) else None


def _region_verdict(cells: Rows, overall: int) -> pb.ComparedRegion.Verdict.ValueType:
    if (cells == UNSHARED).mean() > 0.5:
        return pb.ComparedRegion.VERDICT_UNSHARED
    differing = _difference(cells) or 0.0
    if differing >= 0.5 and overall > ALIKE:
        return pb.ComparedRegion.VERDICT_DIFFERENT
    if differing >= 0.2:
        return pb.ComparedRegion.VERDICT_PARTLY_DIFFERENT
    return pb.ComparedRegion.VERDICT_ALIKE
