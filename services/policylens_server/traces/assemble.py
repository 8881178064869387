"""From named columns to a trace: the one path that every format takes."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from policylens_server.errors import InvalidInputError
from policylens_server.traces import autoreset, cells, next_states, probabilities, shuffled, topics
from policylens_server.traces.actions import read_actions
from policylens_server.traces.clocks import is_clock
from policylens_server.traces.column_uses import column_uses
from policylens_server.traces.columns import Columns, Layout, feature_name, is_observed, lay_out
from policylens_server.traces.episodes import arrange, note_unmarked_endings
from policylens_server.traces.limits import MAX_CATEGORIES, MAX_COLUMNS, check_lengths
from policylens_server.traces.table import Column, Table, composed, listing, plain, quote
from policylens_server.traces.trace import Feature, Trace


def assemble_trace(table: Table, mapping: Columns) -> Trace:
    check_names((column.name for column in table.columns if column.name), "columns")
    table, layout = _row_per_step(table, mapping)
    order, endings = arrange(table, layout)
    is_camera = len(layout.features) > MAX_COLUMNS  # a policy's; too wide to search in pairs
    next_values = [] if is_camera else next_states.find_next_values(layout, order, endings)
    if not (
        is_camera or mapping.lists_features or len(mapping.feature_names) == len(layout.features)
    ):
        next_states.leave_out(table, layout, next_values)
        shuffled.leave_out_next_states(table, layout, order)
        probabilities.leave_out(table, layout)
        episodes = int(np.count_nonzero(endings))
        others = [column for column in layout.features if not is_observed(column)]
        layout.leave_out([c for c in others if is_clock(c, order, episodes)], "Taken as a clock")
    next_states.cut_episodes(layout, next_values, order, endings)
    note_unmarked_endings(layout, endings)

    names = list(map(composed, mapping.feature_names)) or list(map(feature_name, layout.features))
    if len(names) != len(layout.features):
        raise InvalidInputError(
            f"`feature_names` has {len(names)} names for {len(layout.features)} features: "
            + listing(map(feature_name, layout.features))
        )
    check_names(names, "features")
    check_lengths(names)

    features = []
    states = np.empty((table.steps, len(names)), order="F")  # it is written and read by column
    for i, (name, column) in enumerate(zip(names, layout.features, strict=True)):
        categories, values = _feature(table, layout, column)
        features.append(Feature(name, categories, "" if mapping.feature_names else column.label))
        states[:, i] = values[order]

    if words := [feature.name for feature in features if feature.categories]:
        layout.notes.append(f"Read as categories: {listing(words)}.")

    choices = read_actions(table, layout, mapping)
    check_names((action.name for action in choices.table), "actions")
    rewards, state_values = (
        cells.numbers(table, found) if (found := layout.one(role)) else None
        for role in ("reward", "value")
    )
    if state_values is None and choices.q_values is not None:
        state_values = choices.q_values.max(axis=1)
        layout.notes.append("The value of a state is taken as its largest Q-value.")

    categorical = {c.name for c, f in zip(layout.features, features, strict=True) if f.categories}

    def ordered(array: NDArray[np.float64] | None) -> NDArray[np.float64] | None:
        return None if array is None else array[order]

    return Trace(
        features=tuple(features),
        states=states,
        action_table=choices.table,
        actions=choices.taken[order],
        endings=endings,
        rewards=ordered(rewards),
        values=ordered(state_values),
        probabilities=ordered(choices.probabilities),
        q_values=ordered(choices.q_values),
        notes=tuple(layout.notes),
        action_ranges=choices.ranges,
        continuous_actions=ordered(choices.continuous),
        columns=column_uses(table, layout, categorical, bool(choices.ranges)),
    )


def assemble_states(table: Table, features: Sequence[Feature]) -> NDArray[np.float64]:
    known = [(c, feature_name(c), plain(feature_name(c))) for c in table.columns]
    states = np.empty((table.steps, len(features)), order="F")
    for i, feature in enumerate(features):
        column = _column_of(known, feature.name)
        if feature.categories:
            text = cells.as_text(table, column)
            states[:, i] = category_indices(text.labels, feature.categories)[text.codes]
        else:
            states[:, i] = cells.numbers(table, column)
    return states


def category_indices(labels: Sequence[str], categories: Sequence[str]) -> NDArray[np.intp]:
    """-1 for a label that is no category. `Left` finds `left`, and `1` finds `1.0` or `True`."""

    def loosely(label: str) -> float | str:
        return cells.fold(label) if np.isnan(number := cells.parse(label)) else number

    exact = {category: i for i, category in enumerate(categories)}
    loose = {loosely(category): i for i, category in enumerate(categories)}
    return np.array([exact.get(label, loose.get(loosely(label), -1)) for label in labels], np.intp)


def check_names(names: Iterable[str], kind: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidInputError(f"{count} {kind} are named {quote(name)}")
        if not name:
            raise InvalidInputError(f"one of the {kind} has no name")


def _row_per_step(table: Table, mapping: Columns) -> tuple[Table, Layout]:
    layout = lay_out(table, mapping)
    for rewrite in (topics.by_action, autoreset.without_resets):
        if (rewritten := rewrite(table, layout)) is not table:
            table, layout = rewritten, lay_out(rewritten, mapping)
    return table, layout


def _feature(
    table: Table, layout: Layout, column: Column
) -> tuple[tuple[str, ...], NDArray[np.float64]]:
    declared = column.name in layout.categorical
    if (space := column.discrete) and np.isin(values := cells.numbers(table, column), space).all():
        return tuple(map(str, space)), values - space.start
    if declared or cells.holds_words(column):
        text = cells.categories(table, column, MAX_CATEGORIES, declared=declared)
        return tuple(text.labels), text.codes.astype(np.float64)
    advice = "; correct it, or name the column in `categorical` or `ignore`"
    return (), cells.numbers(table, column, advice)


def _column_of(known: list[tuple[Column, str, str]], name: str) -> Column:
    """`known` has each column with its name as a feature, exact and plain."""
    wanted = plain(name)
    for matches in (
        [c for c, own, _ in known if c.source and own == name],
        [c for c, _, _ in known if c.name == name],
        [c for c, _, loose in known if loose == wanted != ""],
    ):
        if len(matches) > 1:
            raise InvalidInputError(f"{len(matches)} columns are named {quote(name)}")
        if matches:
            return matches[0]
    present = listing(own for _, own, _ in known)
    raise InvalidInputError(f"there is no column {quote(name)}; the columns are {present}")
