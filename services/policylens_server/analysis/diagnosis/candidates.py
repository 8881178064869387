"""From a trace's spells to the situations that hold up, likeliest cause first."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from policylens_server.analysis.binning import Floats
from policylens_server.analysis.diagnosis.loops import Loops
from policylens_server.analysis.diagnosis.rules import Language, Rule
from policylens_server.analysis.diagnosis.scores import CAUSES, SIGNS, SYMPTOMS, Scorer, Tally
from policylens_server.analysis.diagnosis.search import ODD, Search
from policylens_server.analysis.diagnosis.segments import Spells
from policylens_server.analysis.diagnosis.significance import Chance
from policylens_server.analysis.diagnosis.usual_actions import Habits
from policylens_server.analysis.expressions import Mask
from policylens_server.analysis.failures import lives_column
from policylens_server.analysis.predicates import Group
from policylens_server.analysis.tree import Rows
from policylens_server.traces.trace import Trace

SURE = math.log(20)  # the evidence that must be left once a rule has paid its price
ROUNDS = 3
MOST_FINDINGS, MOST_RIVALS = 6, 3  # in all, and for the same failures
CLEARLY_ODD = 0.55
# The most spells and steps that a search looks at, of the failed ones and of the good ones.
FAILED_SAMPLE, GOOD_SAMPLE = (200, 40_000), (800, 60_000)


@dataclass(frozen=True)
class Suspect:
    """A rule, measured on every spell."""

    rule: Rule
    entries: Rows  # the first step in it, of each spell that has one
    failing: Rows  # those of them that are in failed spells
    tally: Tally
    evidence: float  # against chance, less the rule's price
    score: float


class Inquiry:
    def __init__(self, trace: Trace, spells: Spells, groups: Sequence[Group]) -> None:
        self.spells, self.rng = spells, np.random.default_rng(0)
        lives = lives_column(trace.features) if spells.stretch else None
        features = [index for index in range(len(trace.features)) if index != lives]
        self.language = Language(trace, spells, groups, features)
        self.chance = Chance(spells)
        good = ~spells.failed[spells.of_step]
        self.good_rows = spells.rows[good]
        self.habits = Habits(trace, self.good_rows, self.rng)
        self.loops = Loops(spells, trace.states[:, self.habits.heeded][spells.rows])
        if self.loops.stuck.any():  # a good spell may have been stuck too, until it got out by luck
            self.good_rows = spells.rows[good & self.loops.leaves]
            self.habits = Habits(trace, self.good_rows, self.rng)
        self.good_sample = self._sample(~spells.failed, *GOOD_SAMPLE)
        wanted = ~good | (self.good_sample > 0)[spells.of_step]
        self.oddness = np.zeros(len(good))
        self.oddness[wanted] = self.habits.oddness(spells.rows[wanted])
        self.blame = self.loops.blame(self.oddness)
        self.scorer = Scorer(self.language, self.chance, self.blame, np.ones(len(spells.lengths)))

    def suspects(self, progress: Callable[[float], None]) -> list[Suspect]:
        """After a round, the next looks at the failures left over or, with few, for a rival."""
        if not self.language.axes:
            return []
        spells, blame = self.spells, self.blame.copy()
        found: dict[Rule, Suspect] = {}
        unexplained = spells.failed.copy()
        for done in range(ROUNDS):
            weights = self.good_sample + self._sample(unexplained, *FAILED_SAMPLE)
            search = Search(self.language, self.chance, blame, weights)
            fresh = []
            for rule in self._candidates(search, first=not done):
                progress(done / ROUNDS)
                if rule not in found:
                    found[rule] = self.measure(rule)
                    fresh.append(found[rule])
            if all(suspect.evidence < SURE for suspect in found.values()):
                return []
            if not (fresh := _standing(fresh)):
                break
            blame[self.language.holds(fresh[0].rule, spells.rows)] = 0
            unexplained[spells.of_step[fresh[0].failing]] = False
            if unexplained.sum() < max(3, 0.15 * self.chance.failures):
                unexplained = spells.failed.copy()
        return self._distinct(_standing(list(found.values())))

    def measure(self, rule: Rule) -> Suspect:
        spells = self.spells
        entries = self.scorer.entries(rule)
        failing = entries[spells.failed[spells.of_step[entries]]]
        tally = self.scorer.tally(rule, entries)
        evidence = self.chance.evidence(entries) - float(tally.price)
        return Suspect(rule, entries, failing, tally, evidence, float(CAUSES.merit(tally)))

    def _candidates(self, search: Search, first: bool) -> Iterator[Rule]:
        for odd_only in (True, False):
            for seed in search.seeds(SIGNS, odd_only):
                yield self._plainer(search, search.polish(seed, CAUSES))
        if first:
            # The fewer the conditions, the fewer the failures that it takes to prove them.
            yield from (
                search.polish(seed, SYMPTOMS, 1) for seed in search.seeds(SYMPTOMS, depth=1)
            )
            yield from (search.polish(seed, SYMPTOMS) for seed in search.seeds(SYMPTOMS))

    def _plainer(self, search: Search, rule: Rule) -> Rule:
        """A doomed spell has faintly odd steps to pick from. Prefer what tells as well sooner."""
        tally = search.tally(rule)
        if tally.oddness > CLEARLY_ODD:
            return rule
        plain = search.polish(rule, SIGNS)
        other = search.tally(plain)
        return plain if other.lead >= tally.lead and other.told >= 0.9 * tally.told else rule

    def _distinct(self, ranked: list[Suspect]) -> list[Suspect]:
        """A few rivals for each group of failures, and then the surest sign of failure."""
        kept: list[tuple[float, Suspect]] = []
        for suspect in ranked:
            rivals = [other for _, other in kept if self.same_failures(suspect, other)]
            if len(rivals) >= MOST_RIVALS or (rivals and suspect.score < 0.2 * rivals[0].score):
                continue
            if not any(self._adds_nothing(suspect, rival) for rival in rivals):
                # A second flaw matters more than a second guess at the first.
                kept.append((suspect.score * (0.3 if rivals else 1), suspect))
        chosen = [suspect for _, suspect in sorted(kept, key=lambda pair: -pair[0])]
        del chosen[MOST_FINDINGS - 1 :]
        surest = max(ranked, key=lambda suspect: suspect.evidence)
        return chosen if any(self._repeats(surest, s) for s in chosen) else [*chosen, surest]

    def follows(self, suspect: Suspect, other: Suspect) -> bool:
        """Whether most failed spells have met the other by the time they meet this one."""
        spell = self.spells.of_step
        met = np.full(len(self.spells.lengths), len(spell))
        met[spell[other.failing]] = other.failing
        return bool(np.mean(met[spell[suspect.failing]] < suspect.failing) > 0.5)

    def same_failures(self, suspect: Suspect, other: Suspect) -> bool:
        spell = self.spells.of_step
        return bool(np.isin(spell[suspect.failing], spell[other.failing]).mean() > 0.5)

    def _adds_nothing(self, suspect: Suspect, rival: Suspect) -> bool:
        """A mere sign is worth telling only if it comes sooner, and is of something else."""
        if suspect.tally.oddness > ODD:
            return self._repeats(suspect, rival)
        alike = rival.tally.oddness <= ODD and bool(suspect.rule & rival.rule)
        return alike or self.follows(suspect, rival) or self._repeats(suspect, rival)

    def _repeats(self, suspect: Suspect, other: Suspect) -> bool:
        """Whether failed spells mostly meet one of the two inside the other."""
        holds, rows = self.language.holds, self.spells.rows
        inside = holds(other.rule, rows[suspect.failing]), holds(suspect.rule, rows[other.failing])
        return any(each.mean() > 0.6 for each in inside)

    def _sample(self, among: Mask, most_spells: int, most_steps: int) -> Floats:
        """A weight for each spell, which is 0 for those left out."""
        order = self.rng.permutation(np.flatnonzero(among))
        fitting = np.searchsorted(np.cumsum(self.spells.lengths[order]), most_steps)
        chosen = order[: np.clip(fitting, 20, most_spells)]
        weights = np.zeros(len(among))
        weights[chosen] = len(order) / len(chosen)
        return weights


def _standing(suspects: list[Suspect]) -> list[Suspect]:
    """Once failure is known to be no accident, an act out of character needs less proof."""
    kept = [
        suspect
        for suspect in suspects
        if suspect.evidence >= SURE
        or (suspect.tally.oddness > ODD and suspect.tally.told > SURE + suspect.tally.price / 4)
    ]
    return sorted(kept, key=lambda suspect: -suspect.score)
