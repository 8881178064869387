"""Traces whose right answers are known."""

from dataclasses import replace

import numpy as np

from policylens.v1.summary_pb2 import PredicateSpec
from policylens_server.analysis.caps.summarize import summarize
from policylens_server.traces import ranges
from policylens_server.traces.trace import Action, Ending, Feature, Trace


def make_trace(columns, actions, length=50, endings=None, **signals):
    """Episodes of `length` steps. A column of strings is a category."""
    features, states = [], []
    for name, values in columns.items():
        values = np.asarray(values)
        categories = ()
        if values.dtype.kind == "U":
            names, values = np.unique(values, return_inverse=True)
            categories = tuple(names.tolist())
        features.append(Feature(name, categories))
        states.append(values.astype(float))
    numbers, taken = np.unique(np.asarray(actions).astype(int), return_inverse=True)
    if endings is None:
        endings = np.zeros(len(taken))
        endings[length - 1 :: length] = endings[-1] = Ending.TERMINATED
    return Trace(
        features=tuple(features),
        states=np.column_stack(states),
        action_table=tuple(Action(n, str(n)) for n in numbers.tolist()),
        actions=taken,
        endings=np.asarray(endings, np.int8),
        **{name: np.asarray(values, float) for name, values in signals.items()},
    )


def with_amounts(trace, **parts):
    values = np.column_stack(list(parts.values()))
    chosen = ranges.choose_ranges(list(parts), values, 3)
    return ranges.with_amounts(replace(trace, notes=()), chosen, values)


def corner_trace(seed=0, steps=1000):
    """Action 2 where x > 0.5 and y < -0.2; else 7 where x > 0.5; else 1."""
    x, y, noise = np.random.default_rng(seed).uniform(-1, 1, (3, steps))
    actions = np.where(x > 0.5, np.where(y < -0.2, 2, 7), 1)
    return make_trace({"x": x, "y": y, "noise": noise}, actions)


def make_spec(*groups, actions=None):
    """Each group maps texts to expressions."""
    spec = PredicateSpec(actions=actions)
    for predicates in groups:
        group = spec.groups.add()
        for text, when in predicates.items():
            group.predicates.add(text=text, when=when)
    return spec


AWKWARD = [
    "<script>",
    '"];',
    "=1+1",
    "</script><img src=x onerror=alert(1)>",
    "\\N & &lt;",
    "{{7*7}}",
]


def awkward_summary():
    """A node for each awkward name, which is its predicate, its feature and its action."""
    kinds = np.arange(300) % len(AWKWARD)
    trace = make_trace({name: kinds == i for i, name in enumerate(AWKWARD)}, kinds)
    spec = make_spec({name: f"`{name}`" for name in AWKWARD}, actions=dict(enumerate(AWKWARD)))
    summary = summarize(trace, spec)
    summary.display_name = "</title><script>alert(1)</script>\x1b[2J"
    summary.notes.append("<b>note</b>\x00")
    assert {node.label for node in summary.nodes} == set(AWKWARD)
    return summary
