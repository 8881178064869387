"""Which candidates are causes, which are signs or symptoms, and the order that follows."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from policylens.v1.diagnosis_pb2 import Finding
from policylens_server.analysis.diagnosis.candidates import Candidate, CandidateFinder

Role: TypeAlias = "Finding.Role.ValueType"

# How odd a choice must be to count as a cause: well before the failure, and just before it.
FAIRLY_ODD, VERY_ODD = 0.4, 0.7
LAST_STEPS = 8
CRASH_STEPS = 2  # a jump this near to the failure is the failure itself


def ranked_with_roles(
    finder: CandidateFinder, candidates: Sequence[Candidate]
) -> list[tuple[Candidate, Role]]:
    """The best cause of each group of failures, surest first; then their rivals; then the rest."""
    leading, rivals, rest = [], [], []
    for rank, candidate in enumerate(candidates):
        above = candidates[:rank]
        rivalled = [other for other in above if finder.same_failures(candidate, other)]
        role = _role(finder, candidate, above, rivalled)
        if role != Finding.ROLE_LIKELY_CAUSE:
            rest.append((candidate, role))
        elif rivalled:
            rivals.append((candidate, role))
        else:
            leading.append((candidate, role))
    return [*sorted(leading, key=lambda pair: -pair[0].evidence), *rivals, *rest]


def is_stuck(finder: CandidateFinder, candidate: Candidate) -> bool:
    return bool(finder.loops.circling[candidate.failing].mean() > 0.5)


def _role(
    finder: CandidateFinder,
    candidate: Candidate,
    above: Sequence[Candidate],
    rivals: Sequence[Candidate],
) -> Role:
    segments, steps = finder.segments, candidate.failing
    follows = any(finder.comes_after(candidate, other) for other in above)
    lead = np.median(segments.leads[steps])
    if candidate.jump:
        return Finding.ROLE_SYMPTOM if follows or lead < CRASH_STEPS else Finding.ROLE_EARLY_SIGN
    # A jump throws the agent into states that good segments do not know, where all seems odd.
    if any(rival.jump and not finder.comes_after(rival, candidate) for rival in rivals):
        return Finding.ROLE_SYMPTOM
    late = follows or lead < min(LAST_STEPS, np.median(segments.ages[steps]) / 3)
    # A loop proves that one of its steps is wrong, so only the best rule gains from that.
    oddness = finder.oddness if rivals else finder.blame
    # Amounts seem fairly odd where a sound agent eases off, in states that few good ones reach.
    if oddness[steps].mean() > (VERY_ODD if late or finder.trace.action_ranges else FAIRLY_ODD):
        return Finding.ROLE_LIKELY_CAUSE
    if late or is_stuck(finder, candidate):
        return Finding.ROLE_SYMPTOM
    if not rivals and _choice_matters(finder, candidate):
        return Finding.ROLE_LIKELY_CAUSE
    return Finding.ROLE_EARLY_SIGN


def _choice_matters(finder: CandidateFinder, candidate: Candidate) -> bool:
    """Whether segments that met the same states, and chose otherwise, failed far less."""
    segment = finder.segments.of_step
    met = segment[finder.scorer.entries(finder.space.without_action(candidate.rule))]
    others = np.setdiff1d(met, segment[candidate.entries])
    rate = len(candidate.failing) / len(candidate.entries)
    return bool(len(others) >= 5 and finder.segments.failed[others].mean() < rate / 4)
