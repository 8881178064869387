"""The states in which two models act differently, given both their actions in every one."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens.v1.summary_pb2 import ComparedRegion as Region
from policylens_server.analysis.amounts import amounts_of, spreads
from policylens_server.analysis.arrays import Floats, Mask, Rows, subsample, tally
from policylens_server.analysis.caps.fitting import MOST_STEPS, make_sample
from policylens_server.analysis.compare.tolerance import TOLERANCE, part_gaps, tolerance_note
from policylens_server.analysis.labels import Labeller
from policylens_server.analysis.messages import action_shares
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Tree, leaves_of
from policylens_server.traces.trace import Trace

ALIKE_PER_DIFFERING, FEWEST_ALIKE = 20, 1000  # in the sample that the tree is grown on
REGION_PRICE = 0.02  # the share of the differing states that a further region must describe better
RARELY = 0.01  # a region is alike if fewer of its states differ


def compare_on_same_states(
    first: Trace, second: Trace, groups: Sequence[Group], avoided: set[int], regions: int
) -> pb.Comparison:
    """Only the regions, the difference and notes."""
    comparison = pb.Comparison(state_count=len(first.actions))
    scale = spreads(np.vstack([amounts_of(first), amounts_of(second)]))
    gaps = amounts_of(second) - amounts_of(first)
    # Each state gets a kind of difference, which is 0 for none.
    if first.action_ranges:
        comparison.notes.append(tolerance_note(first, scale))
        widest = np.abs(gaps / scale).argmax(axis=1)
        gap = (gaps / scale)[np.arange(len(gaps)), widest]
        kinds = (np.abs(gap) > TOLERANCE) * (1 + 2 * widest + (gap > 0))
    else:
        pairs = first.actions * len(second.action_table) + second.actions
        kinds = (first.actions != second.actions) * (1 + np.unique(pairs, return_inverse=True)[1])
    comparison.difference = np.mean(kinds > 0)
    tree = _tree(first, kinds, groups, avoided, regions) if kinds.any() else None
    leaves = leaves_of(tree, first.states)
    for leaf, label in enumerate(Labeller(first.features, first.states, groups).labels(tree)):
        members = leaves == leaf
        region = _region(first, second, members, members & (kinds > 0), scale)
        region.label, region.rule = str(label), label.rule
        comparison.regions.append(region)
    return comparison


def _tree(
    trace: Trace, kinds: Rows, groups: Sequence[Group], avoided: set[int], regions: int
) -> Tree:
    """A rare difference would earn no leaf, so the tree sees fewer of the states that are alike."""
    differing = np.flatnonzero(kinds)
    most_alike = max(ALIKE_PER_DIFFERING * len(differing), FEWEST_ALIKE)
    rows = np.sort(np.append(differing, subsample(np.flatnonzero(kinds == 0), most_alike)))
    rows = subsample(rows, MOST_STEPS)
    labelled = replace(trace, actions=kinds, values=None, continuous_actions=None)
    sample = make_sample(labelled, rows, groups, avoided)

    def cost(tree: Tree) -> float:
        leaves = leaves_of(tree, sample.states)
        counts = tally(leaves, sample.actions, leaves.max() + 1, kinds.max() + 1)
        misplaced = counts.sum() - counts.max(axis=1).sum()
        return REGION_PRICE * len(counts) + misplaced / max(np.count_nonzero(sample.actions), 1)

    return min(sample.grow(pb.SUMMARY_METHOD_POLICY_TREE, regions, regions), key=cost)


def _region(first: Trace, second: Trace, members: Mask, differing: Mask, scale: Floats) -> Region:
    share = differing.sum() / members.sum()
    region = Region(differing_count=int(differing.sum()), verdict=Region.VERDICT_ALIKE)
    if share >= RARELY:
        mostly = share >= 0.5
        region.verdict = Region.VERDICT_DIFFERENT if mostly else Region.VERDICT_PARTLY_DIFFERENT
    shown = differing if differing.any() else members
    for visits, trace in ((region.first, first), (region.second, second)):
        visits.step_count, visits.share = int(members.sum()), members.mean()
        if first.action_ranges:
            visits.amounts.extend(amounts_of(trace)[shown].mean(axis=0).tolist())
        else:
            visits.action_shares.extend(action_shares(trace.actions[shown], second.action_table))
    if first.action_ranges and differing.any():
        gaps = np.abs(amounts_of(second) - amounts_of(first))[differing].mean(axis=0)
        counted = gaps / scale >= min(TOLERANCE, (gaps / scale).max())
        region.gaps.extend(part_gaps(gaps * counted, scale))
    return region
