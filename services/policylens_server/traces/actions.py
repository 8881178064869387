"""The action columns as a table of actions, with the probability or Q-value of each."""

import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.traces import cells, ranges
from policylens_server.traces.columns import AMOUNTS, PER_ACTION, STACKED, Columns, Layout, split
from policylens_server.traces.limits import MAX_ACTIONS
from policylens_server.traces.table import Column, Table, listing, plain, quote
from policylens_server.traces.trace import Action, ActionRanges, masked

FEW_VALUES = 12  # fractions such as -0.5, 0 and 0.5 are still a choice among a few
MANY_PARTS = 8


@dataclass(frozen=True)
class Choices:
    """What the agent did at each row of the file."""

    table: tuple[Action, ...]
    taken: NDArray[np.intp]
    numbered: bool = False  # the file itself gives the numbers
    ranges: ActionRanges | None = None
    continuous: NDArray[np.float64] | None = None
    probabilities: NDArray[np.float64] | None = None
    q_values: NDArray[np.float64] | None = None


def read_actions(table: Table, layout: Layout, mapping: Columns) -> Choices:
    if "action" not in layout.roles:
        return Choices((), np.zeros(table.steps, np.intp))
    range_count = mapping.action_ranges or (ranges.DEFAULT_RANGES if mapping.having(AMOUNTS) else 0)
    if mapping.policy_values and len(layout.roles["action"]) > 1:
        range_count = range_count or ranges.DEFAULT_RANGES  # a policy is compared part by part
    choices = _choices(table, layout, range_count)
    scored = [role for role in PER_ACTION if role in layout.roles]
    if scored and (choices.ranges or len(layout.roles["action"]) > 1):
        names = listing(column.name for role in scored for column in layout.roles[role])
        layout.notes.append(f"Not used with such actions, unless named in `features`: {names}.")
        return choices
    scores = {role: _by_action(table, choices, role, layout.roles[role]) for role in scored}
    if scores:
        choices = _with_scores(table, choices, scores)
    if choices.q_values is not None and (rows := masked(choices.q_values).any(axis=1).sum()):
        layout.notes.append(
            f"At {rows:,} step(s), a very low Q-value is taken to mark a forbidden action."
        )
    return _with_names(table, layout, choices) if choices.numbered else choices


def _choices(table: Table, layout: Layout, range_count: int) -> Choices:
    if range_count and not 2 <= range_count <= ranges.MOST_GROUPS:
        raise InvalidInputError(f"`action_ranges` must be from 2 to {ranges.MOST_GROUPS}")
    columns = layout.roles["action"]
    declared = any(column.name in layout.categorical for column in columns)
    if declared or any(map(cells.holds_words, columns)):
        return _named(table, columns, declared)

    advice = "; if the actions are names, name the column in `categorical`"
    values = np.column_stack([cells.numbers(table, column, advice) for column in columns])
    whole = bool((values == values.round()).all())
    if not range_count:
        _check_not_stacked(table, layout, whole)
    if range_count or (not whole and len(np.unique(values)) > min(FEW_VALUES, table.steps / 2)):
        names = [column.name.removeprefix(f"{column.source}.") for column in columns]
        if len(columns) == 1 and columns[0].name == f"{columns[0].source}_0":
            names = [columns[0].source]
        chosen = ranges.choose_ranges(names, values, range_count or ranges.DEFAULT_RANGES)
        layout.notes.append(ranges.describe(chosen))
        taken = ranges.group(chosen, values)
        return Choices(ranges.action_table(chosen), taken, ranges=chosen, continuous=values)
    if not whole or len(columns) > 1 or np.abs(values).max() >= 2**31:
        return _named(table, columns, declared)
    seen, taken = np.unique(values[:, 0].astype(np.intp), return_inverse=True)
    _check_count(len(seen))
    return Choices(tuple(Action(n, str(n)) for n in seen.tolist()), taken, numbered=True)


def _check_not_stacked(table: Table, layout: Layout, whole: bool) -> None:
    """Arrays of [episodes, steps] read as a few steps, each with an action of many parts."""
    parts, features = len(layout.roles["action"]), len(layout.features)
    if parts < 2 or (features % parts and features % (parts + 1)):  # with a last observation
        return
    alone = len(layout.roles) == 1  # no reward or flag shows that a row is one step
    if parts >= MANY_PARTS and sum([alone, whole, parts > table.steps]) >= 2:
        raise InvalidInputError(f"each row has {parts} actions, {STACKED}")
    if alone and features == parts:
        layout.notes.append(
            f"Each row is read as one step, whose action has {parts} parts. If it is {parts} "
            "environments side by side, give each step its own row, with an `env` column."
        )


def _named(table: Table, columns: list[Column], declared: bool) -> Choices:
    """One action for each name or, where an action has several parts, each combination seen."""
    taken = np.zeros(table.steps, np.intp)
    parts = []
    for column in columns:
        _check_count(len(cells.as_text(table, column).labels))
        parts.append(part := cells.categories(table, column, MAX_ACTIONS, declared=declared))
        combined = taken * len(part.labels) + part.codes
        _, first_rows, taken = np.unique(combined, return_index=True, return_inverse=True)
        _check_count(len(first_rows))
    names = [", ".join(part.labels[part.codes[row]] for part in parts) for row in first_rows]
    names = [f"({name})" if len(parts) > 1 else name for name in names]
    return Choices(tuple(Action(number, name) for number, name in enumerate(names)), taken)


def _key(choices: Choices, action: Action) -> int | str:
    return action.number if choices.numbered else action.name


def _by_action(
    table: Table, choices: Choices, role: str, columns: list[Column]
) -> dict[int | str, Column]:
    """Match columns such as `prob_0` or `q_left` with the actions that they score."""
    _check_count(len(columns))
    tails = [dict(split(column.name)) for column in columns]
    prefix = max(set(tails[0]).intersection(*tails), key=len, default=None)
    suffixes = [tail.get(prefix or "", "") for tail in tails]
    keys: list[int | str]
    if choices.numbered:
        keys = [int(s) for s in suffixes if re.fullmatch(r"-?\d{1,9}", s)]
    else:
        exact = {action.name for action in choices.table}
        spelt = {plain(name): name for name in sorted(exact)}
        keys = [s if s in exact else spelt.get(plain(s), s) for s in suffixes]
    missing = [i for i, action in enumerate(choices.table) if _key(choices, action) not in keys]
    names = listing(column.name for column in columns)
    advice = f"name each after its action or, if they are not {role}, in `features` or `ignore`"
    if len(set(keys)) < len(columns):
        raise InvalidInputError(f"cannot tell which action each of {names} is for; {advice}")
    if missing:
        row = int(np.isin(choices.taken, missing).argmax())
        action = quote(choices.table[choices.taken[row]].name)
        raise InvalidInputError(
            f"{table.place(row)}: action {action} has no column among {names}; {advice}"
        )
    return dict(zip(keys, columns, strict=True))


def _with_scores(
    table: Table, choices: Choices, scores: dict[str, dict[int | str, Column]]
) -> Choices:
    """The scores also list the actions that were never taken."""
    first, *others = scores.values()
    if any(other.keys() != first.keys() for other in others):
        raise InvalidInputError("the probabilities and the Q-values are for different actions")
    keys = sorted(first) if choices.numbered else list(first)
    actions = tuple(Action(k if isinstance(k, int) else i, str(k)) for i, k in enumerate(keys))
    moved = np.array([keys.index(_key(choices, action)) for action in choices.table])
    taken = moved[choices.taken]
    arrays = {
        role: np.column_stack(
            [
                cells.q_values(table, columns[key], taken == index)
                if role == "q_values"
                else cells.numbers(table, columns[key])
                for index, key in enumerate(keys)
            ]
        )
        for role, columns in scores.items()
    }
    if (chances := arrays.get("probabilities")) is not None:
        # The tolerance lets through probabilities that were rounded to two decimals.
        wrong = (chances < 0).any(axis=1) | (abs(chances.sum(axis=1) - 1) > 0.05)
        if wrong.any():
            raise InvalidInputError(
                f"{table.place(int(wrong.argmax()))}: the probabilities "
                f"{listing(c.name for c in first.values())} must be 0 or more and sum to 1; "
                "if they are logits or percentages, convert them or name them in `ignore`"
            )
        chances /= chances.sum(axis=1, keepdims=True)
    return replace(
        choices,
        table=actions,
        taken=taken,
        probabilities=chances,
        q_values=arrays.get("q_values"),
    )


def _with_names(table: Table, layout: Layout, choices: Choices) -> Choices:
    names = dict(enumerate(table.action_names))
    if column := layout.one("action_name"):
        text = cells.categories(table, column, MAX_ACTIONS, declared=True)
        _, first_rows, seen = np.unique(choices.taken, return_index=True, return_inverse=True)
        if (changed := text.codes != text.codes[first_rows][seen]).any():
            raise table.refuse(column, changed.argmax(), "this action had another name before")
        for row in first_rows:
            names[choices.table[choices.taken[row]].number] = text.labels[text.codes[row]]
    elif names and (unnamed := [a.name for a in choices.table if a.number not in names]):
        raise InvalidInputError(f"its {len(names)} action_names have none for action {unnamed[0]}")
    actions = tuple(Action(a.number, names.get(a.number, a.name)) for a in choices.table)
    return replace(choices, table=actions)


def _check_count(actions: int) -> None:
    if actions > MAX_ACTIONS:
        raise LimitError(
            f"it has more than {MAX_ACTIONS} different actions, which is the limit; "
            "if they are amounts, group them with the `action_ranges` option"
        )
