"""A recorded stream's rows as a trace.

A row is a step's features, chosen outputs and scores, and then its ending, reward, lives and value.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Model, PolicyFeature
from policylens_common.display import action_names
from policylens_server.analysis.binning import LIVES
from policylens_server.models.actions import ActionSpace
from policylens_server.models.contract import Doubles
from policylens_server.traces import ranges
from policylens_server.traces.cells import spell
from policylens_server.traces.limits import MAX_CATEGORIES
from policylens_server.traces.trace import Action, Ending, Feature, Trace

ENDING, REWARD, LIVES_AFTER, VALUE = range(-4, 0)


def to_trace(model: Model, rows: Doubles, notes: Sequence[str]) -> Trace:
    """`model.imported.features` describes the features, even for a model that reads frames."""
    described = model.imported.features
    ends = np.cumsum([len(described), len(ActionSpace(model).parts), len(model.actions)])
    values, chosen, scores, _ = np.split(rows, ends, axis=1)
    endings = rows[:, ENDING].astype(np.int8)
    endings[-1] = endings[-1] or Ending.TRUNCATED

    columns = [_feature(*pair) for pair in zip(described, values.T, strict=True)]
    known = [feature.name for feature, _ in columns]
    if LIVES not in known and not np.isnan(rows[:, LIVES_AFTER]).all():
        columns.append((Feature(LIVES), _lives_before(rows[:, LIVES_AFTER], endings)))
    notes, unpaid = list(notes), np.isnan(rows[:, REWARD])
    if unpaid[:-1].any() and not unpaid.all():
        notes.append(f"No reward was sent for {unpaid.sum():,} steps, so theirs is 0.")
    trace = Trace(
        features=tuple(feature for feature, _ in columns),
        states=np.array([column for _, column in columns]).T,
        action_table=tuple(Action(*a) for a in enumerate(action_names(model))),
        actions=chosen[:, 0].astype(np.intp),
        endings=endings,
        rewards=None if unpaid.all() else np.nan_to_num(rows[:, REWARD]),
        values=rows[:, VALUE].copy() if np.isfinite(rows[:, VALUE]).all() else None,
        notes=tuple(notes),
    )
    return _with_actions(model, trace, chosen.astype(np.intp), scores.copy())


def _with_actions(model: Model, trace: Trace, chosen: NDArray[np.intp], scores: Doubles) -> Trace:
    """As the reader of files would give them."""
    actions = ActionSpace(model)
    if actions.amounts:
        names = [model.actions[part.start].removesuffix(" choice 0") for part in actions.parts]
        values = actions.values(scores.astype(np.float32), chosen).astype(np.float64)
        cut = ranges.choose_ranges(names, values, ranges.DEFAULT_RANGES)
        return ranges.with_amounts(trace, cut, values)
    if chosen.shape[1] > 1:
        starts = [part.start for part in actions.parts]
        seen, taken = np.unique(chosen - starts, axis=0, return_inverse=True)
        table = tuple(Action(n, str(tuple(parts))) for n, parts in enumerate(seen.tolist()))
        return replace(trace, action_table=table, actions=taken.ravel())
    if not actions.has_odds:
        values = scores.max(axis=1) if trace.values is None else trace.values
        return replace(trace, q_values=scores, values=values)
    return replace(trace, probabilities=scores)


def _feature(described: PolicyFeature, values: Doubles) -> tuple[Feature, Doubles]:
    """A category's values become indices. The model knows its categories as numbers."""
    numbers = np.union1d(np.array(described.categories, np.float64), values)
    if not described.categories or len(numbers) > max(MAX_CATEGORIES, len(described.categories)):
        return Feature(described.name, (), described.label), values
    feature = Feature(described.name, tuple(map(spell, numbers.tolist())), described.label)
    return feature, np.searchsorted(numbers, values).astype(np.float64)


def _lives_before(after: Doubles, endings: NDArray[np.int8]) -> Doubles:
    """A step's state has the lives that the step before left, or at a start, its own."""
    told = np.flatnonzero(~np.isnan(after))
    after = after[told[np.maximum(np.searchsorted(told, np.arange(len(after)), "right") - 1, 0)]]
    return np.where(np.roll(endings, 1) == Ending.CONTINUES, np.roll(after, 1), after)
