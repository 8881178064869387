"""The failed and the good segments of a trace, which a diagnosis compares."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from policylens_server.analysis.arrays import Mask, Rows, firsts
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.failures import FailedEpisodes, FailedSteps
from policylens_server.traces.trace import Ending

STRETCHES_PER_FAILURE = 3
LONGEST_STRETCH = 200


@dataclass(frozen=True)
class Segments:
    """Whole episodes or, where failures happen within episodes, stretches of them.

    A failed segment stops at the step on which it fails.
    """

    first_rows: Rows
    lengths: Rows
    failed: Mask
    stretch: int = 0  # the most steps in a stretch; 0 if the segments are episodes

    @cached_property
    def of_step(self) -> Rows:
        """The segment of each step. Steps count through the segments, rows through the trace."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def ages(self) -> Rows:
        """How many steps of its segment come before each step."""
        return np.arange(len(self.of_step)) - (np.cumsum(self.lengths) - self.lengths)[self.of_step]

    @cached_property
    def leads(self) -> Rows:
        """How many steps of its segment come after each step."""
        return self.lengths[self.of_step] - 1 - self.ages

    @cached_property
    def rows(self) -> Rows:
        return self.first_rows[self.of_step] + self.ages

    def take(self, kept: Rows | Mask) -> Self:
        first_rows, lengths = self.first_rows[kept], self.lengths[kept]
        return type(self)(first_rows, lengths, self.failed[kept], self.stretch)

    def entries(self, holds: Mask) -> Rows:
        """In each segment, the first step that `holds` [steps] is true of, if there is one."""
        return firsts(np.flatnonzero(holds), self.of_step)


def segments_of(episodes: Episodes, failures: FailedEpisodes | FailedSteps) -> Segments:
    if isinstance(failures, FailedSteps):
        return _stretches(episodes, failures.failed)
    lengths = _until_penalty(episodes, failures.failed)
    return Segments(episodes.first_rows, lengths, failures.failed).take(failures.judged)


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
    penalised = episodes.of_row[rows]
    # Repeated penalties mean that the agent is stuck. Those later steps show it, so they are kept.
    counts = np.bincount(episodes.of_row, penalties)[penalised]
    once = counts <= 2 + (episodes.last_rows[penalised] - rows) / 3
    lengths[penalised[once]] = (rows - episodes.first_rows[penalised] + 1)[once]
    return lengths


def _stretches(episodes: Episodes, failures: Mask) -> Segments:
    """Counts stretches back from each failure, so that a failed one is the steps before it."""
    between = len(failures) // max(int(failures.sum()), 1)
    stretch = min(max(between // STRETCHES_PER_FAILURE, 1), LONGEST_STRETCH)
    ends = np.flatnonzero(failures | (episodes.trace.endings != Ending.CONTINUES))
    to_go = np.repeat(ends, np.diff(ends, prepend=-1)) - np.arange(len(failures))
    last_rows = np.flatnonzero(to_go % stretch == 0)
    lengths = np.diff(last_rows, prepend=-1)
    return Segments(last_rows - lengths + 1, lengths, failures[last_rows], stretch)
