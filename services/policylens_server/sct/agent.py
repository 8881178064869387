"""What training and export need of an agent, whatever its architecture."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from policylens_server.games.patches import Pixels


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
    history: int

    @abstractmethod
    def observer(self, frames: Pixels) -> Observer:
        """For games whose first frames are these."""

    @abstractmethod
    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and values, for PPO."""

    @abstractmethod
    def explain(self, frames: Tensor) -> Decision:
        """The whole decision, from uint8 frames [n, history, H, W, 3]."""

    def rewarded_parameters(self) -> Iterator[nn.Parameter]:
        """Those that PPO trains."""
        return self.parameters()
