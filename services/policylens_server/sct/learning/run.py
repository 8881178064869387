"""One training run: warm up on annotated frames, then play and learn, update by update."""

from collections import deque
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, distributed

from policylens.patches import SIDE, Pixels
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.vector import VectorEnv, random_play
from policylens_server.sct.learning import ppo
from policylens_server.sct.learning.encoder_trainer import EncoderTrainer
from policylens_server.sct.learning.guider_trainer import GuiderTrainer
from policylens_server.sct.learning.optimiser import Optimiser
from policylens_server.sct.networks.agent import Observer
from policylens_server.sct.networks.architectures import build_agent, section
from policylens_server.sct.networks.sparse import Lesson, SparseAgent, TokenCache

Annotations = tuple[Pixels, Pixels]  # frames [n, H, W, 3] and their pixel labels [n, H, W]
LESSON = 8  # frames of the agent's own play behind each batch of the explanation loss


class Run:
    def __init__(self, config: GameConfig, annotations: Annotations | None, rank: int = 0) -> None:
        self.config, self.annotations, self.rank = config, annotations, rank
        self.steps = 0
        self.steps_per_update = config.ppo.environments * config.ppo.horizon
        self.total_steps = -(-config.steps // self.steps_per_update) * self.steps_per_update
        self.scores: deque[float] = deque(maxlen=config.ppo.environments // config.processes)
        self.rng = np.random.default_rng([config.seed, rank])

        torch.manual_seed(config.seed)  # every process starts from the same weights
        self.agent = build_agent(config).to(config.device)
        self.guidance = GuiderTrainer(config, self.agent.grid, self.rng)
        self.optimiser = Optimiser("PPO", self.agent.rewarded_parameters(), max_norm=0.5)
        self.optimisers = [self.optimiser, self.guidance.optimiser]
        self.tutor = None
        if type(self.agent) is SparseAgent:
            self.tutor = EncoderTrainer(self.agent.encoder, self.guidance)
            self.optimisers.append(self.tutor.optimiser)

    def warm_up(self) -> Iterator[tuple[str, int, int]]:
        """Prepares a new agent to see, yielding the stage and its batches done and in all."""
        config, grid = self.config, self.agent.grid
        if self.annotations:
            frames, labels = map(grid.pad, self.annotations)
        else:
            frames = random_play(config.environment, config.guidance.frames, self._seed(0))
            labels = grid.pad(label_pixels(frames[:, : grid.height], config.concepts))
        background = torch.as_tensor(np.median(frames[:: 1 + len(frames) // 50], axis=(0, 2)))
        self.guidance.guider.background.copy_(background)
        batches = min(config.guidance.warm_up, 20 + config.steps // 50)  # a trial stays short
        if config.network.architecture in ("sparse", "paper"):
            for done in self.guidance.warm_up(frames, labels, batches):
                yield "training the guider", done, batches
        if isinstance(self.agent, SparseAgent):
            self.agent.encoder.background.copy_(background.view(-1, SIDE, 3))
        if self.tutor and isinstance(self.agent, SparseAgent):
            for done in self.tutor.warm_up(frames, batches):
                yield "training the encoder", done, batches
            self.agent.calibrate(frames[-32:])

    def update(self) -> dict[str, float]:
        """Plays one rollout and learns from it. Returns what a learning curve shows."""
        left = 1 - self.steps / self.total_steps
        batch, lessons = self._play(left)
        metrics = self._optimise(batch, left)
        if self.tutor:
            rate = self.config.guidance.learning_rate * left
            ruled = self.annotations is None and any(c.rules for c in self.config.concepts)
            losses = [self.tutor.teach(*lesson, rate, ruled) for lesson in lessons]
            metrics["explanation_loss"] = float(np.mean(losses))
        self.steps += self.steps_per_update

        tally = torch.tensor([sum(self.scores), len(self.scores)], dtype=torch.float64)
        if distributed.is_initialized():
            distributed.all_reduce(tally)
        return ({"return": float(tally[0] / tally[1])} if tally[1] else {}) | metrics

    @torch.no_grad()
    def _play(self, left: float) -> tuple[ppo.Batch, list[Lesson]]:
        settings, envs = self.config.ppo, self.envs
        self.observer.refresh()
        watched = self.rng.integers(settings.horizon, size=self.config.guidance.batches)
        rollout, rewards, ended, lessons = [], [], [], []
        for moment in range(settings.horizon):
            logits, values = self.agent(self.observation)
            log_policy = logits.log_softmax(-1)
            # The Gumbel trick samples without the checks that make `multinomial` wait on a GPU.
            actions = (log_policy - torch.empty_like(logits).exponential_().log()).argmax(-1)
            chosen = log_policy.gather(1, actions[:, None])[:, 0]
            rollout.append((self.observation, actions, chosen, values))

            step = envs.step(actions.cpu().numpy())
            self.observation: Tensor = self.observer(step.frames, step.restarted)
            self.scores.extend(step.scores)
            rewards.append(step.rewards.astype(np.float32))
            round_over = (step.rewards != 0) & settings.reward_ends_round
            ended.append(step.restarted | step.lost_life | round_over)
            if isinstance(self.observer, TokenCache):
                for _ in np.flatnonzero(watched == moment):
                    games = self.rng.permutation(len(step.frames))[:LESSON]
                    lessons.append(self.observer.lesson(games))

        observations, actions, chosen, values = map(torch.stack, zip(*rollout, strict=True))
        points = torch.as_tensor(np.stack(rewards), device=values.device)
        advantages = ppo.advantages(
            ppo.learnt_rewards(points, settings),
            torch.cat([values, self.agent(self.observation)[1][None]]),
            torch.as_tensor(np.stack(ended), device=values.device),
            ppo.discount(settings, left),
            settings.gae_lambda,
        )
        parts = (observations, actions, chosen, advantages, advantages + values)
        return ppo.Batch(*(part.flatten(0, 1) for part in parts)), lessons

    def _optimise(self, batch: ppo.Batch, left: float) -> dict[str, float]:
        settings, seen = self.config.ppo, []

        def losses(picks: Tensor) -> Iterator[Tensor]:
            spread, mean = torch.std_mean(batch.advantages[picks])
            for chunk in picks.split(self.agent.largest_batch):
                part = ppo.Batch(*(column[chunk] for column in batch))
                part = part._replace(advantages=(part.advantages - mean) / (spread + 1e-8))
                logits, values, extra = self.agent.assess(part.observations, self.guidance.guide)
                loss = ppo.losses(logits, values, part, settings.clip)
                seen.append(torch.stack(loss).detach())
                yield (loss.total(settings.entropy * left) + extra) * (len(chunk) / len(picks))

        for _ in range(settings.epochs):
            order = torch.randperm(len(batch.actions), device=batch.actions.device)
            for picks in order.tensor_split(settings.minibatches):
                self.optimiser.step(losses(picks), settings.learning_rate * left)
        names = ("policy_loss", "value_loss", "entropy")
        return dict(zip(names, torch.stack(seen).mean(0).tolist(), strict=True))

    @cached_property
    def envs(self) -> VectorEnv:
        """Made at the first update, so that a resumed run plays new games."""
        seed = self._seed(1, self.rank, self.steps)
        torch.manual_seed(seed)
        return VectorEnv(self.config.environment, self.scores.maxlen or 1, seed)

    @cached_property
    def observer(self) -> Observer:
        frames = self.envs.frames
        observer = self.agent.observer(frames)
        self.observation = observer(frames, np.ones(len(frames), np.bool_))
        return observer

    def _seed(self, *purpose: int) -> int:
        """An emulator seed, well clear of the small ones that evaluations use."""
        return int(np.random.default_rng([self.config.seed, *purpose]).integers(2**20, 2**30))

    def weights(self) -> bytes:
        """What a model keeps, to be exported again or trained further."""
        return _save(self._networks())

    def checkpoint(self) -> bytes:
        moments = {optimiser.name: optimiser.state() for optimiser in self.optimisers}
        return _save(self._networks() | moments | {"run": {"steps": torch.tensor(self.steps)}})

    def restore(self, saved: bytes) -> None:
        """From a checkpoint, or from a model's weights, which start a new schedule."""
        tensors = safetensors.torch.load(saved)
        self.agent.load_state_dict(section(tensors, "agent"))
        self.guidance.guider.load_state_dict(section(tensors, "guider_network"))
        for optimiser in self.optimisers:
            optimiser.restore(section(tensors, optimiser.name))
        self.steps = int(tensors.get("run/steps", 0))

    def _networks(self) -> dict[str, dict[str, Tensor]]:
        return {
            "agent": self.agent.state_dict(),
            "guider_network": self.guidance.guider.state_dict(),
        }


def _save(sections: dict[str, dict[str, Tensor]]) -> bytes:
    return safetensors.torch.save(
        {
            f"{name}/{key}": tensor.cpu().contiguous()
            for name, tensors in sections.items()
            for key, tensor in tensors.items()
        }
    )
