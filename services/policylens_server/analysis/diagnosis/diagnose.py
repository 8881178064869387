"""From a trace to its diagnosis."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from policylens.v1.diagnosis_pb2 import Diagnosis, Finding
from policylens.v1.summary_pb2 import PredicateSpec
from policylens_server.analysis.amounts import amounts_of, notes_but_ranges, part_messages
from policylens_server.analysis.concept_features import UNITS, concept_features
from policylens_server.analysis.diagnosis.candidates import CandidateFinder
from policylens_server.analysis.diagnosis.expected_returns import from_baseline, from_world
from policylens_server.analysis.diagnosis.findings import FindingWriter
from policylens_server.analysis.diagnosis.risk_graph import add_graph
from policylens_server.analysis.diagnosis.segments import Segments, segments_of
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.expressions import column_of
from policylens_server.analysis.failures import find_failures, parse_failed
from policylens_server.analysis.messages import action_messages, feature_messages
from policylens_server.analysis.predicates import Group, compile_groups, spec_notes, with_names
from policylens_server.child import ProgressCallback
from policylens_server.errors import InvalidInputError
from policylens_server.traces.trace import Feature, Trace

FEW_FAILURES = 10
ASSOCIATION = (
    "A trace shows only what goes with failure. To be sure of a cause, change the action there "
    "and play again."
)


def check_diagnosis(
    features: Sequence[Feature],
    steps: int,
    has_rewards: bool,
    spec: PredicateSpec,
    failed: str,
    baseline: str,
) -> tuple[Group, ...]:
    """Refuses what can be refused before reading the steps. Gives the spec's groups."""
    if failed:
        parse_failed(failed, features, has_rewards)
    if baseline:
        _baseline_column(baseline, features, has_rewards)
    return compile_groups(spec, features, steps)


def _baseline_column(name: str, features: Sequence[Feature], has_rewards: bool) -> int:
    try:
        column = column_of(name, features)
    except InvalidInputError as error:
        raise InvalidInputError(f"the baseline must be among the features: {error}") from None
    if features[column].categories:
        raise InvalidInputError(f"the baseline {name!r} must hold numbers, not categories")
    if not has_rewards:
        raise InvalidInputError("the trace has no rewards to set against the baseline")
    return column


def diagnose(
    trace: Trace,
    spec: PredicateSpec | None = None,
    failed: str = "",
    progress: ProgressCallback = lambda done, stage: None,
    baseline: str = "",
) -> Diagnosis:
    spec = spec or PredicateSpec()
    rewarded = trace.rewards is not None
    groups = check_diagnosis(trace.features, len(trace.actions), rewarded, spec, failed, baseline)
    notes = spec_notes(spec, trace)
    named = with_names(replace(trace, states=np.asfortranarray(trace.states)), spec)
    episodes = Episodes(named)
    ignored = [_baseline_column(baseline, trace.features, rewarded)] if baseline else []
    expected = from_baseline(episodes, ignored[0]) if baseline else from_world(episodes)
    failures = find_failures(named, failed, expected)
    segments = segments_of(episodes, failures)
    if expected and not segments.stretch:
        notes.append(expected.note)
    diagnosis = Diagnosis(
        step_count=len(trace.actions),
        episode_count=len(episodes.lengths),
        definition=failures.definition,
        stretch_steps=segments.stretch,
        failed_count=int(segments.failed.sum()),
        good_count=int((~segments.failed).sum()),
        features=feature_messages(named.features),
        actions=action_messages(named.action_table),
        parts=part_messages(named, amounts_of(named)),
        notes=[*notes_but_ranges(named), *notes],
    )
    if diagnosis.failed_count and diagnosis.good_count:
        progress(0, "learning the agent's usual actions")
        finder = CandidateFinder(named, segments, groups, ignored)
        candidates = finder.find(
            expected.levers if expected else (),
            lambda done: progress(0.1 + 0.8 * done, "searching"),
        )
        found = FindingWriter(episodes, finder, groups, expected).findings(candidates)
        diagnosis.findings.extend(finding for finding, _ in found)
        if found:
            progress(0.9, "making the policy graph")
            add_graph(diagnosis, named, groups, finder, [candidate for _, candidate in found])
    diagnosis.verdict = _verdict(diagnosis)
    diagnosis.notes.extend(_notes(diagnosis, trace, segments))
    return diagnosis


def _verdict(diagnosis: Diagnosis) -> str:
    advice = "To count other episodes as failed, give your own definition of failure."
    if not diagnosis.failed_count:
        return f"Nothing failed. {advice}"
    if not diagnosis.good_count:
        return f"Everything failed, so there is nothing to compare with. {advice}"
    if not diagnosis.findings:
        few = min(diagnosis.failed_count, diagnosis.good_count) < FEW_FAILURES
        return (
            "Nothing holds up: no situation leads to failure far more often than chance allows. "
            + (
                "With so few to compare, only a glaring flaw could show, so record more episodes."
                if few
                else "The failures may be luck, or their cause may not be in the trace."
            )
        )
    first = diagnosis.findings[0]  # likely causes come first
    if first.role == Finding.ROLE_LIKELY_CAUSE:
        return f"The likeliest cause: {first.label}."
    sign = "The first sign" if first.role == Finding.ROLE_EARLY_SIGN else "The clearest symptom"
    return f"No one choice stands out as the cause. {sign} of failure: {first.label}."


def _notes(diagnosis: Diagnosis, trace: Trace, segments: Segments) -> list[str]:
    notes = []
    if segments.stretch:
        notes.append(
            f"The {segments.stretch:,} steps before each failure are a failed stretch. They are "
            "compared with the trace's other stretches of that length."
        )
    elif left_out := diagnosis.episode_count - len(segments.lengths):
        notes.append(f"{left_out:,} episode(s) that the recording cut short are left out.")
    if diagnosis.findings:
        if diagnosis.failed_count < FEW_FAILURES:
            notes.append(f"With only {diagnosis.failed_count} failures, every bound is rough.")
        notes += [UNITS] * bool(concept_features(trace.features)) + [ASSOCIATION]
    return notes
