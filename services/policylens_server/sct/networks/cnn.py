"""For comparison: the black box of Mnih et al. (2015), on four grey 84×84 frames."""

import torch
from torch import Tensor, nn

from policylens_common.patches import Pixels
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.models.contract import Decision, Patches
from policylens_server.sct.networks.agent import Agent, Observer, Stack

SIZE = 84


class CnnAgent(Agent):
    default_history = 4
    slots = 1
    shrink_lines: Tensor
    shrink_columns: Tensor

    def __init__(self, config: GameConfig, spec: EnvironmentSpec) -> None:
        super().__init__(config, spec)
        self.concepts = len(config.concepts)
        # Resizing as two products gives the same numbers in every runtime.
        for name, side in (("shrink_lines", spec.height), ("shrink_columns", spec.width)):
            self.register_buffer(name, nn.functional.adaptive_avg_pool1d(torch.eye(side), SIZE))
        self.body = nn.Sequential(
            _initialised(nn.Conv2d(self.history, 32, 8, stride=4)),
            nn.ReLU(),
            _initialised(nn.Conv2d(32, 64, 4, stride=2)),
            nn.ReLU(),
            _initialised(nn.Conv2d(64, 64, 3)),
            nn.ReLU(),
            nn.Flatten(),
            _initialised(nn.Linear(64 * 7 * 7, 512)),
            nn.ReLU(),
        )
        self.actor = _initialised(nn.Linear(512, len(spec.actions)), gain=0.01)
        self.critic = _initialised(nn.Linear(512, 1), gain=1)

    def observer(self, frames: Pixels) -> Observer:
        def shrunk(frames: Pixels) -> Tensor:
            unpadded = self.grid.crop(frames)
            return self._shrink(torch.as_tensor(unpadded, device=self.shrink_lines.device))

        return Stack(shrunk, self.history, frames)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.body(observations)
        return self.actor(hidden), self.critic(hidden)[:, 0]

    def explain(self, frames: Tensor) -> Decision[Tensor]:
        """Nothing explains a black box: it keeps no patch, and all of its logits are bias."""
        logits, value = self.forward(self._shrink(frames))
        logits = logits - logits.mean(-1, keepdim=True)

        def none(*shape: int) -> Tensor:
            return logits.new_zeros(frames.shape[0], *shape)

        patches = Patches(
            places=none(self.history, 1).long(),
            gates=none(self.history, 1),
            attention=none(1, self.concepts),
            votes=none(1, logits.shape[1]),
            centres=none(1, 2),
            motions=none(1, 2),
            shares=none(1),
        )
        concept_votes = none(self.concepts, logits.shape[1])
        return Decision(logits, logits.clone(), concept_votes, value, patches)

    def _shrink(self, frames: Tensor) -> Tensor:
        red, green, blue = frames.float().unbind(-1)
        grey = (0.299 * red + 0.587 * green + 0.114 * blue) / 255
        return self.shrink_lines.T @ (grey @ self.shrink_columns)


def _initialised(layer: nn.Conv2d | nn.Linear, gain: float = 2**0.5) -> nn.Module:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer
