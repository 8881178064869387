"""Logs with each topic on rows of its own, as PlotJuggler and other readers of ROS bags write them.

A step is an action with the latest state, and with the rewards and flags that come before the next.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from policylens_server.errors import InvalidInputError
from policylens_server.traces import cells
from policylens_server.traces.columns import OUTCOMES, Layout
from policylens_server.traces.table import Column, Table, Text, quote

PLOTJUGGLER_CLOCK = "__time"
SCORES = ("value", "probabilities", "q_values", "action_name")  # sent just before or after it

Rows = NDArray[np.intp]


def by_action(table: Table, layout: Layout) -> Table:
    """The table itself, unless it has such rows. A few empty cells are a fault, and stay one."""
    if "action" not in layout.roles:
        return table
    acts = np.logical_or.reduce([_filled(table, c) for c in layout.roles["action"]])
    is_plotjuggler = any(column.name == PLOTJUGGLER_CLOCK for column in table.columns)
    if not acts.any() or (acts.all() and not is_plotjuggler):
        return table
    sent = {column.name: _filled(table, column) for column in layout.features}
    lacking = [(acts & ~filled).sum() for filled in sent.values() if filled.any()]
    is_sparse = is_plotjuggler and (any(lacking) or not acts.all())
    if not (is_sparse or 2 * max(lacking, default=0) > acts.sum()):
        return table

    actions = np.flatnonzero(acts)
    last = max(sent, key=lambda name: sent[name].argmax())
    steps = actions[actions >= sent[last].argmax()]
    if 2 * len(steps) < len(actions):
        raise InvalidInputError(
            f"column {quote(last)} is empty until {table.place(int(sent[last].argmax()))}, after "
            "most of the actions; if it is no part of the state, name it in `ignore`"
        )
    note = "Topics are on rows of their own, so a step is an action with the latest state."
    if early := len(actions) - len(steps):
        note += f" Left out {early:,} action(s) from before the first {quote(last)}."
    roles = {id(column): role for role, columns in layout.roles.items() for column in columns}
    columns = [_at(table, column, roles.get(id(column), ""), steps) for column in table.columns]
    return replace(table.take(steps, note), columns=columns)


def _at(table: Table, column: Column, role: str, steps: Rows) -> Column:
    sent = np.flatnonzero(_filled(table, column))
    if role == "action" or not len(sent):
        return column.take(steps)
    if role in OUTCOMES:
        sent = sent[sent >= steps[0]]
        messages = replace(table, columns=[column]).take(sent)
        (its,) = messages.columns
        values = cells.numbers(messages, its) if role == "reward" else cells.flags(messages, its)
        totals = np.bincount(np.searchsorted(steps, sent, "right") - 1, values, len(steps))
        return replace(column, cells=totals if role == "reward" else totals > 0)
    if role in SCORES:
        return column.take(sent[np.searchsorted((sent[:-1] + sent[1:]) / 2, steps)])
    return column.take(sent[np.maximum(np.searchsorted(sent, steps, "right") - 1, 0)])


def _filled(table: Table, column: Column) -> NDArray[np.bool_]:
    values = column.cells
    if isinstance(values, Text):
        is_filled = np.array([label.casefold() not in ("", "nan") for label in values.labels])
        return is_filled.take(values.codes)
    return ~np.isnan(values) if isinstance(values, np.ndarray) else np.ones(table.steps, np.bool_)
