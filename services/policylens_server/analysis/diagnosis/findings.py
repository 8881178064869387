"""A candidate as a finding: its role, its counts and its words."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from policylens.v1.diagnosis_pb2 import Finding, StateBound
from policylens_server.analysis.arrays import firsts
from policylens_server.analysis.clauses import Vocabulary
from policylens_server.analysis.diagnosis.candidates import Candidate, CandidateFinder
from policylens_server.analysis.diagnosis.contrast import Contrast, contrast
from policylens_server.analysis.diagnosis.rules import Span
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.messages import action_shares
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Among, Below, Holds, Path
from policylens_server.analysis.wording import EXCEPT, negate

EXAMPLES = 3
FEW_FEATURES = 8
# How odd an action must be to count as a cause: well before the failure, and just before it.
ODD_EARLY, ODD_LATE = 0.4, 0.7
LAST_STEPS = 8


class FindingWriter:
    def __init__(
        self, episodes: Episodes, finder: CandidateFinder, groups: Sequence[Group]
    ) -> None:
        self.episodes, self.trace, self.finder = episodes, episodes.trace, finder
        self.segments, self.space = finder.segments, finder.space
        self.vocabulary = Vocabulary(self.trace.features, self.trace.states, groups)
        self.unit = "stretches" if self.segments.stretch else "episodes"

    def findings(self, candidates: Sequence[Candidate]) -> list[Finding]:
        findings = []
        for rank, candidate in enumerate(candidates):
            role = self._role(candidate, candidates[:rank])
            if role == Finding.ROLE_LIKELY_CAUSE:
                candidate = self._with_implied_conditions(candidate)
            findings.append(self._finding(candidate, role))
        return findings

    def _role(self, candidate: Candidate, above: Sequence[Candidate]) -> Finding.Role.ValueType:
        segments, steps = self.segments, candidate.failing
        follows = any(self.finder.comes_after(candidate, other) for other in above)
        last_steps = min(LAST_STEPS, np.median(segments.ages[steps]) / 3)
        late = follows or np.median(segments.leads[steps]) < last_steps
        # A loop proves that one of its steps is wrong, so only the best rule gains from that.
        rivalled = any(self.finder.same_failures(candidate, other) for other in above)
        oddness = self.finder.oddness if rivalled else self.finder.blame
        if oddness[steps].mean() > (ODD_LATE if late else ODD_EARLY):
            return Finding.ROLE_LIKELY_CAUSE
        if late or self._is_stuck(candidate):
            return Finding.ROLE_SYMPTOM
        if not rivalled and self._choice_matters(candidate):
            return Finding.ROLE_LIKELY_CAUSE
        return Finding.ROLE_EARLY_SIGN

    def _is_stuck(self, candidate: Candidate) -> bool:
        return bool(self.finder.loops.circling[candidate.failing].mean() > 0.5)

    def _choice_matters(self, candidate: Candidate) -> bool:
        """Whether segments that met the same states, and chose otherwise, failed far less."""
        states_only = self.space.without_action(candidate.rule)
        segment = self.segments.of_step
        met = segment[self.finder.scorer.entries(states_only)]
        others = np.setdiff1d(met, segment[candidate.entries])
        rate = len(candidate.failing) / len(candidate.entries)
        return bool(len(others) >= 5 and self.segments.failed[others].mean() < rate / 4)

    def _with_implied_conditions(self, candidate: Candidate) -> Candidate:
        """Adds what is always true where the rule is: the action, and the exact cell of a grid."""
        finder, spans = self.finder, {span.axis: span for span in candidate.rule}
        rows = np.flatnonzero(self.space.holds(candidate.rule, np.arange(len(self.trace.actions))))
        predicates = filter(None, (self.space.axes[index].predicate for index in spans))
        in_predicates = {feature for each in predicates for feature in each.condition.features}
        narrow = len(self.trace.features) <= FEW_FEATURES
        for index, axis in enumerate(self.space.axes):
            if axis.is_action:
                bins = axis.bins[self.segments.rows[candidate.failing]]
            elif axis.singles and axis.feature is not None and axis.feature not in in_predicates:
                bins = axis.bins[rows]
                if index not in spans and not (narrow and finder.usual.relevant[axis.feature]):
                    continue
            else:
                continue
            if bins.min() == bins.max():
                spans[index] = Span(index, int(bins[0]), int(bins[0]))
        # These conditions were not searched for, so they cost no evidence.
        return replace(finder.measure(frozenset(spans.values())), evidence=candidate.evidence)

    def _finding(self, candidate: Candidate, role: Finding.Role.ValueType) -> Finding:
        segments, axes, trace = self.segments, self.space.axes, self.trace
        spans = sorted(candidate.rule)
        path = tuple(asked for span in spans for asked in axes[span.axis].path(span))
        situation = self._words(path)
        actions = [
            trace.action_table[code]
            for span in candidate.rule
            if span.axis == self.space.action
            for code in sorted(axes[span.axis].codes[span.low : span.high + 1])
        ]
        chosen = " or ".join(action.name for action in actions)
        holds = self.space.holds(candidate.rule, np.arange(len(trace.actions)))
        actions_taken = trace.actions[segments.rows[candidate.failing]]
        near = contrast(self.finder, candidate)
        good_actions = trace.actions[near.good_rows.ravel()]
        finding = Finding(
            label=f"{situation} → {chosen}" if actions else situation,
            first_rows=firsts(np.flatnonzero(holds), self.episodes.of_row).tolist(),
            role=role,
            situation=situation,
            rule=self.vocabulary.rule(path),
            bounds=self._bounds(path),
            actions=[action.number for action in actions],
            failed_count=len(candidate.failing),
            good_count=len(candidate.entries) - len(candidate.failing),
            expected_failed_count=self.finder.chance.risk[candidate.entries].sum(),
            steps_to_failure=round(np.median(segments.leads[candidate.failing])),
            evidence=candidate.evidence,
            action_shares=action_shares(actions_taken, trace.action_table),
            good_action_shares=action_shares(good_actions, trace.action_table),
        )
        event = f"chose {chosen} in this situation" if actions else "got into this situation"
        finding.account = self._account(finding, f"{event}: {situation}")
        if self._is_stuck(candidate):
            finding.account += " Until then it was stuck, and came back here again and again."
        finding.contrast = self._contrast(finding, near)
        for moment in range(min(EXAMPLES, len(near.rows))):
            row = int(near.rows[moment])
            finding.examples.add(
                step=self.episodes.step(row),
                steps_to_failure=segments.leads[np.searchsorted(segments.rows, row)],
                good_step=self.episodes.step(int(near.good_rows[moment, 0])),
            )
        return finding

    def _words(self, path: Path) -> str:
        vocabulary = self.vocabulary
        texts = [
            question.text if answer else negate(question.text, vocabulary.subjects)
            for question, answer in path
            if isinstance(question, Holds)
        ]
        cuts = tuple(asked for asked in path if not isinstance(asked[0], Holds))
        texts += [clause.text for clause in vocabulary.join(vocabulary.of_path(cuts))]
        return ", ".join(sorted(texts, key=lambda text: text.startswith(EXCEPT))) or "any state"

    def _account(self, finding: Finding, event: str) -> str:
        failed, lead = int(self.segments.failed.sum()), finding.steps_to_failure
        wait = {0: "at once", 1: "about a step later"}.get(lead, f"about {lead:,} steps later")
        return (
            f"In {finding.failed_count:,} of {failed:,} failed {self.unit}, and "
            f"{finding.good_count:,} of {len(self.segments.failed) - failed:,} others, the agent "
            f"{event}. Failure came {wait}."
        )

    def _contrast(self, finding: Finding, near: Contrast) -> str:
        where = "the same situation" if near.same_states else "the nearest states outside it"
        actions = self.trace.actions
        otherwise = np.mean(actions[near.good_rows] != actions[near.rows, None])
        if otherwise < 0.3:
            return f"In {where}, good {self.unit} mostly chose as the agent did here."
        names = {action.number: action.name for action in self.trace.action_table}
        choices = " or ".join(
            f"{names[share.action]} ({share.share:.0%})"
            for rank, share in enumerate(finding.good_action_shares[:2])
            if not rank or share.share >= 0.2
        )
        if finding.actions or finding.role != Finding.ROLE_LIKELY_CAUSE:
            return f"In {where}, good {self.unit} chose {choices}."
        return f"In {where}, good {self.unit} chose otherwise {otherwise:.0%} of the time."

    def _bounds(self, path: Path) -> list[StateBound]:
        bounds = []
        for question, answer in path:
            if isinstance(question, Below):
                bound = StateBound(feature=self.trace.features[question.feature].name)
                setattr(bound, "below" if answer else "at_least", question.threshold)
                bounds.append(bound)
            elif isinstance(question, Among):
                feature, named = self.trace.features[question.feature], set(question.categories)
                kept = [c for code, c in enumerate(feature.categories) if (code in named) == answer]
                bounds.append(StateBound(feature=feature.name, categories=kept))
            else:
                bounds.append(StateBound(predicate=self.vocabulary.rule(((question, answer),))))
        return bounds
