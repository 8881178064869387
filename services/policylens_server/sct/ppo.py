"""Proximal policy optimisation (Schulman et al., 2017)."""

from typing import NamedTuple

import torch
from torch import Tensor

from policylens_server.games.config import Ppo


class Batch(NamedTuple):
    observations: Tensor
    actions: Tensor
    log_probabilities: Tensor  # of the actions, when they were taken
    advantages: Tensor
    returns: Tensor


class Losses(NamedTuple):
    policy: Tensor
    value: Tensor
    entropy: Tensor

    def total(self, entropy_bonus: float) -> Tensor:
        return self.policy + 0.5 * self.value - entropy_bonus * self.entropy


def learnt_rewards(points: Tensor, config: Ppo) -> Tensor:
    return points / config.reward_unit if config.reward_unit else points.sign()


def advantages(rewards: Tensor, values: Tensor, ended: Tensor, config: Ppo) -> Tensor:
    """Generalised advantage estimates [steps, games]. `values` has one more step, to bootstrap."""
    discounts = config.discount * ~ended
    surprises = rewards + discounts * values[1:] - values[:-1]
    for step in reversed(range(len(rewards) - 1)):
        surprises[step] += config.gae_lambda * discounts[step] * surprises[step + 1]
    return surprises


def losses(logits: Tensor, values: Tensor, batch: Batch, clip: float) -> Losses:
    log_policy = logits.log_softmax(-1)
    ratio = (log_policy.gather(1, batch.actions[:, None])[:, 0] - batch.log_probabilities).exp()
    gain = torch.min(ratio * batch.advantages, ratio.clamp(1 - clip, 1 + clip) * batch.advantages)
    return Losses(
        policy=-gain.mean(),
        value=((values - batch.returns) ** 2).mean(),
        entropy=-(log_policy.exp() * log_policy).sum(-1).mean(),
    )
