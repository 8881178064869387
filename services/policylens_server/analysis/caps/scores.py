"""Eq. 2 to 4 of CAPS, which weigh a graph's accuracy against its size."""

import numpy as np

from policylens.v1.summary_pb2 import GraphSize
from policylens_server.analysis.amounts import amounts_of, spreads
from policylens_server.analysis.arrays import Floats, Rows, information, means, tally
from policylens_server.traces.trace import Ending, Trace

NODE_PRICE = 0.015  # alpha


def graph_score(nodes: Rows, count: int, trace: Trace, discount: float) -> GraphSize:
    """Only the scores of a graph of `count` nodes. `nodes` has each step's."""
    if (amounts := amounts_of(trace)).size:
        guesses = np.column_stack([means(nodes, part)[nodes] for part in amounts.T])
        entropy = 1 - mean_explained(guesses, amounts)
    else:
        counts = tally(nodes, trace.actions, count, len(trace.action_table))
        entropy = information(counts).sum() / len(nodes)
    value = _value_score(nodes, trace, discount)
    score = value + entropy + NODE_PRICE * count
    return GraphSize(node_count=count, value_score=value, entropy=entropy, score=score)


def explained(guesses: Floats, amounts: Floats) -> Floats:
    """For each part, the share of its variance that the guesses explain. It may be below 0."""
    return 1 - (((guesses - amounts) / spreads(amounts)) ** 2).mean(axis=0)


def mean_explained(guesses: Floats, amounts: Floats) -> float:
    """From 0 to 1, over the parts that vary."""
    shares = explained(guesses, amounts)[np.isfinite(spreads(amounts))]
    return max(float(shares.mean()), 0.0) if len(shares) else 1.0


def _value_score(nodes: Rows, trace: Trace, discount: float) -> float:
    """How far each node's value is from its reward plus the value of the nodes it leads to."""
    continues = trace.endings == Ending.CONTINUES
    known = continues if trace.rewards is None else trace.endings != Ending.TRUNCATED
    if trace.values is None or trace.values.std() <= 1e-12 or not known.any():
        return 0.0

    def errors(values: Floats) -> Floats:
        drop = (values - discount * np.roll(values, -1) * continues)[known]
        # Without rewards, they are taken to be the same on every step.
        return drop - (drop.mean() if trace.rewards is None else trace.rewards[known])

    by_node = means(nodes[known], errors(means(nodes, trace.values)[nodes]))
    # Values that hardly vary, or that ignore the rewards, must not drown the other terms.
    scale = max(trace.values.var(), (errors(trace.values) ** 2).mean())
    return float((by_node[nodes[known]] ** 2).mean() / scale)
