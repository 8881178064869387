"""The states in which two agents make different choices, from their traces.

Each agent's own tree cuts the states finely. In each cell that both trees make, the agents' real
actions are compared; a last small tree then describes the cells that differ. Regions too small for
that tree are found by small_regions.py, and cut out of its leaves.
"""

from collections.abc import Sequence

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens.v1.summary_pb2 import ComparedRegion as Region
from policylens_server.analysis.arrays import (
    Floats,
    Mask,
    Rows,
    States,
    state_ids,
    subsample,
    tally,
)
from policylens_server.analysis.caps.fitting import Sample, make_sample
from policylens_server.analysis.caps.locate import MAX_NODES
from policylens_server.analysis.compare.like_states import ChoiceGaps, blocks_of
from policylens_server.analysis.compare.sentences import CLEAR_GAP
from policylens_server.analysis.compare.small_regions import PooledSteps, find_small_regions
from policylens_server.analysis.labels import Labeller
from policylens_server.analysis.messages import action_shares
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Among, Below, Path, Tree, follows, leaves_of, size
from policylens_server.traces.trace import Trace

MOST_STEPS = 100_000  # of each agent
MOST_VISITS = 100  # of each agent to one state
FINE_NODES = 16
LOPSIDED = 3  # times as much of one agent's steps as of the other's
MOSTLY = 0.9  # a small region is not listed if this much of it is in broad ones that differ
EXCEPT_ABOVE = "except where they differ above"
FEWEST_VISITS = 3
CLEAR_Z = 2.4  # that gap, in standard errors: the least that three steps each can reach
SURE_Z = 5.5  # more than chance gives the best of all the cells, regions and actions
REGION_PRICE = 0.004  # the share of steps that a further region must describe better

UNSHARED, ALIKE = 0, 1  # any higher verdict stands for a pair of actions


def compare_choices(
    first: Trace, second: Trace, groups: Sequence[Group], avoided: set[int], regions: int
) -> pb.Comparison:
    """Only the regions, the difference and notes."""
    comparison = pb.Comparison()
    steps, weights, blocks = _pool(first, second)
    states = steps.states

    def sample(actions: Rows, rows: Mask) -> Sample:
        pooled = Trace(first.features, states, second.action_table, actions, np.empty(0, np.int8))
        return make_sample(pooled, np.flatnonzero(rows), groups, avoided)

    own = [sample(steps.actions, steps.agents == agent) for agent in (0, 1)]
    fine = [leaves_of(_grow(each, FINE_NODES)[-1], states) for each in own]
    cells = fine[0] * FINE_NODES + fine[1]
    gaps = ChoiceGaps(steps, blocks, columns := _features_cut(own))
    boxes = ((path, follows(path, states)) for path in find_small_regions(steps, columns))
    small_regions = {path: inside for path, inside in boxes if gaps.remain(inside)}

    # Where one agent gets stuck, its steps would outweigh all around, and the tree would blur them.
    kept = np.ones(len(states), bool)
    for inside in small_regions.values():
        shares = [inside[steps.agents == agent].mean() for agent in (0, 1)]
        if max(shares) > LOPSIDED * min(shares):
            kept &= ~inside
    kept |= not kept.any()
    kinds = _judge(steps, cells, kept)
    room = regions - min(len(small_regions), regions // 3)
    trees = _grow(sample(kinds, kept), room)
    tree = min(trees, key=lambda tree: _cost(leaves_of(tree, states)[kept], kinds[kept]))
    verdicts = _judge_regions(gaps, cells, leaves_of(tree, states), size(tree), kept)[0]
    if set(verdicts) == {Region.VERDICT_ALIKE}:
        tree = None
    leaves = leaves_of(tree, states)
    broad = _judge_regions(gaps, cells, leaves, size(tree), kept)[0]
    covered = np.array(broad)[leaves] == Region.VERDICT_DIFFERENT
    unlisted = [path for path, inside in small_regions.items() if covered[inside].mean() < MOSTLY]
    listed = unlisted[: regions - size(tree)]

    labeller = Labeller(first.features, states, groups)
    labels = [*labeller.labels(tree), *map(labeller.strict, listed)]
    region_ids = _regions_of(tree, listed, states)
    verdicts, by_step = _judge_regions(gaps, cells, region_ids, len(labels), np.ones_like(kept))
    in_small_region = _regions_of(tree, unlisted, states) >= size(tree)
    by_step[in_small_region] = ALIKE + 1
    if shared := weights[by_step != UNSHARED].sum():
        comparison.difference = weights[by_step > ALIKE].sum() / shared
    whole = [(trace, _regions_of(tree, listed, trace.states)) for trace in (first, second)]
    for index in np.unique(region_ids).tolist():
        label, verdict, is_small = labels[index], verdicts[index], index >= size(tree)
        if is_small:
            verdict = Region.VERDICT_DIFFERENT
        elif in_small_region[region_ids == index].any():  # one that found no room in the list
            verdict = min(verdict, Region.VERDICT_PARTLY_DIFFERENT)
        cut_out = labels[size(tree) : index if is_small else None]
        rules = [label.rule] * bool(label.clauses) + [f"not ({other.rule})" for other in cut_out]
        region = comparison.regions.add(
            label=str(label), rule=" and ".join(rules) or label.rule, verdict=verdict
        )
        has_holes = (leaves[region_ids >= size(tree)] == index).any()
        if has_holes and verdict != Region.VERDICT_DIFFERENT:
            region.label = f"{label}, {EXCEPT_ABOVE}" if label.clauses else "any other state"
        for visits, (trace, found) in zip((region.first, region.second), whole, strict=True):
            taken = trace.actions[found == index]
            visits.step_count, visits.share = len(taken), len(taken) / len(found)
            visits.action_shares.extend(action_shares(taken, second.action_table))
    if (unshared := np.average(by_step == UNSHARED, weights=weights)) >= 0.05:
        comparison.notes.append(
            f"{unshared:.0%} of the steps are in states that the other agent hardly visits, "
            "so nothing is claimed of them."
        )
    if len(unlisted) > len(listed):
        comparison.notes.append("They differ in other small regions too; ask for more regions.")
    return comparison


def _regions_of(tree: Tree, small_regions: Sequence[Path], states: States) -> Rows:
    """Each state's region: the tree's leaves, then the small regions cut out of them."""
    region_ids = leaves_of(tree, states)
    for index, small_region in reversed(list(enumerate(small_regions, size(tree)))):
        region_ids[follows(small_region, states)] = index
    return region_ids


def _judge(steps: PooledSteps, cells: Rows, rows: Mask, least_z: float = CLEAR_Z) -> Rows:
    """For each step, the verdict on its cell, going by the steps `rows`."""
    cells = np.unique(cells, return_inverse=True)[1]
    return _verdicts(steps.counts(cells, rows), least_z)[cells]


def _judge_regions(
    gaps: ChoiceGaps, cells: Rows, region_ids: Rows, count: int, rows: Mask
) -> tuple[list[Region.Verdict.ValueType], Rows]:
    """The verdict on each of `count` regions, and on each step's cell within its region."""
    steps = gaps.steps
    # A cell may straddle regions, and what is said of a region must rest on its own steps.
    by_step = _judge(steps, cells * count + region_ids, rows)
    overall = _judge(steps, region_ids, rows)
    proved = np.zeros(len(cells), bool)
    for groups in (cells * count + region_ids, region_ids):
        proved |= _judge(steps, groups, rows, SURE_Z) > ALIKE
    verdicts = []
    for index in range(count):
        here = (region_ids == index) & rows
        # Otherwise its cells that seem to differ may do so by chance.
        if not (proved[here].any() and gaps.remain(here & proved)):
            by_step[here] = np.minimum(by_step[here], ALIKE)
        verdicts.append(_region_verdict(by_step[here], overall[here]))
    return verdicts, by_step


def _pool(first: Trace, second: Trace) -> tuple[PooledSteps, Floats, Rows]:
    """Some steps of each agent, how many steps each stands for, and its block.

    Only so many visits to one state are kept, so that an agent which gets stuck there, or a state
    that every episode passes, does not crowd out the rare ones.
    """
    rows, weights = [], []
    for trace in (first, second):
        shuffled = np.random.default_rng(0).permutation(len(trace.actions))
        ids = state_ids(trace.states)[shuffled]
        visits, order = np.bincount(ids), np.argsort(ids, kind="stable")
        earlier_visits = np.arange(len(ids)) - (visits.cumsum() - visits)[ids[order]]
        kept = subsample(order[earlier_visits < MOST_VISITS], MOST_STEPS)
        stands_for = np.maximum(visits / MOST_VISITS, 1)[ids[kept]]
        rows.append(shuffled[kept])
        weights.append(stands_for * len(ids) / stands_for.sum())
    states = np.asfortranarray(np.vstack([first.states[rows[0]], second.states[rows[1]]]))
    actions = np.concatenate([first.actions[rows[0]], second.actions[rows[1]]])
    agents = np.repeat([0, 1], [len(own) for own in rows])
    steps = PooledSteps(first.features, states, state_ids(states), agents, actions)
    blocks = np.concatenate([blocks_of(first)[rows[0]], blocks_of(second)[rows[1]]])
    return steps, np.concatenate(weights), blocks


def _features_cut(samples: Sequence[Sample]) -> Rows:
    """In a wide trace, only those that bear on the actions."""
    asked = (question for sample in samples for question in sample.binned.questions)
    return np.unique([0, *(q.feature for q in asked if isinstance(q, Below | Among))])


def _grow(sample: Sample, nodes: int) -> list[Tree]:
    return sample.grow(pb.SUMMARY_METHOD_POLICY_TREE, nodes, MAX_NODES)


def _verdicts(counts: Rows, least_z: float) -> Rows:
    """`counts` is [cells, agents, actions]."""
    visits = np.maximum(counts.sum(axis=2, keepdims=True), 1)
    gaps = np.abs(np.diff(counts / visits, axis=1))[:, 0]
    together = counts.sum(axis=1) / visits.sum(axis=1)
    errors = np.sqrt(together * (1 - together) * (1 / visits).sum(axis=1))
    differ = (gaps >= np.maximum(CLEAR_GAP, least_z * errors)).any(axis=1)
    usual = counts.argmax(axis=2)
    verdicts = np.where(differ, ALIKE + 1 + usual[:, 0] * counts.shape[2] + usual[:, 1], ALIKE)
    return np.where(visits.min(axis=1)[:, 0] >= FEWEST_VISITS, verdicts, UNSHARED)


def _cost(leaves: Rows, verdicts: Rows) -> float:
    counts = tally(leaves, verdicts, leaves.max() + 1, verdicts.max() + 1)
    return REGION_PRICE * len(counts) - float(counts.max(axis=1).sum() / counts.sum())


def _region_verdict(cells: Rows, overall: Rows) -> Region.Verdict.ValueType:
    """From two verdicts on each of its steps: that of the step's cell, and of the whole region."""
    if not len(cells) or (cells == UNSHARED).mean() > 0.5:
        return Region.VERDICT_UNSHARED
    differing = (cells[cells != UNSHARED] > ALIKE).mean()
    if differing >= 0.5 and overall[0] > ALIKE:
        return Region.VERDICT_DIFFERENT
    return Region.VERDICT_PARTLY_DIFFERENT if differing >= 0.2 else Region.VERDICT_ALIKE
