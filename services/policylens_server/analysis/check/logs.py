"""The two traces of a check, as columns of numbers that mean the same in both."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from policylens_server.analysis.arrays import Floats, Rows, subsample
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.traces.align import align
from policylens_server.traces.table import listing, plain
from policylens_server.traces.trace import Ending, Feature, Trace

MIN_STEPS, MIN_GOOD_STEPS, GOOD_STEPS_PER_FEATURE = 50, 500, 10
MAX_STEPS, MAX_GOOD_STEPS = 10_000, 40_000  # of a longer trace, the last are used
MAX_FEATURES, MAX_ACTIONS = 512, 64
ORDERED = 0.3  # in steps that are in order, some feature correlates so with its next value
_NUMBERED = re.compile(r"(obs|observations?|states?|features?|[fsx])?\d+")


@dataclass(frozen=True)
class Log:
    """The features come first. Then come the action's amounts, or a 0 or 1 for each choice."""

    values: Floats  # [columns, steps]; NaN where a repair has no value to give
    names: tuple[str, ...]
    features: int
    choices: tuple[int, ...]  # the number of each; none for amounts
    episodes: Rows  # [steps]
    rate: float = 1.0  # how many good steps one of these lasts

    @property
    def chooses(self) -> bool:
        return bool(self.choices)

    @property
    def sensors(self) -> range:
        return range(self.features)

    @property
    def actions(self) -> range:
        return range(self.features, len(self.names))

    @cached_property
    def rows(self) -> Rows:
        """The steps that are known, and whose next step is too."""
        known = ~np.isnan(self.values.sum(0))
        return np.flatnonzero(known[:-1] & known[1:] & (np.diff(self.episodes) == 0))

    @cached_property
    def starts(self) -> Rows:
        return np.flatnonzero(np.diff(self.episodes, prepend=-1))

    def at(self, columns: Sequence[int], rows: Rows) -> Floats:
        return self.values[np.array(columns)[:, None], rows]

    def steps(self, rows: Rows) -> tuple[Floats, Floats]:
        """Each column at `rows`, and how far it then moves in the time of one good step."""
        now = self.values.take(rows, 1)
        return now, (self.values.take(rows + 1, 1) - now) / self.rate

    @cached_property
    def spreads(self) -> Floats:
        """Each column's standard deviation, or 1 if it is constant."""
        values = self.values.take(self.rows, 1)
        return np.where(np.ptp(values, axis=1) > 0, values.std(1), 1)

    @cached_property
    def ranges(self) -> Floats:
        """[2, columns]: the least and the greatest value of each, but for a few outliers."""
        return np.nanquantile(self.values, [0.001, 0.999], axis=1)

    @cached_property
    def liveliness(self) -> Floats:
        """The share of steps on which each column changes."""
        return (self.steps(self.rows)[1] != 0).mean(1)

    @cached_property
    def echoes(self) -> set[tuple[int, int]]:
        """Each feature that only repeats the last action, with that action's column."""
        rows, first = subsample(self.rows, 200), self.features
        seen, done = self.values[:first, rows + 1], self.values[first:, rows]
        close = np.abs(seen[:, None] - done) <= 0.01 * self.spreads[first:, None]
        found = (close.mean(2) > 0.98) & (self.liveliness[:first, None] > 0.1)
        return {(feature, first + part) for feature, part in np.argwhere(found).tolist()}


def check_sizes(steps: int, good_steps: int, features: int) -> None:
    if features > MAX_FEATURES:
        raise LimitError(
            f"a check takes at most {MAX_FEATURES} features, not {features:,}; choose some with "
            "the `features` option"
        )
    least_good = max(MIN_GOOD_STEPS, GOOD_STEPS_PER_FEATURE * features)
    for which, count, least in ("deployed", steps, MIN_STEPS), ("good", good_steps, least_good):
        if count < least:
            raise InvalidInputError(
                f"the {which} trace has too few steps: a check needs {least:,}, and it has "
                f"{count:,} to use; record more episodes"
            )


def are_numbered(names: Sequence[str]) -> bool:
    """Whether they are such as `obs_0` and `obs_1`, which say only where a column stands."""
    return all(_NUMBERED.fullmatch(plain(name)) for name in names)


def match_features(deployed: Sequence[Feature], good: Sequence[Feature]) -> bool:
    """Whether they match by position. Refuses features that match neither so nor by name."""
    own, wanted = ([feature.name for feature in features] for features in (deployed, good))
    known = set(map(plain, own))
    if not (missing := [name for name in wanted if plain(name) not in known]):
        return False
    if not are_numbered(own) and not are_numbered(wanted):
        raise InvalidInputError(
            f"the deployed trace lacks the good one's {listing(missing)}; it has {listing(own)}. "
            "Rename its columns, or leave those out with the `ignore` option"
        )
    if len(own) != len(wanted):
        raise InvalidInputError(
            f"the deployed trace has {len(own)} features and the good one {len(wanted)}, and "
            "without names they can only be matched by position"
        )
    return True


class Pair(NamedTuple):
    deployed: Log
    good: Log
    like: Trace  # the good one, with the features and actions of both logs
    notes: list[str]


def matched(deployed: Trace, good: Trace) -> Pair:
    """The last steps of both, with the same features and actions."""
    notes, shown = [], {feature.name: feature.name for feature in good.features}
    if match_features(deployed.features, good.features):
        notes.append("One trace's features have no names, so they are matched by position.")
        if are_numbered(list(shown)):
            shown = {name: own.name for name, own in zip(shown, deployed.features, strict=True)}
        deployed = _renamed(deployed, good.features)
    wanted = {plain(feature.name) for feature in good.features}
    if extra := [f.name for f in deployed.features if plain(f.name) not in wanted]:
        notes.append(f"Left out, since the good trace lacks them: {listing(extra)}.")
    if words := [f.name for f in good.features if f.categories and f.numbers is None]:
        notes.append(f"Left out, since they are not numbers: {listing(words)}.")
        if len(words) == len(good.features):
            raise InvalidInputError("a check needs features that are numbers, and these are words")
    for which, trace, most in ("deployed", deployed, MAX_STEPS), ("good", good, MAX_GOOD_STEPS):
        if len(trace.states) > most:
            notes.append(f"Only the last of the {which} trace's {len(trace.states):,} steps count.")
    deployed, good = _last(deployed, MAX_STEPS), _last(good, MAX_GOOD_STEPS)
    numbers = tuple(Feature(f.name) for f in good.features if f.name not in words)
    good = align(good, replace(good, features=numbers))
    deployed = align(_with_amounts_of(deployed, good), good)
    good = replace(good, action_table=deployed.action_table)
    features = tuple(Feature(shown[feature.name]) for feature in numbers)
    first, second = (log_of(replace(trace, features=features)) for trace in (deployed, good))
    return Pair(first, second, good, notes)


def log_of(trace: Trace) -> Log:
    if trace.action_ranges:
        assert trace.continuous_actions is not None
        names, actions = trace.action_ranges.names, trace.continuous_actions.T
    else:
        names = tuple(
            f"action {a.name}" if a.name.isdigit() else a.name for a in trace.action_table
        )
        actions = (np.arange(len(names))[:, None] == trace.actions).astype(np.float64)
    if len(names) > MAX_ACTIONS:
        raise LimitError(
            f"a check takes at most {MAX_ACTIONS} actions or parts of one, not {len(names)}"
        )
    return Log(
        np.ascontiguousarray(np.vstack([trace.states.T, actions])),
        (*(feature.name for feature in trace.features), *names),
        len(trace.features),
        () if trace.action_ranges else tuple(action.number for action in trace.action_table),
        np.cumsum(np.roll(trace.endings != Ending.CONTINUES, 1)) - 1,
    )


def check_order(log: Log, which: str) -> None:
    """Refuses steps that do not follow from each other."""
    if 4 * len(log.rows) < len(log.episodes):
        cause = "most of its episodes have only one step"
    else:
        now, later = (log.values[: log.features, rows] for rows in (log.rows, log.rows + 1))
        varied = np.ptp(now, axis=1) > 0
        if not varied.any() or np.abs(correlations(now, later)).max() >= ORDERED:
            return
        cause = "no feature is like its value in the row before"
    raise InvalidInputError(
        f"the {which} trace's steps are not in order: {cause}. A check needs whole episodes, step "
        "after step; if environments ran side by side, name their column with the `env` option"
    )


def correlations(first: Floats, second: Floats) -> Floats:
    """Along the last axis; 0 where either is constant."""
    first, second = (side - side.mean(-1, keepdims=True) for side in (first, second))
    norms = np.sqrt((first**2).sum(-1) * (second**2).sum(-1))
    return (first * second).sum(-1) / np.maximum(norms, 1e-300)


def _renamed(trace: Trace, like: Sequence[Feature]) -> Trace:
    pairs = zip(trace.features, like, strict=True)
    return replace(trace, features=tuple(replace(own, name=other.name) for own, other in pairs))


def _last(trace: Trace, most: int) -> Trace:
    """From the start of an episode, unless that would lose half of the steps."""
    first = max(0, len(trace.states) - most)
    if first and len(ends := np.flatnonzero(trace.endings[first - 1 : first + most // 2])):
        first += int(ends[0])
    amounts = trace.continuous_actions
    return Trace(
        trace.features,
        trace.states[first:],
        trace.action_table,
        trace.actions[first:],
        trace.endings[first:],
        action_ranges=trace.action_ranges,
        continuous_actions=None if amounts is None else amounts[first:],
    )


def _with_amounts_of(trace: Trace, good: Trace) -> Trace:
    """With its action's parts in the good trace's order, where their names tell it."""
    if not good.action_ranges:
        return trace
    if not trace.action_ranges:
        # An agent that has gone astray may give only its limits, which are read as choices.
        try:
            table = np.array([a.name.strip("()").split(",") for a in trace.action_table], float)
        except ValueError:
            return trace
        amounts = table[trace.actions]
        return replace(trace, action_ranges=good.action_ranges, continuous_actions=amounts)
    own, wanted = trace.action_ranges.names, good.action_ranges.names
    if sorted(own) != sorted(wanted):
        return trace
    assert trace.continuous_actions is not None
    return replace(trace, continuous_actions=trace.continuous_actions[:, [*map(own.index, wanted)]])
