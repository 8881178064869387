"""What follows from where a trace's episodes end: returns, outcomes and folds."""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from policylens.v1.summary_pb2 import EpisodeOutcome, TraceStep
from policylens_server.analysis.amounts import amounts_of
from policylens_server.analysis.arrays import Floats, Mask, Rows
from policylens_server.errors import InvalidInputError
from policylens_server.traces.trace import Ending, Trace

MOST_LAST_REWARDS = 3  # such as win, draw and lose; if there are more, only their signs count


class Episodes:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.last_rows = np.flatnonzero(trace.endings != Ending.CONTINUES)
        self.lengths = np.diff(self.last_rows, prepend=-1)
        self.first_rows = self.last_rows - self.lengths + 1
        self.of_row = np.repeat(np.arange(len(self.lengths)), self.lengths)
        self.terminated = trace.endings[self.last_rows] == Ending.TERMINATED

    def totals(self, values: Floats | Mask) -> Floats:
        """The sum of `values` [steps] over each episode."""
        return np.add.reduceat(values, self.first_rows, dtype=np.float64)

    def bounds(self, row: int) -> tuple[int, int]:
        """The first and last rows of the episode of `row`, which a caller has asked for."""
        if not 0 <= row < len(self.of_row):
            raise InvalidInputError(
                f"the trace has rows 0 to {len(self.of_row) - 1:,}, and no {row:,}"
            )
        return int(self.first_rows[self.of_row[row]]), int(self.last_rows[self.of_row[row]])

    def step(self, row: int) -> TraceStep:
        episode = int(self.of_row[row])
        return TraceStep(
            row=row,
            episode=episode,
            step=row - int(self.first_rows[episode]),
            state=self.trace.states[row].tolist(),
            action=self.trace.action_table[self.trace.actions[row]].number,
            amounts=amounts_of(self.trace)[row].tolist(),
        )

    def returns(self, rewards: Floats, discount: float) -> Floats:
        """The reward from each step to the end of its episode."""
        carried = discount * (self.trace.endings == Ending.CONTINUES)
        totals = itertools.accumulate(
            zip(rewards[::-1].data, carried[::-1].data, strict=True),
            lambda later, step: step[0] + step[1] * later,
            initial=0.0,
        )
        return np.fromiter(totals, np.float64)[:0:-1]

    def outcomes(self) -> tuple[list[EpisodeOutcome], Rows]:
        """The ways that episodes end, and which one each episode met."""
        terminated, rewards = self.terminated, self.trace.rewards
        last = np.zeros(len(terminated)) if rewards is None else rewards[self.last_rows] + 0.0
        seen = np.unique(last[terminated]).tolist()
        # A few round last rewards name the outcomes. Others are told apart by their signs, unless
        # they are only what any step earns.
        is_round = all(math.isclose(r, float(f"{r:.4g}"), rel_tol=1e-6) for r in seen)
        distinct = len({f"{r:g}" for r in seen}) == len(seen)
        exact = len(seen) <= MOST_LAST_REWARDS and is_round and distinct
        if not exact and self._ends_like_any_step(last[terminated]):
            last[:] = 0
        keys = np.where(terminated, last if exact else np.sign(last), np.inf)
        kinds, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
        outcomes = []
        for kind, count in zip(kinds.tolist(), counts.tolist(), strict=True):
            if kind == np.inf:
                name, label = "truncated", "cut short"
            elif np.isfinite(kinds).sum() == 1:
                name, label = "terminated", "ends"
            else:
                reward = f"{kind:g}" if exact or not kind else "above 0" if kind > 0 else "below 0"
                name, label = f"terminated:{reward}", f"ends with reward {reward}"
            outcomes.append(
                EpisodeOutcome(id=name, label=label, terminated=kind != np.inf, episode_count=count)
            )
        return outcomes, which

    def _ends_like_any_step(self, last_rewards: Floats) -> bool:
        assert self.trace.rewards is not None
        others = np.delete(self.trace.rewards, self.last_rows)
        if not len(others):
            return False
        margin = 0.01 * np.ptp(others)
        low, high = others.min() - margin, others.max() + margin
        return bool(((low <= last_rewards) & (last_rewards <= high)).all())

    def some_whole(self, most: int) -> Rows:
        """At most so many rows, from episodes picked at random. Each is taken from its start."""
        order = np.random.default_rng(0).permutation(len(self.lengths))
        return np.sort(np.argsort(order[self.of_row], kind="stable")[:most])

    def excerpt(self, rows: Rows) -> Trace:
        """These rows as a trace. An episode that loses its end counts as truncated."""
        arrays: dict[str, Any] = {
            name: field[rows] for name, field in vars(self.trace).items() if hasattr(field, "shape")
        }
        cut = (np.diff(rows, append=-1) != 1) & (arrays["endings"] == Ending.CONTINUES)
        arrays["endings"][cut] = Ending.TRUNCATED
        return replace(self.trace, **arrays)

    def folds(self, count: int) -> tuple[Rows, bool]:
        """A fold for each step, and whether the folds are made of whole episodes."""
        steps = len(self.of_row)
        by_episode = self.of_row % count
        if np.bincount(by_episode).max() <= 0.75 * steps:
            return by_episode, True
        return np.arange(steps) * count // steps, False
