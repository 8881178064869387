"""A tree and a trace, as nodes and edges."""

import math
from collections.abc import Sequence

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens_server.analysis.amounts import amounts_of, part_messages, spreads
from policylens_server.analysis.arrays import (
    Floats,
    Rows,
    information,
    ranked_shares,
    subsample,
    tally,
)
from policylens_server.analysis.caps.fitting import Method
from policylens_server.analysis.caps.locate import FORMAT_VERSION, write_tree
from policylens_server.analysis.caps.scores import graph_score
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.labels import Labeller
from policylens_server.analysis.messages import action_messages, action_shares, feature_messages
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Tree, height, leaves_of, size
from policylens_server.traces.trace import Ending, Trace, masked

CRITICAL_SHARE = 0.1  # of the nodes
SMALLEST_CRITICAL = 0.02  # of the steps; a tiny node's mean is too easily extreme
TYPICAL_STEPS = 3


class GraphMaker:
    """Holds what the graphs of one trace have in common."""

    def __init__(self, trace: Trace, groups: Sequence[Group], discount: float) -> None:
        self.trace, self.discount = trace, discount
        self.labeller = Labeller(trace.features, trace.states, groups)
        self.episodes = episodes = Episodes(trace)
        self.outcomes, outcome_of_episode = episodes.outcomes()
        self.outcome = outcome_of_episode[episodes.of_row]
        self.reward_to_go = None if trace.rewards is None else episodes.returns(trace.rewards, 1.0)
        self.measure, self.criticality = _criticality(trace)
        self.amounts = amounts_of(trace)
        self.amount_spreads = spreads(self.amounts)
        self.spread = np.array([np.ptp(column) or 1.0 for column in trace.states.T])

    def summary(self, graph: pb.GraphSize, method: Method) -> pb.Summary:
        """A summary that shows `graph`, without its fidelity or notes."""
        return pb.Summary(
            format_version=FORMAT_VERSION,
            method=method,
            step_count=len(self.trace.actions),
            episode_count=len(self.episodes.lengths),
            features=feature_messages(self.trace.features),
            actions=action_messages(self.trace.action_table),
            outcomes=self.outcomes,
            nodes=graph.nodes,
            edges=graph.edges,
            tree=graph.tree,
            criticality_measure=self.measure,
            parts=part_messages(self.trace, self.amounts),
        )

    def graph(self, tree: Tree) -> pb.GraphSize:
        trace, count = self.trace, size(tree)
        leaves = leaves_of(tree, trace.states)
        going = np.flatnonzero(trace.endings == Ending.CONTINUES)
        started = np.bincount(leaves[self.episodes.first_rows], minlength=count)
        transitions = tally(leaves[going], leaves[going + 1], count, count)
        order = _reading_order(int(started.argmax()), transitions)
        ids = np.argsort(order)
        nodes = ids[leaves]
        following = np.roll(nodes, -1)
        following[self.episodes.last_rows] = count + self.outcome[self.episodes.last_rows]
        width, actions = count + len(self.outcomes), len(trace.action_table)
        moves = tally(nodes * actions + trace.actions, following, count * actions, width)
        moves = moves.reshape(count, actions, width)

        graph = graph_score(nodes, count, trace, self.discount)
        graph.height = height(tree)
        graph.edges.extend(self._edges(moves))
        graph.tree.extend(write_tree(tree, trace.features, ids.tolist()))
        labels = self.labeller.labels(tree)
        endings = tally(nodes, self.outcome, count, len(self.outcomes))
        onward = likeliest_moves(moves.sum(axis=1))
        for index, leaf in enumerate(order.tolist()):
            members, label = nodes == index, labels[leaf]
            fits, rows = label(trace.states), np.flatnonzero(members)
            shares = action_shares(trace.actions[rows], trace.action_table)
            low, median, high = np.quantile(self.amounts[rows], [0.25, 0.5, 0.75], axis=0).tolist()
            node = graph.nodes.add(
                id=index,
                label=str(label),
                clauses=label.texts,
                label_truth=fits[rows].mean(),
                label_precision=fits[rows].sum() / max(fits.sum(), 1),
                rule=label.rule,
                description=self.labeller.describe(members),
                step_count=len(rows),
                action=shares[0].action,
                action_shares=shares,
                start_probability=started[leaf] / started.sum(),
                criticality=_mean(self.criticality, rows),
                value=_mean(trace.values, rows),
                expected_return=_mean(self.reward_to_go, rows),
                likeliest_path=_path(onward, index, count + int(endings[index].argmax())),
                amounts=median,
                low_amounts=low,
                high_amounts=high,
                typical_steps=self._typical(rows),
            )
            for outcome, share in ranked_shares(endings[index]):
                node.outcome_shares.add(outcome=self.outcomes[outcome].id, share=share)
        self._mark_critical(list(graph.nodes))
        return graph

    def _edges(self, moves: Rows) -> list[pb.GraphEdge]:
        edges = []
        totals = moves.sum(axis=(1, 2))
        for source, action, following in np.argwhere(moves).tolist():
            count = int(moves[source, action, following])
            number = self.trace.action_table[action].number
            edge = pb.GraphEdge(
                source=source, action=number, count=count, probability=count / totals[source]
            )
            if following < len(moves):
                edge.target = following
            else:
                edge.outcome = self.outcomes[following - len(moves)].id
            edges.append(edge)
        return edges

    def _typical(self, rows: Rows) -> list[pb.TraceStep]:
        """Steps that take the node's action: the most central, then others far from those picked.

        All come from the more central half of the node, and from different episodes if possible.
        """
        actions, amounts = self.trace.actions[rows], self.amounts[rows] / self.amount_spreads
        usual = actions == np.bincount(actions).argmax()
        if amounts.size:
            misses = np.abs(amounts - np.median(amounts, axis=0)).sum(axis=1)
            usual = misses <= np.median(misses)
        rows = subsample(rows[usual], 1000)
        states = self.trace.states[rows] / self.spread
        middle = np.sort(states, axis=0)[len(states) // 2]
        near = np.argsort(np.abs(states - middle).sum(axis=1), kind="stable")
        near = near[: max(len(near) // 2, 4 * TYPICAL_STEPS)]
        rows, states, episodes = rows[near], states[near], self.episodes.of_row[rows[near]]
        picked, gaps = [0], np.full(len(rows), np.inf)
        for _ in range(min(TYPICAL_STEPS, len(rows)) - 1):
            gaps = np.minimum(gaps, np.abs(states - states[picked[-1]]).sum(axis=1))
            gaps[picked] = -1
            picked.append(int(np.lexsort((-gaps, np.isin(episodes, episodes[picked])))[0]))
        return [self.episodes.step(int(row)) for row in rows[picked]]

    def _mark_critical(self, nodes: list[pb.GraphNode]) -> None:
        sign = -1 if self.measure == pb.CRITICALITY_MEASURE_Q_GAP else 1
        ranked = sorted(nodes, key=lambda node: sign * node.criticality)
        least = SMALLEST_CRITICAL * len(self.trace.actions)
        large = [node for node in ranked if node.step_count >= least]
        for node in large[: math.ceil(CRITICAL_SHARE * len(nodes))]:
            node.critical = not math.isclose(node.criticality, ranked[-1].criticality)


def likeliest_moves(counts: Rows) -> Rows:
    """For each node and goal, the next node on the likeliest way there (Floyd and Warshall).

    `counts` is [nodes, nodes and outcomes]. Staying in a node costs nothing.
    """
    width = counts.shape[1]
    chance = np.zeros((width, width))
    chance[: len(counts)] = counts
    np.fill_diagonal(chance, 0)
    chance /= np.maximum(chance.sum(axis=1, keepdims=True), 1)
    onward = np.tile(np.arange(width), (width, 1))
    for via in range(width):
        through = np.outer(chance[:, via], chance[via])
        onward = np.where(through > chance, onward[:, [via]], onward)
        chance = np.maximum(chance, through)
    return onward


def _reading_order(start: int, counts: Rows) -> Rows:
    """The order in which to number the leaves: along the busiest moves, as a reader would go."""
    order = [start]
    while rest := [leaf for leaf in range(len(counts)) if leaf not in order]:
        order.append(max(rest, key=lambda leaf: counts[order[::-1], leaf].tolist()))
    return np.array(order)


def _path(onward: Rows, start: int, goal: int) -> list[int]:
    path = [start]
    while (following := int(onward[path[-1], goal])) != goal:
        path.append(following)
    return path


def _mean(values: Floats | None, rows: Rows) -> float | None:
    return None if values is None else float(values[rows].mean())


def _criticality(trace: Trace) -> tuple[pb.CriticalityMeasure.ValueType, Floats | None]:
    entropies = None if trace.probabilities is None else information(trace.probabilities)
    # A greedy agent's probabilities have the same entropy everywhere, so use its Q-values.
    if trace.q_values is not None and (entropies is None or np.ptp(entropies) < 1e-9):
        gaps = trace.q_values.max(axis=1, keepdims=True) - trace.q_values
        return pb.CRITICALITY_MEASURE_Q_GAP, np.where(masked(trace.q_values), 0, gaps).max(axis=1)
    if entropies is not None:
        return pb.CRITICALITY_MEASURE_ENTROPY, entropies
    return pb.CRITICALITY_MEASURE_UNSPECIFIED, None
