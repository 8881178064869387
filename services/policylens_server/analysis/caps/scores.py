"""Eq. 2 to 4 of CAPS, which weigh a graph's accuracy against its size."""

import numpy as np

from policylens_server.analysis.binning import Floats
from policylens_server.analysis.tree import Rows
from policylens_server.traces.trace import Ending, Trace

NODE_PRICE = 0.015  # alpha


def tally(rows: Rows, columns: Rows, height: int, width: int) -> Rows:
    """How often each pair occurs."""
    return np.bincount(rows * width + columns, minlength=height * width).reshape(height, width)


def means(nodes: Rows, values: Floats | Rows) -> Floats:
    return np.bincount(nodes, values) / np.maximum(np.bincount(nodes), 1)


def entropy(weights: Floats | Rows) -> Floats:
    """In bits, along the last axis."""
    shares = weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)
    result: Floats = 0.0 - (shares * np.log2(np.maximum(shares, 1e-300))).sum(axis=-1)
    return result


def action_entropy(nodes: Rows, trace: Trace) -> float:
    counts = tally(nodes, trace.actions, int(nodes.max()) + 1, len(trace.action_table))
    return float(np.average(entropy(counts), weights=counts.sum(axis=1)))


def unexplained(nodes: Rows, amounts: Floats) -> float:
    """The share of the variance of continuous actions [steps, parts] that lies within nodes."""
    shares = [(a - means(nodes, a)[nodes]).var() / max(a.var(), 1e-300) for a in amounts.T]
    return float(sum(shares) / max(len(shares), 1))


def value_score(nodes: Rows, trace: Trace, discount: float) -> float:
    """How far each node's value is from its reward plus the value of the nodes it leads to."""
    continues = trace.endings == Ending.CONTINUES
    known = continues if trace.rewards is None else trace.endings != Ending.TRUNCATED
    if trace.values is None or trace.values.std() <= 1e-12 or not known.any():
        return 0.0

    def errors(values: Floats) -> Floats:
        drop = (values - discount * np.roll(values, -1) * continues)[known]
        # Without rewards, they are taken to be the same on every step.
        result: Floats = drop - (drop.mean() if trace.rewards is None else trace.rewards[known])
        return result

    by_node = means(nodes[known], errors(means(nodes, trace.values)[nodes]))
    # Values that hardly vary, or that ignore the rewards, must not drown the other terms.
    scale = max(trace.values.var(), (errors(trace.values) ** 2).mean())
    return float((by_node[nodes[known]] ** 2).mean() / scale)
