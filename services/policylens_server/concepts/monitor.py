"""Watches an agent's games while it trains, and warns early of faults in its concepts."""

from collections.abc import Callable, Iterator

import numpy as np

from policylens_common.patches import Grid, Indices, Pixels
from policylens_server.concepts.checks import Marks, overflow, uncovered_movers
from policylens_server.concepts.parts import Motion
from policylens_server.concepts.random_play import SampledSteps
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.vector import Transition

FIRST_LOOK = 20_000  # steps. Each later look waits twice as long, up to LONGEST_WAIT.
LONGEST_WAIT = 250_000
SETTLED = 300  # steps of each game before the first look, since some games open slowly
SAMPLES = 200  # for each look
MAX_WARNINGS = 20


class TrainingMonitor:
    def __init__(self, config: GameConfig, grid: Grid, label: Callable[[Pixels], Pixels]) -> None:
        """`label` gives the pixel labels [n, H, W] that the agent is taught for frames."""
        self.config, self.grid, self.label = config, grid, label
        self.rng = np.random.default_rng(0)  # its own, so that looking changes no run
        self.steps, self.wait = 0, max(FIRST_LOOK, SETTLED * config.learning.environments)
        self.due = self.wait
        self.rewarded = self.eventful = False
        self.kept: list[tuple[Pixels, int, Pixels]] = []
        self.told: set[object] = set()

    def see(self, before: Pixels, actions: Indices, step: Transition) -> None:
        self.steps += self.config.learning.environments
        self.rewarded = self.rewarded or bool(step.rewards.any())
        self.eventful = self.eventful or bool((step.lost_life | step.terminated).any())
        odds = SAMPLES * self.config.processes / self.wait
        for game in np.flatnonzero((self.rng.random(len(actions)) < odds) & ~step.restarted):
            now, after = self.grid.crop(np.stack([before[game], step.frames[game]]))
            self.kept.append((now, actions[game], after))

    def warnings(self) -> list[str]:
        """Those that are new, if a look is due."""
        if self.steps < self.due or not self.kept:
            return []
        sampled = SampledSteps(*map(np.stack, zip(*self.kept, strict=True)))
        self.kept, self.wait = [], min(2 * self.wait, LONGEST_WAIT)
        self.due, news = self.steps + self.wait, []
        for topic, warning in self._look(sampled):
            if topic not in self.told and len(self.told) < MAX_WARNINGS:
                self.told.add(topic)
                news.append(warning)
        return news

    def _look(self, sampled: SampledSteps) -> Iterator[tuple[object, str]]:
        marks = Marks(self.config, self.grid, sampled.frames, self.label(sampled.frames))
        if not self.rewarded:
            advice = "favour the action that {} with network.initial_bias"
            if not self.eventful and self._stands_still(marks, sampled):
                cause = "the game seems never to start: only the anchor has moved"
                advice = advice.format("starts it")
            else:
                cause, advice = "the agent has earned no reward", advice.format("earns one")
            yield (
                "reward",
                f"{cause} in {self.steps:,} steps, so it has nothing to learn from: {advice}",
            )
        if self.config.network.architecture == "sparse":
            yield from (("K", warning) for warning in overflow(marks))
            yield from uncovered_movers(Motion(sampled), marks)

    def _stands_still(self, marks: Marks, sampled: SampledSteps) -> bool:
        """Whether nothing changes from step to step, outside the anchor's patches."""
        changed = self.grid.changed(*map(self.grid.pad, (sampled.frames, sampled.after)))
        if self.config.anchor:
            anchor = 1 + self.config.concept_names.index(self.config.anchor)
            for labels in (marks.labels, self.label(sampled.after)):
                changed &= self.grid.concepts((labels == anchor).astype(np.uint8)) == 0
        return bool(changed.any(1).mean() < 0.05)
