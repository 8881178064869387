"""Compares two agents: by their traces, or by asking both models about the same states."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens_server.analysis.amounts import amounts_of, part_messages
from policylens_server.analysis.caps.locate import MAX_NODES
from policylens_server.analysis.compare.amount_gaps import compare_amounts
from policylens_server.analysis.compare.choices import compare_choices
from policylens_server.analysis.compare.performance import results_of
from policylens_server.analysis.compare.same_states import compare_on_same_states
from policylens_server.analysis.compare.sentences import region_sentence
from policylens_server.analysis.correlates import STEPS, Relabel, echoes, unused_features
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.failures import lives_column
from policylens_server.analysis.messages import action_messages
from policylens_server.analysis.predicates import compile_groups, with_names
from policylens_server.errors import InvalidInputError
from policylens_server.traces.align import align
from policylens_server.traces.trace import Feature, Trace

REGIONS = 10
MOST_STATES = 100_000  # on which two models are run


def check_regions(regions: int) -> None:
    if not 1 <= regions <= MAX_NODES:
        raise InvalidInputError(f"regions must be from 1 to {MAX_NODES}, not {regions}")


def compare(
    first: Trace,
    second: Trace,
    spec: pb.PredicateSpec,
    regions: int = REGIONS,
    failed: str = "",
    same_seeds: bool = False,
) -> pb.Comparison:
    """From the actions that two traces record."""
    check_regions(regions)
    first, second = (with_names(trace, spec) for trace in _aligned(first, second))
    groups, avoided = compile_groups(spec, first.features), echoes(first) | echoes(second)
    method = compare_amounts if first.action_ranges else compare_choices
    comparison = method(first, second, groups, avoided, regions)
    comparison.MergeFrom(results_of(first, second, failed, same_seeds))
    return _finished(comparison, first, second)


def compare_models(
    models: tuple[Relabel, Relabel],
    states: Trace | None,
    plays: Sequence[Trace],
    spec: pb.PredicateSpec,
    regions: int = REGIONS,
    failed: str = "",
) -> pb.Comparison:
    """`plays` is empty, or has each model's play of the same seeds. Without `states`, both are
    asked about the states that either met there.
    """
    check_regions(regions)
    plays = _aligned(*plays) if plays else ()
    episodes = Episodes(states or _joined(*plays))
    asked = episodes.excerpt(episodes.some_whole(MOST_STATES))
    first, second = (with_names(t, spec) for t in _aligned(*(model(asked) for model in models)))
    few = episodes.excerpt(episodes.some_whole(STEPS))
    unused = set.intersection(*(unused_features(few, model) for model in models))
    groups = compile_groups(spec, first.features)
    comparison = compare_on_same_states(first, second, groups, unused, regions)
    if plays:
        comparison.MergeFrom(results_of(plays[0], plays[1], failed, same_seeds=True))
    return _finished(comparison, first, second)


def _finished(comparison: pb.Comparison, first: Trace, second: Trace) -> pb.Comparison:
    if first.action_ranges:
        amounts = np.vstack([amounts_of(first), amounts_of(second)])
        comparison.parts.extend(part_messages(first, amounts))
    else:
        comparison.actions.extend(action_messages(second.action_table))
    comparison.regions.sort(key=lambda r: (r.verdict, -r.first.share - r.second.share))
    for region in comparison.regions:
        region.sentence = region_sentence(comparison, region)
    return comparison


def _aligned(first: Trace, second: Trace) -> tuple[Trace, Trace]:
    """With the same features, and with each action under one number."""
    if lives_column(second.features) is None and (column := lives_column(first.features)):
        # Not every recording of a game has its lives, and they are no part of the agent's state.
        features = first.features[:column] + first.features[column + 1 :]
        first = replace(first, features=features, states=np.delete(first.states, column, axis=1))
    first = replace(first, features=_all_categories(first, second))
    return first, align(second, first)


def _all_categories(first: Trace, second: Trace) -> tuple[Feature, ...]:
    others = {feature.name: feature.categories for feature in second.features}
    return tuple(
        replace(f, categories=tuple(dict.fromkeys(f.categories + others.get(f.name, ()))))
        if f.categories
        else f
        for f in first.features
    )


def _joined(first: Trace, second: Trace) -> Trace:
    """The states of one and then of the other."""
    endings = np.concatenate([first.endings, second.endings])
    states, actions = np.vstack([first.states, second.states]), np.zeros(len(endings), np.intp)
    return Trace(first.features, states, second.action_table, actions, endings)
