"""Proximal policy optimisation (Schulman et al., 2017)."""

from typing import NamedTuple

import torch
from torch import Tensor

from policylens_server.configs.schema import Ppo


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


def discount(config: Ppo, left: float) -> float:
    """With a share `left` of the run to go. The horizon, 1 / (1 - discount), grows steadily."""
    if config.final_discount is None:
        return config.discount
    return float(1 - (1 - config.discount) ** left * (1 - config.final_discount) ** (1 - left))


def advantages(
    rewards: Tensor, values: Tensor, ended: Tensor, discount: float, gae_lambda: float
) -> Tensor:
    """Generalised advantage estimates [steps, games]. `values` has one more step, to bootstrap."""
    discounts = discount * ~ended
    deltas = rewards + discounts * values[1:] - values[:-1]
    for step in reversed(range(len(rewards) - 1)):
        deltas[step] += gae_lambda * discounts[step] * deltas[step + 1]
    return deltas


def losses(logits: Tensor, values: Tensor, batch: Batch, clip: float) -> Losses:
    log_policy = logits.log_softmax(-1)
    ratio = (log_policy.gather(1, batch.actions[:, None])[:, 0] - batch.log_probabilities).exp()
    gain = torch.min(ratio * batch.advantages, ratio.clamp(1 - clip, 1 + clip) * batch.advantages)
    return Losses(
        policy=-gain.mean(),
        value=((values - batch.returns) ** 2).mean(),
        entropy=-(log_policy.exp() * log_policy).sum(-1).mean(),
    )
