"""What training and export need of an agent, whatever its architecture."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from policylens.patches import Grid, Pixels

Guide = Callable[[Pixels], Pixels]  # from frames to the label of each patch


class Decision(NamedTuple):
    """The outputs of an exported model, as docs/models.md describes them."""

    logits: Tensor  # [n, actions]
    bias: Tensor  # [n, actions]
    value: Tensor  # [n]
    places: Tensor  # [n, history, K]
    gates: Tensor  # [n, history, K]
    attention: Tensor  # [n, K, concepts]; this and the rest are of the newest frame
    votes: Tensor  # [n, K, actions]
    concept_votes: Tensor  # [n, concepts, actions]
    centres: Tensor  # [n, K, 2]
    motions: Tensor  # [n, K, 2]
    shares: Tensor  # [n, K]


class Observer(ABC):
    """Follows a batch of games, and turns each new frame into what PPO stores."""

    @abstractmethod
    def __call__(self, frames: Pixels, restarted: NDArray[np.bool_]) -> Tensor: ...

    def refresh(self) -> None:  # noqa: B027
        """Forgets whatever was computed with older weights."""


class Agent(nn.Module, ABC):
    grid: Grid
    history: int
    slots: int  # K
    largest_batch = 4096  # whose activations fit in memory

    @abstractmethod
    def observer(self, frames: Pixels) -> Observer:
        """For games that now show these frames."""

    @abstractmethod
    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and values."""

    @abstractmethod
    def explain(self, frames: Tensor) -> Decision:
        """The whole decision, from uint8 frames [n, history, H, W, 3]."""

    def assess(self, observations: Tensor, guide: Guide) -> tuple[Tensor, Tensor, Tensor | float]:
        """Logits, values, and any loss that is added to PPO's."""
        return *self.forward(observations), 0.0

    def rewarded_parameters(self) -> Iterator[nn.Parameter]:
        """Those that PPO trains."""
        return self.parameters()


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
