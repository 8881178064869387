"""From a trace to its diagnosis."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from policylens.v1.diagnosis_pb2 import Diagnosis, Finding
from policylens.v1.summary_pb2 import PredicateSpec
from policylens_server.analysis.concept_features import UNITS, concept_features
from policylens_server.analysis.diagnosis.candidates import CandidateFinder
from policylens_server.analysis.diagnosis.findings import FindingWriter
from policylens_server.analysis.diagnosis.risk_graph import add_graph
from policylens_server.analysis.diagnosis.segments import Segments, segments_of
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.failures import find_failures, parse_failed
from policylens_server.analysis.messages import action_messages, feature_messages
from policylens_server.analysis.predicates import Group, compile_groups, spec_notes, with_names
from policylens_server.child import ProgressCallback
from policylens_server.traces.trace import Feature, Trace

FEW_FAILURES = 10
ASSOCIATION = (
    "A trace shows only what goes with failure. To be sure of a cause, change the action there "
    "and play again."
)


def check_diagnosis(
    features: Sequence[Feature], steps: int, has_rewards: bool, spec: PredicateSpec, failed: str
) -> tuple[Group, ...]:
    """Refuses what can be refused before reading the steps. Gives the spec's groups."""
    if failed:
        parse_failed(failed, features, has_rewards)
    return compile_groups(spec, features, steps)


def diagnose(
    trace: Trace,
    spec: PredicateSpec | None = None,
    failed: str = "",
    progress: ProgressCallback = lambda done, stage: None,
) -> Diagnosis:
    spec = spec or PredicateSpec()
    rewarded = trace.rewards is not None
    groups = check_diagnosis(trace.features, len(trace.actions), rewarded, spec, failed)
    notes = spec_notes(spec, trace)
    named = with_names(replace(trace, states=np.asfortranarray(trace.states)), spec)
    episodes, failures = Episodes(named), find_failures(named, failed)
    segments = segments_of(episodes, failures)
    diagnosis = Diagnosis(
        step_count=len(trace.actions),
        episode_count=len(episodes.lengths),
        definition=failures.definition,
        stretch_steps=segments.stretch,
        failed_count=int(segments.failed.sum()),
        good_count=int((~segments.failed).sum()),
        features=feature_messages(named.features),
        actions=action_messages(named.action_table),
        notes=[*named.notes, *notes],
    )
    if diagnosis.failed_count and diagnosis.good_count:
        progress(0, "learning the agent's usual actions")
        finder = CandidateFinder(named, segments, groups)
        candidates = finder.find(lambda done: progress(0.1 + 0.8 * done, "searching"))
        diagnosis.findings.extend(FindingWriter(episodes, finder, groups).findings(candidates))
        if candidates:
            progress(0.9, "making the policy graph")
            add_graph(diagnosis, named, groups, finder, candidates)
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
    first = diagnosis.findings[0]
    if first.role == Finding.ROLE_LIKELY_CAUSE:
        return f"The likeliest cause: {first.label}."
    return f"No one choice stands out as the cause. The best sign of failure: {first.label}."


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
