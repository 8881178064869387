"""Q-learning from replayed steps, with Munchausen targets (Vieillard et al., 2020).

An action's value is `Q = value + τ · log π(action)`, where π is the softmax of the agent's logits.
So the best action is the one with the largest sum of votes.
"""

import copy

import numpy as np
import torch
from torch import Tensor

from policylens_server.configs.schema import GameConfig, QLearning
from policylens_server.sct.learning.optimiser import Optimiser
from policylens_server.sct.learning.replay import Replay, Sample
from policylens_server.sct.learning.rollout import Rollout
from policylens_server.sct.networks.agent import Agent, Guide


def learnt_rewards(points: Tensor, lost_life: Tensor, config: QLearning) -> Tensor:
    """The root keeps a rare large reward from drowning the small ones."""
    sizes = (points.abs() / config.reward_unit).sqrt() if config.reward_unit else 1
    return points.sign() * sizes - config.life_cost * lost_life


def scaled_log_policy(logits: Tensor, actions: Tensor, config: QLearning) -> Tensor:
    """τ · log π of each action: how far its Q is under the state's value."""
    return config.temperature * logits.log_softmax(-1).gather(1, actions[:, None])[:, 0]


def targets(sample: Sample, logits: Tensor, later_values: Tensor, config: QLearning) -> Tensor:
    """From the target network's logits now, and its values n steps later."""
    # The Munchausen term widens the gap between the best action and the rest.
    log_policy = scaled_log_policy(logits, sample.actions, config).clamp(min=-1)
    return sample.rewards + config.munchausen * log_policy + sample.discounts * later_values


class QLearner:
    def __init__(
        self,
        agent: Agent,
        optimiser: Optimiser,
        guide: Guide,
        config: GameConfig,
        rng: np.random.Generator,
    ) -> None:
        self.agent, self.optimiser, self.guide, self.rng = agent, optimiser, guide, rng
        starts = min(config.q_learning.learning_starts, config.steps // 10)  # a trial learns too
        self.config = config.q_learning.model_copy(update={"learning_starts": starts})
        self.device = torch.device(config.device)
        self.batch_size = self.config.batch_size // config.processes
        self.target = copy.deepcopy(agent).requires_grad_(False)
        self.replay: Replay | None = None
        self.batches_done = 0

    def learn(self, rollout: Rollout, steps: int, remaining: float) -> dict[str, float]:
        """Stores the rollout, and then learns from batches of all that is stored."""
        config = self.config
        replay = self.replay = self.replay or Replay(config, rollout.observations[0], self.rng)
        rewards = learnt_rewards(rollout.points, rollout.lost_life, config)
        rewards += config.discount * rollout.cut_values
        replay.add(rollout.observations, rollout.played, rewards, rollout.ended)
        metrics = {"entropy": float(-rollout.log_probabilities.mean())}
        if not replay.is_ready:
            return metrics

        drawn, errors = replay.sample(config.batches * self.batch_size), []
        for batch in torch.arange(len(drawn.indices)).split(self.batch_size):
            if self.batches_done % config.target_period == 0:
                self.target.load_state_dict(self.agent.state_dict())
            sample = Sample(*(column[batch] for column in drawn))
            errors.append(self._learn_from(replay, sample, config.learning_rate * remaining))
            self.batches_done += 1
        error = torch.cat(errors)
        replay.prioritise(drawn.indices, error)
        return metrics | {"value_loss": float((drawn.weights * error**2).mean())}

    def _learn_from(self, replay: Replay, sample: Sample, rate: float) -> Tensor:
        """One step of the optimiser. Gives each step's error before it."""
        now = replay.observations(sample.indices).to(self.device)
        later = replay.observations(sample.later).to(self.device)
        sample = Sample(*(column.to(self.device) for column in sample))
        wanted = targets(sample, self.target.logits(now), self.target(later)[1], self.config)
        logits, values, vote_cost = self.agent.assess(now, self.guide)
        errors = values + scaled_log_policy(logits, sample.actions, self.config) - wanted
        self.optimiser.step([(sample.weights * errors**2).mean() / 2 + vote_cost], rate)
        return errors.detach().cpu()
