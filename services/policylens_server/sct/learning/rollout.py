"""Plays a vector environment with an agent, and gathers the batches that PPO learns from."""

import copy
from collections import deque

import numpy as np
import torch
from torch import Tensor

from policylens_server.configs.schema import GameConfig
from policylens_server.envs.vector import Transition, VectorEnv
from policylens_server.sct.learning import ppo
from policylens_server.sct.networks.agent import Agent, EncodedFrames

SAMPLED_GAMES = 8  # whose frames are behind each batch of the explanation loss


class Collector:
    def __init__(
        self, agent: Agent, envs: VectorEnv, config: GameConfig, rng: np.random.Generator
    ) -> None:
        self.agent, self.envs, self.config, self.rng = agent, envs, config, rng
        self.scores: deque[float] = deque(maxlen=len(envs.frames))  # of the latest games
        with torch.no_grad():
            self.observer = agent.observer(envs.frames)
            self.observer.gauge_noise = config.ppo.gauge_noise
            self.observation = self.observer(envs.frames, np.ones(len(envs.frames), np.bool_))

    @torch.no_grad()
    def collect(
        self, discount: float, nudge: float = 0, reward_unit: float | None = None
    ) -> tuple[ppo.Batch, list[EncodedFrames]]:
        """One rollout, and a few of its frames for the explanation loss."""
        settings, device = self.config.ppo, self.observation.device
        self.observer.refresh()
        sampled_steps = self.rng.integers(settings.horizon, size=self.config.guidance.batches)
        rollout, samples, favoured = [], [], self._favoured(nudge)
        for step in range(settings.horizon):
            logits, values = self.agent(self.observation)
            nudges = favoured * ppo.shortfall(values)[:, None]
            log_policy = (logits + nudges).log_softmax(-1)
            # The Gumbel trick samples without the checks that make `multinomial` wait on a GPU.
            actions = (log_policy - torch.empty_like(logits).exponential_().log()).argmax(-1)
            log_probabilities = log_policy.gather(1, actions[:, None])[:, 0]

            transition = self.envs.step(actions.cpu().numpy())
            self.scores.extend(transition.scores)
            round_over = transition.lost_life | (
                (transition.rewards != 0) & settings.reward_ends_round
            )
            points = torch.as_tensor(transition.rewards, device=device)
            rewards = ppo.learnt_rewards(points, reward_unit)
            # A time limit is not an ending: the game would have gone on earning.
            if (cut_short := transition.truncated & ~round_over).any():
                future = self._final_values(transition) * torch.as_tensor(cut_short, device=device)
                rewards = rewards + discount * future
            dones = torch.as_tensor(transition.restarted | round_over, device=device)
            choice = self.observation, nudges, actions, log_probabilities
            rollout.append((*choice, values, rewards, dones))

            self.observation = self.observer(transition.frames, transition.restarted)
            for _ in np.flatnonzero(sampled_steps == step):
                samples += self.observer.encoded(self.rng.permutation(len(dones))[:SAMPLED_GAMES])

        *taken, values, rewards, dones = map(torch.stack, zip(*rollout, strict=True))
        bootstrapped = torch.cat([values, self.agent(self.observation)[1][None]])
        advantages = ppo.advantages(rewards, bootstrapped, dones, discount, settings.gae_lambda)
        columns = (*taken, advantages, advantages + values)
        return ppo.Batch(*(column.flatten(0, 1) for column in columns)), samples

    def _favoured(self, mean: float) -> Tensor:
        """[games, actions]: how much each game favours one random action, for a whole rollout.

        Choices that are drawn anew at each step cancel out, so they never make a long journey.
        """
        games, actions = len(self.envs.frames), self.envs.action_count
        favoured = np.zeros((games, actions), np.float32)
        if mean:
            chosen = self.envs.random_actions(self.rng)
            favoured[np.arange(games), chosen] = self.rng.exponential(mean, games)
        return torch.as_tensor(favoured, device=self.observation.device)

    def _final_values(self, transition: Transition) -> Tensor:
        # A copy looks at the last frames, since the observer must go on to the next games.
        observer = copy.deepcopy(self.observer, {id(self.agent): self.agent})
        values: Tensor = self.agent(observer(transition.final_frames, transition.terminated))[1]
        return values
