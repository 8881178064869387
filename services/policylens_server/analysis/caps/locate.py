"""Writes a tree into a summary, and finds a state's node from the summary alone."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens_server.analysis.arrays import Rows, States
from policylens_server.analysis.binning import LIVES
from policylens_server.analysis.messages import features_of
from policylens_server.analysis.predicates import compile_predicate
from policylens_server.analysis.tree import Among, Below, Fork, Holds, Question, Tree, leaves_of
from policylens_server.errors import InvalidInputError, PreconditionError
from policylens_server.traces.trace import Feature

FORMAT_VERSION = 1
MAX_NODES = 64


def write_tree(tree: Tree, features: Sequence[Feature], ids: list[int]) -> list[pb.TreeBranch]:
    """`ids` gives each leaf's node."""
    branches: list[pb.TreeBranch] = []
    leaves = iter(ids)

    def write(fork: Tree) -> int:
        index = len(branches)
        branches.append(branch := pb.TreeBranch())
        if fork is None:
            branch.node = next(leaves)
            return index
        split = branch.split
        match fork.question:
            case Below(feature, threshold):
                split.feature, split.below = features[feature].name, threshold
            case Among(feature, codes):
                split.feature = features[feature].name
                split.among.categories.extend(features[feature].categories[c] for c in codes)
            case Holds(text, condition):
                split.predicate.text, split.predicate.when = text, condition.source
        split.yes = write(fork.yes)
        split.no = write(fork.no)
        return index

    write(tree)
    return branches


def locate(summary: pb.Summary, states: States) -> tuple[Rows, Rows]:
    """Each state's node, and that node's action. The columns are the summary's features."""
    tree, ids = _read_tree(summary)
    nodes = np.array(ids)[leaves_of(tree, states)]
    return nodes, np.array([node.action for node in summary.nodes])[nodes]


def locate_read(
    summary: pb.Summary, read: Callable[[Sequence[Feature]], States]
) -> tuple[Rows, Rows]:
    """As `locate`, with states from `read`. They need no `lives`, unless the tree asks about it."""
    features, splits = list(features_of(summary.features)), [b.split for b in summary.tree]
    names = [feature.name for feature in features]
    asked = any(LIVES in (split.feature + split.predicate.when).lower() for split in splits)
    if asked or LIVES not in names or len(names) == 1:
        return locate(summary, read(features))
    column = names.index(LIVES)
    del features[column]
    return locate(summary, np.insert(read(features), column, 0, axis=1))


def check_summary(summary: pb.Summary) -> None:
    """A summary may come back from a user's file. Refuse one whose parts do not fit together."""
    if summary.format_version > FORMAT_VERSION:
        raise PreconditionError(
            f"the summary is in format {summary.format_version}, which needs a later PolicyLens"
        )
    _require(max(len(summary.sizes), len(summary.outcomes)) <= MAX_NODES, "it is too large")
    _require(all(0 <= size.score < 1e9 for size in summary.sizes), "a score is not a number")
    numbers = (number for part in summary.parts for number in (part.median, part.spread))
    _require(all(map(math.isfinite, numbers)), "a part's median or spread is not a number")
    actions = {action.number for action in summary.actions}
    outcomes = {outcome.id for outcome in summary.outcomes}
    graphs: list[pb.Summary | pb.GraphSize] = [summary, *(s for s in summary.sizes if s.nodes)]
    for graph in graphs:
        ids = range(len(graph.nodes))
        _require(0 < len(ids) <= MAX_NODES, f"it needs from 1 to {MAX_NODES} nodes")
        for index, node in enumerate(graph.nodes):
            parts: list[pb.GraphNode | pb.ActionShare | pb.TraceStep]
            parts = [node, *node.action_shares, *node.typical_steps]
            amounts = node.amounts, node.low_amounts, node.high_amounts
            _require(
                node.id == index
                and node.step_count > 0
                and len(node.clauses) <= MAX_NODES
                and all(len(own) == len(summary.parts) for own in amounts if summary.parts)
                and all(len(step.state) == len(summary.features) for step in node.typical_steps)
                and all(part.action in actions for part in parts)
                and all(share.outcome in outcomes for share in node.outcome_shares)
                and all(step in ids for step in node.likeliest_path),
                f"node {index} is out of order, or does not fit the rest",
            )
        for index, edge in enumerate(graph.edges):
            ends = edge.outcome in outcomes if edge.HasField("outcome") else edge.target in ids
            _require(
                ends and edge.source in ids and edge.action in actions and edge.count > 0,
                f"edge {index} is empty, or names something that is not there",
            )
    _read_tree(summary)


def _require(condition: bool, cause: str) -> None:
    if not condition:
        raise InvalidInputError(f"the summary is damaged: {cause}")


def _read_tree(summary: pb.Summary) -> tuple[Tree, list[int]]:
    features = features_of(summary.features)
    unread = dict(enumerate(summary.tree))
    _require(len(unread) < 2 * MAX_NODES, "its tree is too large")
    ids = []

    def read(index: int) -> Tree:
        _require(index in unread, f"entry {index} of its tree is missing or used twice")
        branch = unread.pop(index)
        if branch.HasField("split"):
            split = branch.split
            return Fork(_question(split, features), read(split.yes), read(split.no))
        known = branch.HasField("node") and 0 <= branch.node < len(summary.nodes)
        _require(known, f"entry {index} of its tree leads to no node")
        ids.append(branch.node)
        return None

    return read(0), ids


def _question(split: pb.TreeSplit, features: Sequence[Feature]) -> Question:
    if split.HasField("predicate"):
        return compile_predicate(split.predicate.text, split.predicate.when, features)
    names = [feature.name for feature in features]
    _require(split.feature in names, f"its tree asks about {split.feature!r}, which is no feature")
    column = names.index(split.feature)
    if split.HasField("among"):
        wanted = set(split.among.categories)
        codes = (code for code, name in enumerate(features[column].categories) if name in wanted)
        return Among(column, tuple(codes))
    _require(split.HasField("below") and not math.isnan(split.below), "a threshold is missing")
    return Below(column, split.below)
