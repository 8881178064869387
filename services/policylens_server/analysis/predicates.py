"""A predicate spec, applied to a trace."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from policylens.v1.summary_pb2 import PredicateSpec, SpecReport
from policylens_server.analysis.amounts import amounts_of, notes_but_ranges
from policylens_server.analysis.arrays import Floats
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.expressions import column_of, parse
from policylens_server.analysis.messages import feature_messages
from policylens_server.analysis.spec import check_spec_alone
from policylens_server.analysis.tree import Holds
from policylens_server.errors import InvalidInputError, LimitError, naming
from policylens_server.traces import ranges
from policylens_server.traces.trace import Action, Feature, Trace

EXAMPLES = 3
MAX_TRUTHS = 500_000_000  # predicates × steps, at a byte each


@dataclass(frozen=True)
class Group:
    name: str
    predicates: tuple[Holds, ...]


def compile_groups(
    spec: PredicateSpec, features: Sequence[Feature], steps: int = 0
) -> tuple[Group, ...]:
    check_spec_alone(spec)
    name_features(features, spec)
    if steps * sum(len(group.predicates) for group in spec.groups) > MAX_TRUTHS:
        raise LimitError(f"{steps:,} steps allow at most {MAX_TRUTHS // steps} predicates")
    return tuple(
        Group(
            group.name or f"group {number}",
            tuple(compile_predicate(p.text, p.when, features) for p in group.predicates),
        )
        for number, group in enumerate(spec.groups, 1)
        if group.predicates
    )


def compile_predicate(text: str, when: str, features: Sequence[Feature]) -> Holds:
    with naming(f"predicate {text!r}"):
        return Holds(text, parse(when, features))


def with_names(trace: Trace, spec: PredicateSpec) -> Trace:
    """The trace in the spec's words for its features, and for its actions or their parts."""
    trace = replace(trace, features=name_features(trace.features, spec))
    return _name_parts(trace, spec) if trace.action_ranges else _name_actions(trace, spec)


def name_features(features: Sequence[Feature], spec: PredicateSpec) -> tuple[Feature, ...]:
    named = list(features)
    for name, label in spec.features.items():
        try:
            index = column_of(name, features)
        except InvalidInputError as error:
            raise InvalidInputError(f"the spec's `features`: {error}") from None
        named[index] = replace(named[index], label=label)
    return tuple(named)


def _name_parts(trace: Trace, spec: PredicateSpec) -> Trace:
    assert trace.action_ranges
    own = trace.action_ranges.names
    if not all(0 <= position < len(own) for position in spec.actions):
        return trace  # `spec_notes` says so
    names = tuple(spec.actions.get(position, name) for position, name in enumerate(own))
    renamed = replace(trace.action_ranges, names=names)
    return ranges.with_amounts(
        replace(trace, notes=notes_but_ranges(trace)), renamed, amounts_of(trace)
    )


def _name_actions(trace: Trace, spec: PredicateSpec) -> Trace:
    """Name the actions that the trace only numbers, and make one of those that share a name.

    Names from the trace are kept, since a spec's author cannot know how those were numbered.
    """
    names = [action_name(action, spec) for action in trace.action_table]
    named = merge_actions(trace, names)
    if shared := [repr(name) for name, count in Counter(names).items() if count > 1]:
        note = f"Actions that share a name count as one: {', '.join(shared)}."
        return replace(named, notes=(*trace.notes, note))
    return named


def merge_actions(trace: Trace, names: list[str]) -> Trace:
    """Renames the actions. Those that then share a name become one, under the first's number."""
    kept = list(dict.fromkeys(names))
    table = tuple(Action(trace.action_table[names.index(name)].number, name) for name in kept)
    if len(kept) == len(names):
        return replace(trace, action_table=table)
    merged = np.array([kept.index(name) for name in names])

    def pool(scores: Floats | None, how: np.ufunc) -> Floats | None:
        if scores is None:
            return None
        return np.column_stack([how.reduce(scores[:, merged == i], 1) for i in range(len(kept))])

    return replace(
        trace,
        action_table=table,
        actions=merged[trace.actions],
        probabilities=pool(trace.probabilities, np.add),
        q_values=pool(trace.q_values, np.maximum),
    )


def action_name(action: Action, spec: PredicateSpec) -> str:
    if action.name != str(action.number):
        return action.name
    return spec.actions.get(action.number, f"action {action.number}")


def check_spec(spec: PredicateSpec, trace: Trace) -> SpecReport:
    report = SpecReport(step_count=len(trace.actions), features=feature_messages(trace.features))
    episodes = Episodes(trace)
    for group in compile_groups(spec, trace.features, len(trace.actions)):
        entry = report.groups.add(name=group.name)
        true_counts = np.zeros(len(trace.actions), np.int16)
        for predicate in group.predicates:
            holds = predicate(trace.states)
            true_counts += holds
            entry.predicates.add(text=predicate.text, step_count=int(holds.sum()))
        uncovered = np.flatnonzero(true_counts == 0)
        entry.uncovered_count = len(uncovered)
        entry.uncovered_steps.extend(map(episodes.step, uncovered[:EXAMPLES].tolist()))
        entry.overlap_count = int((true_counts > 1).sum())
    return report


def spec_notes(spec: PredicateSpec, trace: Trace) -> list[str]:
    """Signs that the spec was written for other data."""
    notes = []
    groups = check_spec(spec, trace).groups
    if never := [repr(p.text) for group in groups for p in group.predicates if not p.step_count]:
        notes.append(f"Never true in this trace: {', '.join(never)}.")
    bare = [action.number for action in trace.action_table if action.name == str(action.number)]
    if spec.actions and (unnamed := [str(n) for n in bare if n not in spec.actions]):
        notes.append(f"The spec has no name for action {', '.join(unnamed)}; a list counts from 0.")
    parts = range(amounts_of(trace).shape[1])
    if parts and any(position not in parts for position in spec.actions):
        notes.append(
            f"The spec's `actions` are not used, since the action has {len(parts)} part(s)."
        )
    return notes
