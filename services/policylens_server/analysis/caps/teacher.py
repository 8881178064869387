"""What a model adds to a graph: steps on which a correlate of its inputs no longer predicts.

A trace cannot tell the features that an agent acts on from those that merely go with them. So the
model is asked for its action in states whose features are mixed between rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from policylens_server.analysis.amounts import amounts_of
from policylens_server.analysis.arrays import Mask, Rows
from policylens_server.analysis.caps.scores import mean_explained
from policylens_server.analysis.correlates import STEPS, Relabel, mixed, unused_features
from policylens_server.analysis.episodes import Episodes
from policylens_server.traces.align import align
from policylens_server.traces.trace import Trace

REAL_STEPS, COPIES = 5000, 4  # each real step has three mixed copies


@dataclass(frozen=True)
class Teaching:
    steps: Trace  # some of the trace's states and then mixed ones, with the model's actions
    source_rows: Rows  # the row of the trace that each was made from
    real: Mask  # the steps that are not mixed
    unused: set[int]  # features
    agreement: float  # of the model with the trace: the share of actions, or of variance


def ask_model(trace: Trace, relabel: Relabel, prepare: Callable[[Trace], Trace]) -> Teaching:
    """`prepare` names and merges actions, as it does the trace's own."""

    def answers(steps: Trace) -> Trace:
        return prepare(align(relabel(steps), trace))

    episodes = Episodes(trace)
    rows = episodes.some_whole(REAL_STEPS)
    real = episodes.excerpt(rows)
    source_rows = np.tile(rows, COPIES)
    copies = episodes.excerpt(source_rows)
    states = np.vstack([real.states, mixed(copies.states[len(rows) :])])
    steps = answers(replace(copies, states=states))
    recorded = prepare(real)
    if (amounts := amounts_of(recorded)).size:
        agreement = mean_explained(amounts_of(steps)[: len(rows)], amounts)
    else:
        agreement = float(np.mean(steps.actions[: len(rows)] == recorded.actions))
    unused = unused_features(episodes.excerpt(episodes.some_whole(STEPS)), answers)
    is_real = np.arange(len(source_rows)) < len(rows)
    return Teaching(replace(steps, values=None), source_rows, is_real, unused, agreement)
