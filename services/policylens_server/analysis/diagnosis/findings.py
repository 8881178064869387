"""A suspect as a finding: its role, its counts and its words."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from policylens.v1.diagnosis_pb2 import Finding, StateBound
from policylens.v1.summary_pb2 import ActionShare
from policylens_server.analysis.clauses import Vocabulary
from policylens_server.analysis.diagnosis.candidates import Inquiry, Suspect
from policylens_server.analysis.diagnosis.contrast import Contrast, contrast
from policylens_server.analysis.diagnosis.rules import Span
from policylens_server.analysis.diagnosis.segments import firsts
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Among, Below, Holds, Path, Rows
from policylens_server.analysis.wording import EXCEPT, negate

EXAMPLES = 3
FEW_FEATURES = 8
# How odd an act must be to count as a cause: early in the story, and late in it.
ODD_EARLY, ODD_LATE = 0.4, 0.7
LAST_STEPS = 8


class Reporter:
    def __init__(self, episodes: Episodes, inquiry: Inquiry, groups: Sequence[Group]) -> None:
        self.episodes, self.trace, self.inquiry = episodes, episodes.trace, inquiry
        self.spells, self.language = inquiry.spells, inquiry.language
        self.vocabulary = Vocabulary(self.trace.features, self.trace.states, groups)
        self.unit = "stretches" if self.spells.stretch else "episodes"

    def findings(self, suspects: Sequence[Suspect]) -> list[Finding]:
        findings = []
        for rank, suspect in enumerate(suspects):
            role = self._role(suspect, suspects[:rank])
            if role == Finding.ROLE_LIKELY_CAUSE:
                suspect = self._spelt_out(suspect)
            findings.append(self._finding(suspect, role))
        return findings

    def _role(self, suspect: Suspect, above: Sequence[Suspect]) -> Finding.Role.ValueType:
        spells, steps = self.spells, suspect.failing
        follows = any(self.inquiry.follows(suspect, other) for other in above)
        last_steps = min(LAST_STEPS, np.median(spells.ages[steps]) / 3)
        late = follows or np.median(spells.leads[steps]) < last_steps
        # Some step of a loop is wrong, but that accuses only one of them.
        rivalled = any(self.inquiry.same_failures(suspect, other) for other in above)
        oddness = self.inquiry.oddness if rivalled else self.inquiry.blame
        if oddness[steps].mean() > (ODD_LATE if late else ODD_EARLY):
            return Finding.ROLE_LIKELY_CAUSE
        if late or self._is_stuck(suspect):
            return Finding.ROLE_SYMPTOM
        if not rivalled and self._choice_matters(suspect):
            return Finding.ROLE_LIKELY_CAUSE
        return Finding.ROLE_EARLY_SIGN

    def _is_stuck(self, suspect: Suspect) -> bool:
        return bool(self.inquiry.loops.circling[suspect.failing].mean() > 0.5)

    def _choice_matters(self, suspect: Suspect) -> bool:
        """Whether spells that met the same states, and chose otherwise, failed far less."""
        states_only = frozenset(s for s in suspect.rule if s.axis != self.language.action)
        spell = self.spells.of_step
        others = np.setdiff1d(
            spell[self.inquiry.scorer.entries(states_only)], spell[suspect.entries]
        )
        rate = len(suspect.failing) / len(suspect.entries)
        return bool(len(others) >= 5 and self.spells.failed[others].mean() < rate / 4)

    def _spelt_out(self, suspect: Suspect) -> Suspect:
        """Adds what is so whenever the rule holds: the action, and the exact cell of a grid."""
        inquiry, spans = self.inquiry, {span.axis: span for span in suspect.rule}
        rows = np.flatnonzero(self.language.holds(suspect.rule, np.arange(len(self.trace.actions))))
        predicates = filter(None, (self.language.axes[index].predicate for index in spans))
        spoken = {feature for each in predicates for feature in each.condition.features}
        for index, axis in enumerate(self.language.axes):
            if axis.is_action:
                bins = axis.bins[self.spells.rows[suspect.failing]]
            elif axis.suspects and axis.feature is not None and axis.feature not in spoken:
                bins = axis.bins[rows]
                heeded = (
                    inquiry.habits.heeded[axis.feature] and len(self.trace.features) <= FEW_FEATURES
                )
                if not (heeded or index in spans):
                    continue
            else:
                continue
            if bins.min() == bins.max():
                spans[index] = Span(index, int(bins[0]), int(bins[0]))
        # It is as sure as it was: these conditions were not searched for.
        return replace(inquiry.measure(frozenset(spans.values())), evidence=suspect.evidence)

    def _finding(self, suspect: Suspect, role: Finding.Role.ValueType) -> Finding:
        spells, axes, trace = self.spells, self.language.axes, self.trace
        path = tuple(asked for span in sorted(suspect.rule) for asked in axes[span.axis].path(span))
        situation = self._words(path)
        actions = [
            trace.action_table[code]
            for span in suspect.rule
            if span.axis == self.language.action
            for code in sorted(axes[span.axis].codes[span.low : span.high + 1])
        ]
        chosen = " or ".join(action.name for action in actions)
        holds = self.language.holds(suspect.rule, np.arange(len(trace.actions)))
        near = contrast(self.inquiry, suspect)
        finding = Finding(
            label=f"{situation} → {chosen}" if actions else situation,
            first_rows=firsts(np.flatnonzero(holds), self.episodes.of_row).tolist(),
            role=role,
            situation=situation,
            rule=self.vocabulary.rule(path),
            bounds=self._bounds(path),
            actions=[action.number for action in actions],
            failed_count=len(suspect.failing),
            good_count=len(suspect.entries) - len(suspect.failing),
            expected_failed_count=self.inquiry.chance.risk[suspect.entries].sum(),
            steps_to_failure=round(np.median(spells.leads[suspect.failing])),
            evidence=suspect.evidence,
            action_shares=self._shares(spells.rows[suspect.failing]),
            good_action_shares=self._shares(near.good_rows.ravel()),
        )
        deed = f"chose {chosen} in this situation" if actions else "got into this situation"
        finding.account = self._account(finding, f"{deed}: {situation}")
        if self._is_stuck(suspect):
            finding.account += " Until then it was stuck, and came back here again and again."
        finding.contrast = self._contrast(finding, near)
        for moment in range(min(EXAMPLES, len(near.rows))):
            row = int(near.rows[moment])
            finding.examples.add(
                step=self.episodes.step(row),
                steps_to_failure=spells.leads[np.searchsorted(spells.rows, row)],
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

    def _account(self, finding: Finding, deed: str) -> str:
        failed, lead = int(self.spells.failed.sum()), finding.steps_to_failure
        wait = {0: "at once", 1: "about a step later"}.get(lead, f"about {lead:,} steps later")
        return (
            f"In {finding.failed_count:,} of {failed:,} failed {self.unit}, and "
            f"{finding.good_count:,} of {len(self.spells.failed) - failed:,} others, the agent "
            f"{deed}. Failure came {wait}."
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

    def _shares(self, rows: Rows) -> list[ActionShare]:
        counts = np.bincount(self.trace.actions[rows])
        return [
            ActionShare(action=self.trace.action_table[code].number, share=counts[code] / len(rows))
            for code in np.argsort(-counts, kind="stable")
            if counts[code]
        ]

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
