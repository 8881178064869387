"""Proximal policy optimisation (Schulman et al., 2017)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from policylens_server.configs.schema import Ppo
from policylens_server.sct.learning.optimiser import Optimiser
from policylens_server.sct.learning.rollout import Rollout
from policylens_server.sct.networks.agent import Agent, Guide


class Batch(NamedTuple):
    observations: Tensor
    nudges: Tensor  # what was added to the logits, to explore
    actions: Tensor
    log_probabilities: Tensor  # of the actions, when they were taken
    advantages: Tensor
    returns: Tensor


class Losses(NamedTuple):
    policy_loss: Tensor
    value_loss: Tensor
    entropy: Tensor
    approx_kl: Tensor  # this and the next are only logged
    clip_fraction: Tensor

    def total(self, entropy_bonus: float) -> Tensor:
        return self.policy_loss + 0.5 * self.value_loss - entropy_bonus * self.entropy


def reward_unit(config: Ppo, steps: int) -> float | None:
    """After so many steps. Rare large rewards would drown the small ones that teach a beginner."""
    return config.reward_unit if steps >= config.clipped_steps else None


def learnt_rewards(points: Tensor, unit: float | None) -> Tensor:
    return points / unit if unit else points.sign()


def discount(config: Ppo, remaining: float) -> float:
    """With a share `remaining` of the run to go. 1 / (1 - discount) grows by equal factors."""
    if config.final_discount is None:
        return config.discount
    first, last = 1 - config.discount, 1 - config.final_discount
    return float(1 - first**remaining * last ** (1 - remaining))


def advantages(
    rewards: Tensor,
    values: Tensor,
    ended: Tensor,
    chosen: Tensor,
    discount: float,
    gae_lambda: float,
) -> Tensor:
    """Generalised advantage estimates [steps, games]. `values` has one more step, to bootstrap.

    A step whose action the policy has not `chosen` gets 0, and passes no blame to earlier steps.
    """
    discounts = discount * ~ended
    deltas = (rewards + discounts * values[1:] - values[:-1]) * chosen
    carried = gae_lambda * discounts * chosen
    for step in reversed(range(len(rewards) - 1)):
        deltas[step] += carried[step] * deltas[step + 1]
    return deltas


def batch_of(rollout: Rollout, discount: float, gae_lambda: float, unit: float | None) -> Batch:
    rewards = learnt_rewards(rollout.points, unit) + discount * rollout.cut_values
    values = torch.cat([rollout.values, rollout.next_values[None]])
    chosen = rollout.played == rollout.actions
    gains = advantages(rewards, values, rollout.ended, chosen, discount, gae_lambda)
    taken = rollout.observations, rollout.nudges, rollout.actions, rollout.log_probabilities
    return Batch(*(column.flatten(0, 1) for column in (*taken, gains, gains + rollout.values)))


def losses(logits: Tensor, values: Tensor, batch: Batch, clip: float) -> Losses:
    log_policy = logits.log_softmax(-1)
    log_ratio = log_policy.gather(1, batch.actions[:, None])[:, 0] - batch.log_probabilities
    ratio = log_ratio.exp()
    gain = torch.min(ratio * batch.advantages, ratio.clamp(1 - clip, 1 + clip) * batch.advantages)
    return Losses(
        policy_loss=-gain.mean(),
        value_loss=((values - batch.returns) ** 2).mean(),
        entropy=-(log_policy.exp() * log_policy).sum(-1).mean(),
        approx_kl=(ratio - 1 - log_ratio).detach().mean(),
        clip_fraction=((ratio - 1).abs() > clip).float().mean(),
    )


def explained_variance(batch: Batch) -> float:
    """Of the returns, by the critic that played: 1 is perfect, and 0 no better than a constant."""
    return float(1 - batch.advantages.var() / batch.returns.var().clamp(min=1e-12))


@dataclass
class PpoLearner:
    agent: Agent
    optimiser: Optimiser
    guide: Guide
    config: Ppo

    def learn(self, rollout: Rollout, steps: int, remaining: float) -> dict[str, float]:
        """Some epochs on the rollout, which is then thrown away."""
        agent, config, logged = self.agent, self.config, []
        unit = reward_unit(config, steps)
        batch = batch_of(rollout, discount(config, remaining), config.gae_lambda, unit)

        def minibatch_losses(indices: Tensor) -> Iterator[Tensor]:
            std, mean = torch.std_mean(batch.advantages[indices])
            for chunk in indices.split(agent.largest_batch):
                part = Batch(*(column[chunk] for column in batch))
                part = part._replace(advantages=(part.advantages - mean) / (std + 1e-8))
                logits, values, extra = agent.assess(part.observations, self.guide)
                loss = losses(logits + part.nudges, values, part, config.clip)
                logged.append(torch.stack(loss).detach())
                yield (loss.total(config.entropy * remaining) + extra) * (len(chunk) / len(indices))

        for _ in range(config.epochs):
            order = torch.randperm(len(batch.actions), device=batch.actions.device)
            for indices in order.tensor_split(config.minibatches):
                self.optimiser.step(minibatch_losses(indices), config.learning_rate * remaining)
        metrics = dict(zip(Losses._fields, torch.stack(logged).mean(0).tolist(), strict=True))
        return metrics | {"explained_variance": explained_variance(batch)}
