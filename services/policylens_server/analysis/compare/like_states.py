"""Two agents visit different states, so what the states explain must come off their actions."""

from functools import cached_property

import numpy as np

from policylens_server.analysis.arrays import Floats, Mask, Rows, ranks, subsample, tally
from policylens_server.analysis.compare.small_regions import PooledSteps
from policylens_server.analysis.episodes import Episodes
from policylens_server.traces.trace import Trace

MOST_STEPS = 20_000  # of each agent
FEWEST_BLOCKS = 40  # of each agent; with fewer episodes than this, they are cut into stretches
TREES, LEAF_STEPS = 10, 8
AGENT_WEIGHT = 1e-3  # so small that the forest cuts only where the actions differ
MOST_CHOICES = 32  # rarer ones count as one
SURE_Z = 4.5  # more than chance leaves in a region that was picked for its gap


def blocks_of(trace: Trace) -> Rows:
    """Each step's episode or, if there are few, its stretch of the trace."""
    episodes, steps = Episodes(trace), len(trace.actions)
    if len(episodes.lengths) >= FEWEST_BLOCKS:
        return episodes.of_row
    return np.arange(steps) * 2 * FEWEST_BLOCKS // steps


def held_out(states: Floats, actions: Floats, is_second: Mask, odd: Mask) -> tuple[Floats, Floats]:
    """Each step's actions, and the chance that it is the second's, from the other half."""
    from sklearn.ensemble import ExtraTreesRegressor  # slow to load

    inputs, targets = ranks(states), np.column_stack([actions, AGENT_WEIGHT * is_second])
    predicted = np.tile(targets.mean(axis=0), (len(targets), 1))
    for half in (odd, ~odd):
        if half.any() and not half.all():
            forest = ExtraTreesRegressor(TREES, min_samples_leaf=LEAF_STEPS, random_state=0)
            known = subsample(np.flatnonzero(~half), MOST_STEPS)
            predicted[half] = forest.fit(inputs[known], targets[known]).predict(inputs[half])
    return predicted[:, :-1], (predicted[:, -1] / AGENT_WEIGHT).clip(0, 1)


class ChoiceGaps:
    """In a box, each agent may keep to its own side of a boundary that both obey."""

    def __init__(self, steps: PooledSteps, blocks: Rows, columns: Rows) -> None:
        self.steps, self.blocks, self.columns = steps, blocks, columns
        self.shared = tally(steps.ids, steps.agents, steps.ids.max() + 1, 2).min(axis=1)[steps.ids]

    def remain(self, rows: Mask) -> bool:
        """Whether the agents differ at these steps by more than their states explain."""
        if np.mean(self.shared[rows] > 0) >= 0.5:
            return True
        agent, residuals = (part[rows] for part in self._residuals)
        products = (agent - agent.mean())[:, None] * (residuals - residuals.mean(axis=0))
        return bool(
            (np.abs(products.sum(axis=0)) > SURE_Z * np.linalg.norm(products, axis=0)).any()
        )

    @cached_property
    def _residuals(self) -> tuple[Floats, Floats]:
        """Of the agent; and of each choice, with how usual the one taken is, for swapped ones."""
        steps, is_second = self.steps, self.steps.agents == 1
        places = np.argsort(np.argsort(-np.bincount(steps.actions)))[steps.actions]
        taken = np.eye(min(places.max() + 1, MOST_CHOICES))[places.clip(max=MOST_CHOICES - 1)]
        states = steps.states[:, self.columns]
        usual, propensity = held_out(states, taken, is_second, self.blocks % 2 == 1)
        left = taken - usual
        return is_second - propensity, np.column_stack([left, (left * usual).sum(axis=1)])
