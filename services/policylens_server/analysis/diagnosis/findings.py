"""A candidate as a finding: its counts, its cost and its words."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from policylens.v1.diagnosis_pb2 import Finding, StateBound
from policylens_server.analysis.amounts import amount_in_words, amounts_of, part_messages, spreads
from policylens_server.analysis.arrays import firsts
from policylens_server.analysis.clauses import Vocabulary
from policylens_server.analysis.diagnosis.candidates import Candidate, CandidateFinder
from policylens_server.analysis.diagnosis.contrast import Contrast, contrast
from policylens_server.analysis.diagnosis.costs import cost_of, earnings
from policylens_server.analysis.diagnosis.roles import Role, is_stuck, ranked_with_roles
from policylens_server.analysis.diagnosis.rules import Span
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.failures import Expected
from policylens_server.analysis.messages import action_shares
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Among, Below, Holds, Path
from policylens_server.analysis.wording import EXCEPT, either, negate, spoken

EXAMPLES = 3
FEW_FEATURES = 8
APART = 0.4  # of a part's spread; amounts that are nearer count as alike


class FindingWriter:
    def __init__(
        self,
        episodes: Episodes,
        finder: CandidateFinder,
        groups: Sequence[Group],
        expected: Expected | None,
    ) -> None:
        self.episodes, self.trace, self.finder = episodes, episodes.trace, finder
        self.segments, self.space = finder.segments, finder.space
        self.vocabulary = Vocabulary(self.trace.features, self.trace.states, groups)
        self.unit = "stretches" if self.segments.stretch else "episodes"
        self.amounts = amounts_of(self.trace)
        self.parts, self.spreads = part_messages(self.trace, self.amounts), spreads(self.amounts)
        self.expected = None if self.segments.stretch else expected
        self.earned = earnings(episodes, self.segments, expected)

    def findings(self, candidates: Sequence[Candidate]) -> list[tuple[Finding, Candidate]]:
        findings = []
        for candidate, role in ranked_with_roles(self.finder, candidates):
            if role == Finding.ROLE_LIKELY_CAUSE:
                candidate = self._with_implied_conditions(candidate)
            findings.append((self._finding(candidate, role), candidate))
        return findings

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

    def _finding(self, candidate: Candidate, role: Role) -> Finding:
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
        finding.account = self._account(finding, f"the agent {event}: {situation}")
        if is_stuck(self.finder, candidate):
            finding.account += " Until then it was stuck, and came back here again and again."
        if self.parts:
            self._add_amounts(finding, near)
        else:
            finding.contrast = self._contrast(finding, near)
        if candidate.jump:
            self._word_as_jump(finding, candidate)
        self._add_cost(finding, candidate)
        for moment in range(min(EXAMPLES, len(near.rows))):
            row = int(near.rows[moment])
            finding.examples.add(
                step=self.episodes.step(row),
                steps_to_failure=segments.leads[np.searchsorted(segments.rows, row)],
                good_step=self.episodes.step(int(near.good_rows[moment, 0])),
            )
        return finding

    def _add_amounts(self, finding: Finding, near: Contrast) -> None:
        """Contrasts the part that departs most from what good segments gave it."""
        own, good = self.amounts[near.rows], np.median(self.amounts[near.good_rows], axis=1)
        finding.amounts[:], finding.good_amounts[:] = np.median(own, 0), np.median(good, 0)
        gaps = np.median(np.abs(own - good), axis=0)
        index = int(np.argmax(gaps / self.spreads))
        part = self.parts[index]
        apart = max(APART, self.finder.usual.odd_miss / 2) * self.spreads[index]
        amount, good_amount = finding.amounts[index], finding.good_amounts[index]
        opening = f"In {near.where}, good {self.unit}"
        if gaps[index] < apart:
            finding.contrast = f"{opening} acted much as the agent did here."
        elif abs(amount - good_amount) < apart:
            gap = amount_in_words(gaps[index], part)
            finding.contrast = f"{opening} set {part.name} about {gap} higher or lower."
        else:
            chosen = f"about {amount_in_words(amount, part)}"
            finding.contrast = (
                f"{opening} set {part.name} to about {amount_in_words(good_amount, part)}, where "
                f"the agent set it to {chosen} here."
            )
            if finding.role == Finding.ROLE_LIKELY_CAUSE:
                finding.label += f" → {part.name} {chosen}"

    def _word_as_jump(self, finding: Finding, candidate: Candidate) -> None:
        (span,) = candidate.rule
        axis = self.space.axes[span.axis]
        assert axis.change
        features = [self.trace.features[index] for index in axis.change.features]
        size = axis.cuts[span.low - 1]
        names = either([spoken(feature) for feature in features])
        finding.label = finding.situation = f"a sudden change of {names}, by {size:g} or more"
        finding.rule = ""
        finding.bounds.add(changed_features=[feature.name for feature in features], at_least=size)
        finding.account = self._account(finding, f"{names} changed by {size:g} or more in one step")
        odd = self.finder.follows_odd_action(candidate)
        finding.contrast = f"On the step before, the agent acted {'oddly' if odd else 'as usual'}."

    def _add_cost(self, finding: Finding, candidate: Candidate) -> None:
        if self.earned is None:
            return
        if (cost := cost_of(candidate.entries, self.segments, self.earned)) is None:
            return
        finding.cost, count = cost, len(candidate.entries)
        less = f"{_figure(cost)} less" if cost > 0 else "no less"
        total = f": {_figure(cost * count)} in all" if cost > 0 else ""
        finding.cost_account = (
            f"The {count:,} {self.unit} that met it earned {less} on average than comparable "
            f"ones{total}."
        )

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
            f"{finding.good_count:,} of {len(self.segments.failed) - failed:,} others, {event}."
        ) + ("" if self.expected else f" Failure came {wait}.")  # a shortfall has no one moment

    def _contrast(self, finding: Finding, near: Contrast) -> str:
        where, actions = near.where, self.trace.actions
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


def _figure(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e12 else f"{value:.3g}"
