"""The methods that the CAPS paper compares itself with, written afresh for summarizer_fidelity.py.

Each takes a trace and returns a function that gives the node of any state, from its features alone.
"""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from policylens_server.analysis.episodes import Episodes


def topin_veloso(trace, predicates, epsilon=0.1):
    """Abstract policy graphs: a node per action, split on the yes-or-no feature that matters most
    to the value, until none matters by more than `epsilon` standard deviations.

    The method needs yes-or-no features: the spec's predicates, or else each feature's quartiles.
    Its nodes are defined by action too, so a new state may fit several; it goes to the one that
    held most steps with the very same answers, or failing that, the largest.
    """
    quartiles = np.quantile(trace.states, [0.25, 0.5, 0.75], axis=0)

    def answers(states):
        if predicates:
            return np.column_stack([predicate(states) for predicate in predicates])
        return np.hstack([states < cuts for cuts in quartiles])

    known, values = answers(trace.states), trace.values / (trace.values.std() or 1)
    waiting = [(np.flatnonzero(trace.actions == a), {}) for a in np.unique(trace.actions)]
    nodes = []
    while waiting:
        rows, fixed = waiting.pop()
        importance = [
            abs(values[rows[yes]].mean() - values[rows[~yes]].mean()) * yes.std()
            if 0 < yes.sum() < len(rows)
            else 0
            for yes in known[rows].T
        ]
        best = int(np.argmax(importance))
        if importance[best] > epsilon:
            waiting += [(rows[known[rows, best] == b], fixed | {best: b}) for b in (False, True)]
        else:
            nodes.append((rows, fixed))

    def place(states):
        kinds, which = np.unique(answers(states), axis=0, return_inverse=True)
        claims = [
            (kinds[:, None] == known[rows]).all(axis=2).sum(axis=1)
            + (kinds[:, list(fixed)] == list(fixed.values())).all(axis=1) * len(rows) / len(known)
            for rows, fixed in nodes
        ]
        return np.argmax(claims, axis=0)[which]

    return place, len(nodes)


def zahavy(trace, clusters=10, window=2):
    """K-means over states and values, smoothed over neighbouring steps.

    The original clusters a t-SNE map of a network's activations. A trace has none, and t-SNE cannot
    place a new state, so this clusters the scaled features; a new state goes to the nearest centre.
    """
    points = np.column_stack([trace.states, trace.values])
    mean, spread = points.mean(axis=0), np.where(points.std(axis=0) > 0, points.std(axis=0), 1)
    episodes = Episodes(trace)
    first, last = episodes.first_rows[episodes.of_row], episodes.last_rows[episodes.of_row]
    near = np.clip(np.arange(len(points)) + np.arange(-window, window + 1)[:, None], first, last)
    smooth = ((points - mean) / spread)[near].mean(axis=0)
    clusters = min(clusters, len(np.unique(smooth, axis=0)))
    centres = KMeans(clusters, n_init=3, random_state=0).fit(smooth).cluster_centers_[:, :-1]

    def place(states):
        scaled = (states - mean[:-1]) / spread[:-1]
        return ((scaled[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)

    return place, clusters


def hayes_shah(predicates, states):
    """A label of what holds in every one of the states, as the CAPS paper describes the method."""
    return " and ".join(predicate.text for predicate in predicates if predicate(states).all())


def greedy_tree(trace, leaves):
    tree = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=0)
    return tree.fit(trace.states, trace.actions).apply, tree.get_n_leaves()


def forest(trace):
    """No graph, but a mark of what these features allow. Its "nodes" are the actions."""
    trees = RandomForestClassifier(60, min_samples_leaf=3, random_state=0)
    return trees.fit(trace.states, trace.actions).predict, None
