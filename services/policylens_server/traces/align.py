"""Express one trace in the terms of another, to hold it out or to compare the two."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from policylens_server.errors import InvalidInputError
from policylens_server.traces import ranges
from policylens_server.traces.assemble import category_indices
from policylens_server.traces.cells import spell
from policylens_server.traces.table import listing, plain, quote
from policylens_server.traces.trace import Action, Feature, Trace


def align(trace: Trace, like: Trace) -> Trace:
    """`trace` with the features, categories and actions of `like`, without per-action scores.

    Each file numbers its own categories, named actions and ranges, so two traces' numbers cannot be
    compared as they are. A category that `like` lacks becomes -1; an action that it lacks is added
    at the end of the table.
    """
    table, actions = _actions(trace, like)
    return replace(
        trace,
        features=like.features,
        states=np.column_stack([_column(trace, feature) for feature in like.features]),
        action_table=table,
        actions=actions,
        action_ranges=like.action_ranges,
        probabilities=None,
        q_values=None,
    )


def _column(trace: Trace, wanted: Feature) -> NDArray[np.float64]:
    names = [feature.name for feature in trace.features]
    found = [i for i, name in enumerate(names) if name == wanted.name]
    found = found or [i for i, name in enumerate(names) if plain(name) == plain(wanted.name)]
    if len(found) != 1:
        raise InvalidInputError(
            f"the second trace has no feature {quote(wanted.name)}; it has {listing(names)}"
        )
    values, labels = trace.states[:, found[0]], trace.features[found[0]].categories
    if not wanted.categories:
        if (numbers := trace.features[found[0]].numbers) is not None:
            return numbers[values.astype(np.intp)]
        if labels:
            raise InvalidInputError(
                f"{quote(wanted.name)} holds numbers in one trace and categories in the other"
            )
        return values
    codes = values.astype(np.intp)
    if not labels:
        seen, codes = np.unique(values, return_inverse=True)
        labels = tuple(map(spell, seen.tolist()))
    return category_indices(labels, wanted.categories)[codes].astype(np.float64)


def _actions(trace: Trace, like: Trace) -> tuple[tuple[Action, ...], NDArray[np.intp]]:
    if trace.action_ranges or like.action_ranges:
        values = trace.continuous_actions
        if values is None or not like.action_ranges:
            raise InvalidInputError(
                "only one of the traces has continuous actions; read both with `action_ranges`"
            )
        if values.shape[1] != len(like.action_ranges.names):
            raise InvalidInputError("the traces' actions have different numbers of parts")
        return like.action_table, ranges.group(like.action_ranges, values)

    # A bare number in either trace can only be matched by number.
    by_number = any(all(a.name == str(a.number) for a in t.action_table) for t in (trace, like))
    table = list(like.action_table)
    moved = category_indices([a.name for a in trace.action_table], [a.name for a in table])
    numbers = [action.number for action in table]
    for i, action in enumerate(trace.action_table):
        if moved[i] >= 0:
            continue
        if (by_number or action.name == str(action.number)) and action.number in numbers:
            moved[i] = numbers.index(action.number)
        else:
            taken = {known.number for known in table}
            number = max(taken) + 1 if action.number in taken else action.number
            moved[i] = len(table)
            table.append(Action(number, action.name))
    return tuple(table), moved[trace.actions]
