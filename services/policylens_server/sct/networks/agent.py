"""What training and export need of an agent, whatever its architecture."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from policylens_common.patches import Indices, Pixels
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.models.contract import Decision
from policylens_server.sct.networks.encoder import Encoder

Guide = Callable[[Pixels], Pixels]  # from frames to the label of each patch


class EncodedFrames(NamedTuple):
    """Frames of the agent's own play, for the explanation loss."""

    frames: Pixels
    tokens: Tensor  # [n, patches, ...], as the encoder gave them


class Observer(ABC):
    """Follows a batch of games, and turns each new frame into what a learner stores."""

    gauge_noise: float = 0  # added to each level that it reads

    @abstractmethod
    def __call__(self, frames: Pixels, restarted: NDArray[np.bool_]) -> Tensor: ...

    def refresh(self) -> None:  # noqa: B027
        """Forgets whatever was computed with older weights."""

    def encoded(self, games: Indices) -> list[EncodedFrames]:
        """The present frames of some games, if the agent has a `supervised_encoder`."""
        return []


class Agent(nn.Module, ABC):
    slots: int  # K
    usual_votes: Tensor | None = None  # [concepts, actions], over the latest batches
    vote_unit: float = 1  # what one logit comes to in the agent's own units
    default_history = 2
    largest_batch = 4096  # whose activations fit in memory

    def __init__(self, config: GameConfig, spec: EnvironmentSpec) -> None:
        super().__init__()
        self.network, self.grid = config.network, config.grid(spec)
        self.history = config.network.history or self.default_history

    @abstractmethod
    def observer(self, frames: Pixels) -> Observer:
        """For games that now show these padded frames."""

    @abstractmethod
    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and values."""

    @abstractmethod
    def explain(self, frames: Tensor) -> Decision[Tensor]:
        """The whole decision, from uint8 frames [n, history, H, W, 3]."""

    def logits(self, observations: Tensor) -> Tensor:
        """Without the critic, where it can be left out."""
        return self.forward(observations)[0]

    def assess(self, observations: Tensor, guide: Guide) -> tuple[Tensor, Tensor, Tensor | float]:
        """Logits, values, and any loss that is added to the learner's."""
        return *self.forward(observations), 0.0

    def rewarded_parameters(self) -> Iterator[nn.Parameter]:
        """Those that the learner trains."""
        return self.parameters()

    def supervised_encoder(self) -> Encoder | None:
        """The encoder that the explanation loss trains, apart from the learner."""
        return None

    def set_background(self, background: Tensor) -> None:
        """Takes the usual colour of each line of padded frames, [H, 3], before any training."""

    def calibrate(self, frames: Pixels) -> None:
        """Takes padded frames, once its `supervised_encoder` has warmed up."""


class Stack(Observer):
    """The last few frames, each reduced once. A game's first frame stands in for those before."""

    def __init__(self, reduce: Callable[[Pixels], Tensor], history: int, frames: Pixels) -> None:
        self.reduce = reduce
        self.stack = torch.stack([reduce(frames)] * history, 1)

    def __call__(self, frames: Pixels, restarted: NDArray[np.bool_]) -> Tensor:
        newest = self.reduce(frames)[:, None]
        self.stack = torch.cat([self.stack[:, 1:], newest], 1)
        fresh = torch.as_tensor(np.flatnonzero(restarted))
        self.stack[fresh] = newest[fresh]
        return self.stack
