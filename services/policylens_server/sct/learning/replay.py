"""The latest steps of each game, as the policy saw them, to be learnt from again."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from policylens_server.configs.schema import MAX_REPLAY_BYTES, QLearning

STEP_BYTES = 48  # besides its observation: action, reward, ending, priority, and sums to draw by
LEAST_ERROR = 0.01  # so that every step can be drawn again


class Sample(NamedTuple):
    """Steps, each with the n steps that follow it."""

    indices: Tensor
    weights: Tensor  # which undo a part of the bias that priorities bring
    actions: Tensor
    rewards: Tensor  # discounted, and summed until the round ends
    discounts: Tensor  # of the value n steps later; 0 if the round ended first
    later: Tensor  # the indices of those steps


class Replay:
    """A ring in which each row holds one step of every game. An index is row × games + game."""

    def __init__(self, config: QLearning, example: Tensor, rng: np.random.Generator) -> None:
        """`example` is an observation of each of this process's games."""
        self.config, self.rng, self.games = config, rng, len(example)
        fitting = MAX_REPLAY_BYTES // (2 * example[0].numel() + STEP_BYTES)
        rows = max(min(config.replay_steps, fitting) // config.environments, config.n_steps + 1)
        self.size, self.added = rows * self.games, 0
        self._observations = torch.empty(self.size, *example.shape[1:], dtype=torch.float16)
        self._actions = torch.zeros(self.size, dtype=torch.int64)
        self._rewards = torch.zeros(self.size)
        self._ended = torch.zeros(self.size, dtype=torch.bool)
        self._priorities = torch.zeros(self.size)  # 0 until the n steps after it are known
        self._new_priority = 1.0

    def add(self, observations: Tensor, actions: Tensor, rewards: Tensor, ended: Tensor) -> None:
        """Takes [steps, games, ...]."""
        lag = self.config.n_steps * self.games
        for step in zip(observations, actions, rewards, ended, strict=True):
            columns = self._observations, self._actions, self._rewards, self._ended
            for column, values in zip(columns, step, strict=True):
                column[self._row(self.added)] = values
            self._priorities[self._row(self.added)] = 0
            if self.added >= lag:
                self._priorities[self._row(self.added - lag)] = self._new_priority
            self.added += self.games

    @property
    def is_ready(self) -> bool:
        """Whether it holds enough to learn from."""
        rows = self.added // self.games
        enough = rows * self.config.environments >= self.config.learning_starts
        return rows > self.config.n_steps and (enough or self.added >= self.size)

    def sample(self, count: int) -> Sample:
        totals = self._priorities.cumsum(0, dtype=torch.float64)
        draws = torch.as_tensor(self.rng.random(count)) * totals[-1]
        indices = torch.searchsorted(totals, draws, right=True)
        weights = self._priorities[indices].rsqrt()

        n_steps, discount = self.config.n_steps, self.config.discount
        window = (indices[:, None] + self.games * torch.arange(n_steps + 1)) % self.size
        discounts = (discount * ~self._ended[window[:, :-1]]).cumprod(1)  # after each step
        rewards = self._rewards[window[:, :-1]]
        summed = rewards[:, 0] + (rewards[:, 1:] * discounts[:, :-1]).sum(1)
        actions, later = self._actions[indices], window[:, -1]
        return Sample(indices, weights / weights.mean(), actions, summed, discounts[:, -1], later)

    def observations(self, indices: Tensor) -> Tensor:
        return self._observations.index_select(0, indices).float()

    def prioritise(self, indices: Tensor, errors: Tensor) -> None:
        priorities = (errors.abs() + LEAST_ERROR) ** self.config.priority
        self._priorities[indices] = priorities
        # A new step counts as one of the harder ones, so that it is soon drawn.
        self._new_priority = float(priorities.quantile(0.9))

    def _row(self, added: int) -> slice:
        return slice(added % self.size, added % self.size + self.games)
