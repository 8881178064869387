"""Plays a vector environment with an agent, and gathers the rollouts that it learns from."""

import copy
from collections import deque
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from policylens_common.patches import Indices
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.vector import Flags, Transition, VectorEnv
from policylens_server.sct.networks.agent import Agent, EncodedFrames

SAMPLED_GAMES = 8  # whose frames are behind each batch of the explanation loss


class Rollout(NamedTuple):
    """Each is [steps, games, ...], but for the last."""

    observations: Tensor
    nudges: Tensor  # what was added to the logits, to explore
    actions: Tensor  # as the policy drew them
    log_probabilities: Tensor  # of those actions
    values: Tensor
    played: Tensor  # the same actions, but for a few random ones
    points: Tensor
    lost_life: Tensor
    ended: Tensor  # the next step starts another round
    cut_values: Tensor  # of the last frame, where a time limit ended the round; or else 0
    next_values: Tensor  # [games], after the last step


class Learner(Protocol):
    def learn(self, rollout: Rollout, steps: int, remaining: float) -> dict[str, float]:
        """After `steps` steps, with a share `remaining` of the run to go. Gives its metrics."""


def shortfall(values: Tensor) -> Tensor:
    """The standard deviations by which each game's value is under the mean, or 0.

    Games are nudged by this, since one with little to lose explores for free. Where all are
    nudged alike, the policy learns to resist.
    """
    std, mean = torch.std_mean(values, correction=0)
    return (mean - values).relu() / (std + 1e-8)


class Collector:
    def __init__(
        self, agent: Agent, envs: VectorEnv, config: GameConfig, rng: np.random.Generator
    ) -> None:
        self.agent, self.envs, self.config, self.rng = agent, envs, config, rng
        self.scores: deque[float] = deque(maxlen=len(envs.frames))  # of the latest games
        with torch.no_grad():
            self.observer = agent.observer(envs.frames)
            self.observer.gauge_noise = config.learning.gauge_noise
            self.observation = self.observer(envs.frames, np.ones(len(envs.frames), np.bool_))

    @torch.no_grad()
    def collect(self, nudge: float = 0) -> tuple[Rollout, list[EncodedFrames]]:
        """One rollout, and a few of its frames for the explanation loss."""
        settings, device = self.config.learning, self.observation.device
        self.observer.refresh()
        sampled_steps = self.rng.integers(settings.horizon, size=self.config.guidance.batches)
        steps, samples, favoured = [], [], self._favoured(nudge)
        for step in range(settings.horizon):
            logits, values = self.agent(self.observation)
            nudges = favoured * shortfall(values)[:, None]
            log_policy = (logits + nudges).log_softmax(-1)
            # The Gumbel trick samples without the checks that make `multinomial` wait on a GPU.
            actions = (log_policy - torch.empty_like(logits).exponential_().log()).argmax(-1)
            log_probabilities = log_policy.gather(1, actions[:, None])[:, 0]
            played = self._with_random_actions(actions.cpu().numpy())

            transition = self.envs.step(played)
            self.scores.extend(transition.scores)
            round_over = (transition.lost_life & settings.life_ends_round) | (
                (transition.rewards != 0) & settings.reward_ends_round
            )
            # A time limit is not an ending: the game would have gone on earning.
            cut_values = self._final_values(transition, transition.truncated & ~round_over)
            ended = transition.restarted | round_over
            choice = self.observation, nudges, actions, log_probabilities, values
            outcome = played, transition.rewards, transition.lost_life, ended, cut_values
            steps.append([torch.as_tensor(part, device=device) for part in (*choice, *outcome)])

            self.observation = self.observer(transition.frames, transition.restarted)
            for _ in np.flatnonzero(sampled_steps == step):
                samples += self.observer.encoded(self.rng.permutation(len(ended))[:SAMPLED_GAMES])

        columns = [*map(torch.stack, zip(*steps, strict=True)), self.agent(self.observation)[1]]
        return Rollout(*columns), samples

    def _with_random_actions(self, actions: Indices) -> Indices:
        if share := self.config.learning.random_actions:
            replaced = self.rng.random(len(actions)) < share
            return np.where(replaced, self.envs.random_actions(self.rng), actions)
        return actions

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

    def _final_values(self, transition: Transition, cut_short: Flags) -> Tensor:
        if not cut_short.any():
            return torch.zeros(len(cut_short), device=self.observation.device)
        # A copy looks at the last frames, since the observer must go on to the next games.
        observer = copy.deepcopy(self.observer, {id(self.agent): self.agent})
        values: Tensor = self.agent(observer(transition.final_frames, transition.terminated))[1]
        return values * torch.as_tensor(cut_short, device=values.device)
