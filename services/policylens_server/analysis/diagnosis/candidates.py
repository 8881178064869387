"""From a trace's segments to the rules that beat chance, likeliest cause first."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from policylens_server.analysis.arrays import Floats, Mask, Rows
from policylens_server.analysis.correlates import echoes
from policylens_server.analysis.diagnosis.loops import Loops
from policylens_server.analysis.diagnosis.rules import Rule, RuleSpace
from policylens_server.analysis.diagnosis.scores import CAUSES, SIGNS, SYMPTOMS, RuleStats, Scorer
from policylens_server.analysis.diagnosis.search import DEPTH, MOST_CONDITIONS, ODD, BeamSearch
from policylens_server.analysis.diagnosis.segments import Segments
from policylens_server.analysis.diagnosis.significance import Chance
from policylens_server.analysis.diagnosis.sudden_changes import sudden_change
from policylens_server.analysis.diagnosis.usual_actions import UsualActions
from policylens_server.analysis.failures import lives_column
from policylens_server.analysis.predicates import Group
from policylens_server.traces.trace import Trace

MIN_EVIDENCE = math.log(20)  # beyond a rule's price, which is what luck may bring
JUMP_PRICE = math.log(8)  # its size and its delay are picked, each from a few nested options
ROUNDS = 3
MOST_FINDINGS, MOST_RIVALS = 6, 3  # in all, and for the same failures
CLEARLY_ODD = 0.55
NEARLY = 0.7  # of the evidence
# The most segments and steps that a search looks at, of the failed ones and of the good ones.
FAILED_SAMPLE, GOOD_SAMPLE = (200, 40_000), (800, 60_000)


@dataclass(frozen=True)
class Candidate:
    """A rule, measured on every segment."""

    rule: Rule
    entries: Rows  # each segment's first step in the rule, if it has one
    failing: Rows  # those of them that are in failed segments
    stats: RuleStats
    evidence: float  # against chance, less the rule's price
    score: float
    jump: bool = False  # the rule is the least size of a sudden change


class CandidateFinder:
    def __init__(
        self, trace: Trace, segments: Segments, groups: Sequence[Group], ignored: Collection[int]
    ) -> None:
        """No rule has a bound on the features `ignored`."""
        self.trace, self.segments, self.rng = trace, segments, np.random.default_rng(0)
        lives = lives_column(trace.features) if segments.stretch else None
        self.ignored = {*ignored, *echoes(trace)}
        features = [i for i in range(len(trace.features)) if i != lives and i not in self.ignored]
        self.space = RuleSpace(trace, segments, groups, features)
        self.chance = Chance(segments)
        good = ~segments.failed[segments.of_step]
        self.good_rows = segments.rows[good]
        self.usual = UsualActions(trace, self.good_rows, self.rng)
        acted_on = trace.states[:, self.usual.relevant][segments.rows]
        self.loops = Loops(segments, acted_on, trace.actions[segments.rows])
        if self.loops.stuck.any():  # a good segment may have been stuck too, for a while
            self.good_rows = segments.rows[good & self.loops.is_last_visit]
            self.usual = UsualActions(trace, self.good_rows, self.rng)
        self.good_sample = self._sample(~segments.failed, *GOOD_SAMPLE)
        wanted = ~good | (self.good_sample > 0)[segments.of_step]
        self.oddness = np.zeros(len(good))
        self.oddness[wanted] = self.usual.oddness(segments.rows[wanted])
        self.blame = self.loops.blame(self.oddness)
        self.scorer = self._scorer()

    def find(self, levers: Collection[int], progress: Callable[[float], None]) -> list[Candidate]:
        """`levers` are features that set the reward, and that the agent influences."""
        if not self.space.axes:
            return []
        ranked = self._with_levers(self._search(progress), levers)
        return self._with_sudden_change(ranked)[:MOST_FINDINGS]

    def _search(self, progress: Callable[[float], None]) -> list[Candidate]:
        """Each round searches the failures not yet explained or, if few are left, for a rival."""
        segments, blame = self.segments, self.blame.copy()
        found: dict[Rule, Candidate] = {}
        unexplained = segments.failed.copy()
        for done in range(ROUNDS):
            weights = self.good_sample + self._sample(unexplained, *FAILED_SAMPLE)
            search = BeamSearch(self.space, self.chance, blame, weights)
            fresh = []
            for rule in self._proposals(search, first=not done):
                progress(done / ROUNDS)
                if rule not in found:
                    found[rule] = self.measure(rule)
                    fresh.append(found[rule])
            if all(candidate.evidence < MIN_EVIDENCE for candidate in found.values()):
                return []
            if not (fresh := _significant(fresh)):
                break
            blame[self.space.holds(fresh[0].rule, segments.rows)] = 0
            unexplained[segments.of_step[fresh[0].failing]] = False
            if unexplained.sum() < max(3, 0.15 * self.chance.failures):
                unexplained = segments.failed.copy()
        return self._distinct(_significant(list(found.values())))

    def _with_levers(self, ranked: list[Candidate], levers: Collection[int]) -> list[Candidate]:
        """Puts a bound on a lever above a sign that is hardly better, as it says what to change.

        Hot days and hot cells may mark the same episodes, but it is the cells that cost.
        """
        axes = [index for index, axis in enumerate(self.space.axes) if axis.feature in levers]
        if not axes or not ranked or ranked[0].stats.oddness > ODD:
            return ranked
        weights = self.good_sample + self._sample(self.segments.failed, *FAILED_SAMPLE)
        search = BeamSearch(self.space, self.chance, self.blame, weights)
        for axis in axes:
            for lever in map(self.measure, search.best_on(axis, SYMPTOMS)):
                enough = max(MIN_EVIDENCE, NEARLY * ranked[0].evidence)
                if lever.evidence >= enough and self.same_failures(lever, ranked[0]):
                    return [lever, *(other for other in ranked if not other.rule >= lever.rule)]
        return ranked

    def _with_sudden_change(self, ranked: list[Candidate]) -> list[Candidate]:
        """Puts the jump that failures follow, if there is one, above the rules that follow it."""
        if not (change := sudden_change(self.trace, self.segments)):
            return ranked
        rules = self.space.add_change(change)
        self.scorer = self._scorer()
        evidence = {
            rule: self.chance.evidence_soon_after(self.scorer.entries(rule)) - JUMP_PRICE
            for rule in rules
        }
        best = max(evidence, key=evidence.__getitem__, default=None)
        if best is None or evidence[best] < MIN_EVIDENCE:
            return ranked
        jump = replace(self.measure(best), evidence=evidence[best], jump=True)
        if ranked and self.follows_odd_action(jump):
            return ranked  # it is the agent's own doing
        sooner = len(list(takewhile(lambda other: self.comes_after(jump, other), ranked)))
        return [*ranked[:sooner], jump, *ranked[sooner:]]

    def follows_odd_action(self, jump: Candidate) -> bool:
        return bool(self.oddness[jump.failing - 1].mean() > ODD)

    def _scorer(self) -> Scorer:
        return Scorer(self.space, self.chance, self.blame, np.ones(len(self.segments.lengths)))

    def measure(self, rule: Rule) -> Candidate:
        segments = self.segments
        entries = self.scorer.entries(rule)
        failing = entries[segments.failed[segments.of_step[entries]]]
        stats = self.scorer.stats(rule, entries)
        evidence = self.chance.evidence(entries) - float(stats.price)
        return Candidate(rule, entries, failing, stats, evidence, float(CAUSES.score(stats)))

    def _proposals(self, search: BeamSearch, first: bool) -> Iterator[Rule]:
        for odd_only in (True, False):
            for seed in search.seeds(SIGNS, odd_only):
                yield self._prefer_earlier(search, search.polish(seed, CAUSES))
        if first:
            # The fewer the conditions, the fewer the failures that it takes to prove them.
            for depth, most in ((1, 1), (DEPTH, MOST_CONDITIONS)):
                for seed in search.seeds(SYMPTOMS, depth=depth):
                    yield search.polish(seed, SYMPTOMS, most)

    def _prefer_earlier(self, search: BeamSearch, rule: Rule) -> Rule:
        """Steps before a failure often differ a little from good play, which misleads the search.

        So unless the actions are clearly odd, prefer an earlier rule that separates about as well.
        """
        stats = search.stats(rule)
        if stats.oddness > CLEARLY_ODD:
            return rule
        earlier = search.polish(rule, SIGNS)
        other = search.stats(earlier)
        as_good = other.lead >= stats.lead and other.separation >= 0.9 * stats.separation
        return earlier if as_good else rule

    def _distinct(self, ranked: list[Candidate]) -> list[Candidate]:
        """A few rivals for each group of failures, and then the surest sign of failure."""
        kept: list[tuple[float, Candidate]] = []
        for candidate in ranked:
            rivals = [other for _, other in kept if self.same_failures(candidate, other)]
            if len(rivals) >= MOST_RIVALS or (rivals and candidate.score < 0.2 * rivals[0].score):
                continue
            if not any(self._adds_nothing(candidate, rival) for rival in rivals):
                # A second flaw matters more than a second guess at the first.
                kept.append((candidate.score * (0.3 if rivals else 1), candidate))
        chosen = [candidate for _, candidate in sorted(kept, key=lambda pair: -pair[0])]
        del chosen[MOST_FINDINGS - 1 :]
        surest = max(ranked, key=lambda candidate: candidate.evidence)
        return chosen if any(self._repeats(surest, s) for s in chosen) else [*chosen, surest]

    def comes_after(self, candidate: Candidate, other: Candidate) -> bool:
        """Whether most failed segments have met the other by the time they meet this one."""
        segment = self.segments.of_step
        met = np.full(len(self.segments.lengths), len(segment))
        met[segment[other.failing]] = other.failing
        return bool(np.mean(met[segment[candidate.failing]] < candidate.failing) > 0.5)

    def same_failures(self, candidate: Candidate, other: Candidate) -> bool:
        segment = self.segments.of_step
        return bool(np.isin(segment[candidate.failing], segment[other.failing]).mean() > 0.5)

    def _adds_nothing(self, candidate: Candidate, rival: Candidate) -> bool:
        """A rule with no odd action is kept only if it comes sooner, and has other conditions."""
        if candidate.stats.oddness > ODD:
            return self._repeats(candidate, rival)
        alike = rival.stats.oddness <= ODD and bool(candidate.rule & rival.rule)
        return alike or self.comes_after(candidate, rival) or self._repeats(candidate, rival)

    def _repeats(self, candidate: Candidate, other: Candidate) -> bool:
        """Whether failed segments mostly meet one of the two inside the other."""
        holds, rows = self.space.holds, self.segments.rows
        pairs = (candidate, other), (other, candidate)
        return any(holds(outer.rule, rows[inner.failing]).mean() > 0.6 for inner, outer in pairs)

    def _sample(self, among: Mask, most_segments: int, most_steps: int) -> Floats:
        """A weight for each segment, which is 0 for those left out."""
        order = self.rng.permutation(np.flatnonzero(among))
        fitting = np.searchsorted(np.cumsum(self.segments.lengths[order]), most_steps)
        chosen = order[: np.clip(fitting, 20, most_segments)]
        weights = np.zeros(len(among))
        weights[chosen] = len(order) / len(chosen)
        return weights


def _significant(candidates: list[Candidate]) -> list[Candidate]:
    """Best first. Once any rule has beaten chance, one with odd actions needs less evidence."""
    kept = []
    for candidate in candidates:
        stats = candidate.stats
        odd_and_likely = stats.oddness > ODD and stats.separation > MIN_EVIDENCE + stats.price / 4
        if candidate.evidence >= MIN_EVIDENCE or odd_and_likely:
            kept.append(candidate)
    return sorted(kept, key=lambda candidate: -candidate.score)
