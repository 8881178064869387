"""How well a rule points at a cause: how well it tells, how early, and how oddly the agent acts.

Only a spell's first step in a rule counts, so an agent that is stuck counts once.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from policylens_server.analysis.binning import Floats
from policylens_server.analysis.diagnosis.rules import Language, Rule
from policylens_server.analysis.diagnosis.segments import firsts
from policylens_server.analysis.diagnosis.significance import Chance, separation
from policylens_server.analysis.tree import Rows

# A rule that names the action can pick out odd steps anywhere, so its oddness counts for less.
NAMED_ACTION = 0.8


@dataclass(frozen=True)
class Tally:
    """Of one rule, or of several side by side."""

    told: Floats  # the evidence that it parts failed spells from good ones
    price: Floats
    lead: Floats  # the time left to failure, as a share of a failed spell
    oddness: Floats
    brevity: float  # from 1 down, as the rule takes more words


@dataclass(frozen=True)
class Aim:
    """What a search prizes, besides telling failed spells from good ones."""

    early: float  # the power of the lead
    odd: float  # the weight of acting out of character

    def merit(self, tally: Tally) -> Floats:
        # Much evidence loses about the rule's price, and little evidence loses most of itself.
        told = tally.told**2 / (tally.told + tally.price + 1)
        return told * tally.brevity * tally.lead**self.early * (1 + self.odd * tally.oddness**2)


CAUSES, SIGNS, SYMPTOMS = Aim(0.3, 5), Aim(0.4, 0), Aim(0, 0)


class Scorer:
    """Tallies rules on a sample of the spells. Its steps are numbered through the sample."""

    def __init__(self, language: Language, chance: Chance, blame: Floats, weights: Floats) -> None:
        """`weights` [spells] say how many spells each stands for, and are 0 outside the sample."""
        spells = chance.spells
        steps = np.flatnonzero(weights[spells.of_step])
        self.language, self.spell, self.blame = language, spells.of_step[steps], blame[steps]
        self.bins = [axis.bins[spells.rows[steps]] for axis in language.axes]
        self.everywhere = np.arange(len(steps))
        self.failures = float(weights[spells.failed].sum())
        weight = weights[self.spell]
        failed = weight * spells.failed[self.spell]
        usual_length = np.average(np.log(spells.lengths), weights=weights * spells.failed)
        log_leads = np.log1p(spells.leads[steps]) - usual_length
        # What a spell adds to a rule's sums by entering at each step. The last line is for never.
        self.terms = np.zeros((len(steps) + 1, 5), np.float32)
        terms = weight, failed, weight * chance.risk[steps], failed * log_leads, failed * self.blame
        self.terms[:-1] = np.column_stack(terms)

    def inside(self, rule: Rule, steps: Rows | None = None) -> Rows:
        """Those of `steps` that the rule is true of."""
        steps = self.everywhere if steps is None else steps
        for axis, low, high in rule:
            bins = self.bins[axis][steps]
            steps = steps[(low <= bins) & (bins <= high)]
        return steps

    def entries(self, rule: Rule) -> Rows:
        return firsts(self.inside(rule), self.spell)

    def tally(self, rule: Rule, entries: Rows | None = None) -> Tally:
        sums = self.terms[self.entries(rule) if entries is None else entries].sum(0, np.float64)
        return self.tally_of(sums, np.array(self.language.price(rule)), [s.axis for s in rule])

    def tally_of(self, sums: Floats, price: Floats, axes: Collection[int]) -> Tally:
        count, failed, expected, log_leads, blame = sums
        told = separation(count, failed, expected, self.failures)
        failed = np.maximum(failed, 1)
        oddness = blame / failed * (NAMED_ACTION if self.language.action in axes else 1)
        lead = np.exp(np.minimum(log_leads / failed, 0))
        return Tally(told, price, lead, oddness, self.language.brevity(axes))
