"""The failed and the good spells of steps that a diagnosis compares."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.expressions import Mask
from policylens_server.analysis.failures import FailedEpisodes, FailedSteps
from policylens_server.analysis.tree import Rows
from policylens_server.traces.trace import Ending

STRETCHES_PER_FAILURE = 3
LONGEST_STRETCH = 200


@dataclass(frozen=True)
class Spells:
    """Whole episodes or, where failures happen within episodes, stretches of them.

    A failed spell stops at the step on which it fails.
    """

    first_rows: Rows
    lengths: Rows
    failed: Mask
    stretch: int = 0  # the most steps in a stretch; 0 if the spells are episodes

    @cached_property
    def of_step(self) -> Rows:
        """The spell of each step. Steps are numbered through the spells, and rows by the trace."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def ages(self) -> Rows:
        """How many steps of its spell come before each step."""
        return np.arange(len(self.of_step)) - (np.cumsum(self.lengths) - self.lengths)[self.of_step]

    @cached_property
    def leads(self) -> Rows:
        """How many steps of its spell come after each step."""
        return self.lengths[self.of_step] - 1 - self.ages

    @cached_property
    def rows(self) -> Rows:
        return self.first_rows[self.of_step] + self.ages

    def take(self, kept: Rows | Mask) -> Self:
        return replace(
            self,
            first_rows=self.first_rows[kept],
            lengths=self.lengths[kept],
            failed=self.failed[kept],
        )

    def entries(self, holds: Mask) -> Rows:
        """In each spell, the first step that `holds` [steps] is true of, if there is one."""
        return firsts(np.flatnonzero(holds), self.of_step)


def firsts(steps: Rows, groups: Rows) -> Rows:
    """Of steps in order, the first in each group."""
    first: Rows = steps[np.diff(groups[steps], prepend=-1) != 0]
    return first


def spells_of(episodes: Episodes, failures: FailedEpisodes | FailedSteps) -> Spells:
    if isinstance(failures, FailedSteps):
        return _stretches(episodes, failures.failed)
    lengths = _until_penalty(episodes, failures.failed)
    return Spells(episodes.first_rows, lengths, failures.failed).take(failures.judged)


def _until_penalty(episodes: Episodes, failed: Mask) -> Rows:
    """A failed episode stops early if it meets a penalty far worse than good episodes do."""
    lengths, rewards = episodes.lengths.copy(), episodes.trace.rewards
    if rewards is None or failed.all():
        return lengths
    worst = np.minimum.reduceat(rewards, episodes.first_rows)
    usual = np.quantile(worst[~failed], 0.1)
    penalties = (rewards / 3 < min(0, usual)) & failed[episodes.of_row]
    heavy = penalties & (rewards <= worst[episodes.of_row] / 2)
    rows = firsts(np.flatnonzero(heavy), episodes.of_row)
    struck = episodes.of_row[rows]
    # One penalty upon another is an agent that is stuck, which it takes the later steps to show.
    counts = np.bincount(episodes.of_row, penalties)[struck]
    once = counts <= 2 + (episodes.last_rows[struck] - rows) / 3
    lengths[struck[once]] = (rows - episodes.first_rows[struck] + 1)[once]
    return lengths


def _stretches(episodes: Episodes, failures: Mask) -> Spells:
    """Counts stretches back from each failure, so that a failed one is the steps before it."""
    between = len(failures) // max(int(failures.sum()), 1)
    stretch = min(max(between // STRETCHES_PER_FAILURE, 1), LONGEST_STRETCH)
    ends = np.flatnonzero(failures | (episodes.trace.endings != Ending.CONTINUES))
    to_go = np.repeat(ends, np.diff(ends, prepend=-1)) - np.arange(len(failures))
    last_rows = np.flatnonzero(to_go % stretch == 0)
    lengths = np.diff(last_rows, prepend=-1)
    return Spells(last_rows - lengths + 1, lengths, failures[last_rows], stretch)
