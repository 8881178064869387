"""One training run: warm up on annotated frames, then play and learn, update by update."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, distributed

from policylens_common.patches import Pixels
from policylens_server.concepts.monitor import TrainingMonitor
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.envs.vector import MakeVector, VectorEnv, random_play
from policylens_server.sct.learning.encoder_trainer import EncoderTrainer
from policylens_server.sct.learning.guider_trainer import GuiderTrainer
from policylens_server.sct.learning.optimiser import Optimiser
from policylens_server.sct.learning.ppo import PpoLearner
from policylens_server.sct.learning.q_learning import QLearner
from policylens_server.sct.learning.rollout import Collector, Learner
from policylens_server.sct.networks.architectures import build_agent, section

Annotations = tuple[Pixels, Pixels]  # frames [n, H, W, 3] and their pixel labels [n, H, W]


class Run:
    def __init__(
        self,
        config: GameConfig,
        spec: EnvironmentSpec,
        make_vector: MakeVector,
        annotations: Annotations | None = None,
        rank: int = 0,
    ) -> None:
        self.config, self.make_vector = config, make_vector
        self.annotations, self.rank = annotations, rank
        self.steps = 0
        self.steps_per_update = config.learning.steps_per_update
        self.total_steps = -(-config.steps // self.steps_per_update) * self.steps_per_update
        self.rng = np.random.default_rng([config.seed, rank])

        torch.manual_seed(config.seed)  # every process starts from the same weights
        self.agent = build_agent(config, spec).to(config.device)
        self.guider_trainer = GuiderTrainer(config, self.agent.grid, self.rng)
        rewarded, guide = self.agent.rewarded_parameters(), self.guider_trainer.guide
        muon = config.learning.optimiser == "muon"
        self.learner: Learner
        if config.learner == "ppo":
            self.optimiser = Optimiser("PPO", rewarded, max_norm=0.5, muon=muon)
            self.learner = PpoLearner(self.agent, self.optimiser, guide, config.ppo)
        else:
            self.optimiser = Optimiser("Q-learning", rewarded, max_norm=10, muon=muon)
            self.learner = QLearner(self.agent, self.optimiser, guide, config, self.rng)
        self.optimisers = [self.optimiser, self.guider_trainer.optimiser]
        self.encoder_trainer = None
        if encoder := self.agent.supervised_encoder():
            self.encoder_trainer = EncoderTrainer(encoder, self.guider_trainer)
            self.optimisers.append(self.encoder_trainer.optimiser)
        self.has_rules = annotations is None and any(one.rules for one in config.concepts)
        self.monitor = TrainingMonitor(config, self.agent.grid, self._label)

    def warm_up(self) -> Iterator[tuple[str, int, int]]:
        """Prepares a new agent to see, yielding the stage and its batches done and in all."""
        config, grid = self.config, self.agent.grid
        if self.annotations:
            frames, labels = map(grid.pad, self.annotations)
        else:
            frames = random_play(self.make_vector, grid, config.guidance.frames, self._seed(0))
            labels = grid.pad(label_pixels(grid.crop(frames), config.concepts))
        few = frames[:: 1 + len(frames) // 50, :, : grid.width]
        background = torch.as_tensor(np.median(few, axis=(0, 2)))
        self.guider_trainer.guider.background.copy_(background)
        self.agent.set_background(background)
        batches = min(config.guidance.warm_up, 20 + config.steps // 50)  # a trial stays short
        if config.network.guided:
            for done in self.guider_trainer.warm_up(frames, labels, batches):
                yield "training the guider", done, batches
        if self.encoder_trainer:
            for done in self.encoder_trainer.warm_up(frames, batches):
                yield "training the encoder", done, batches
            self.agent.calibrate(frames[-32:])

    def update(self) -> dict[str, float]:
        """Plays one rollout and learns from it. Returns what a learning curve shows."""
        config, remaining = self.config, 1 - self.steps / self.total_steps
        rollout, samples = self.collector.collect(config.learning.nudge * remaining)
        metrics = self.learner.learn(rollout, self.steps, remaining)
        if self.encoder_trainer:
            rate = config.guidance.learning_rate * remaining
            losses = [
                self.encoder_trainer.step(*sample, rate, self.has_rules) for sample in samples
            ]
            metrics["explanation_loss"] = float(np.mean(losses))
        self.steps += self.steps_per_update

        scores = self.collector.scores
        tally = torch.tensor([sum(scores), len(scores)], dtype=torch.float64)
        if distributed.is_initialized():
            distributed.all_reduce(tally)
        return ({"return": float(tally[0] / tally[1])} if tally[1] else {}) | metrics

    @cached_property
    def collector(self) -> Collector:
        """Made at the first update, so that a resumed run plays new games."""
        seed = self._seed(1, self.rank, self.steps)
        torch.manual_seed(seed)
        count = self.config.learning.environments // self.config.processes
        on_step = None if self.rank else self.monitor.see
        envs = VectorEnv(self.make_vector(count), self.agent.grid, seed, on_step)
        return Collector(self.agent, envs, self.config, self.rng)

    def _label(self, frames: Pixels) -> Pixels:
        """The pixel labels [n, H, W] that the encoder is taught."""
        if self.has_rules or not self.config.network.guided:
            return label_pixels(frames, self.config.concepts)
        grid = self.agent.grid
        labels = np.zeros(grid.pad(frames).shape[:3], np.uint8)
        patches = grid.view(labels)
        patches[:] = self.guider_trainer.label_frames(grid.pad(frames)).reshape(patches.shape)
        return grid.crop(labels)

    def _seed(self, *purpose: int) -> int:
        """An emulator seed, well clear of the small ones that evaluations use."""
        return int(np.random.default_rng([self.config.seed, *purpose]).integers(2**20, 2**30))

    def weights(self) -> bytes:
        """What a model keeps, to be exported again or trained further."""
        return _save(self._networks())

    def checkpoint(self) -> bytes:
        moments = {optimiser.name: optimiser.state() for optimiser in self.optimisers}
        progress = {"steps": torch.tensor(self.steps)}
        if self.agent.usual_votes is not None:
            progress["usual_votes"] = self.agent.usual_votes
        return _save(self._networks() | moments | {"run": progress})

    def restore(self, saved: bytes) -> None:
        """From a checkpoint, or from a model's weights, which start a new schedule."""
        tensors = safetensors.torch.load(saved)
        self.agent.load_state_dict(section(tensors, "agent"))
        self.guider_trainer.guider.load_state_dict(section(tensors, "guider_network"))
        for optimiser in self.optimisers:
            optimiser.restore(section(tensors, optimiser.name))
        self.steps = int(tensors.get("run/steps", 0))
        if "run/usual_votes" in tensors:
            self.agent.usual_votes = tensors["run/usual_votes"].to(self.config.device)

    def _networks(self) -> dict[str, dict[str, Tensor]]:
        return {
            "agent": self.agent.state_dict(),
            "guider_network": self.guider_trainer.guider.state_dict(),
        }


def _save(sections: dict[str, dict[str, Tensor]]) -> bytes:
    return safetensors.torch.save(
        {
            f"{name}/{key}": tensor.cpu().contiguous()
            for name, tensors in sections.items()
            for key, tensor in tensors.items()
        }
    )
