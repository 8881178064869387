"""Proximal policy optimisation (Schulman et al., 2017)."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from policylens_server.configs.schema import Ppo
from policylens_server.sct.learning.optimiser import Optimiser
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


def shortfall(values: Tensor) -> Tensor:
    """The standard deviations by which each game's value is under the mean, or 0.

    Games are nudged by this, since one with little to lose explores for free. Where all are
    nudged alike, the policy learns to resist.
    """
    std, mean = torch.std_mean(values, correction=0)
    return (mean - values).relu() / (std + 1e-8)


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


def update(
    agent: Agent, optimiser: Optimiser, batch: Batch, guide: Guide, config: Ppo, remaining: float
) -> dict[str, float]:
    """Some epochs on one rollout, with a share `remaining` of the run to go. Gives its metrics."""
    logged = []

    def minibatch_losses(indices: Tensor) -> Iterator[Tensor]:
        std, mean = torch.std_mean(batch.advantages[indices])
        for chunk in indices.split(agent.largest_batch):
            part = Batch(*(column[chunk] for column in batch))
            part = part._replace(advantages=(part.advantages - mean) / (std + 1e-8))
            logits, values, extra = agent.assess(part.observations, guide)
            loss = losses(logits + part.nudges, values, part, config.clip)
            logged.append(torch.stack(loss).detach())
            yield (loss.total(config.entropy * remaining) + extra) * (len(chunk) / len(indices))

    for _ in range(config.epochs):
        order = torch.randperm(len(batch.actions), device=batch.actions.device)
        for indices in order.tensor_split(config.minibatches):
            optimiser.step(minibatch_losses(indices), config.learning_rate * remaining)
    metrics = dict(zip(Losses._fields, torch.stack(logged).mean(0).tolist(), strict=True))
    return metrics | {"explained_variance": explained_variance(batch)}
