"""What the agent does: β, whose votes sum to the logits, and the critic."""

import torch
from torch import Tensor, nn

from policylens_server.sct.networks.precision import mixed_precision


class Policy(nn.Module):
    """Reads the output of `objects.describe`."""

    scale: Tensor

    def __init__(self, concepts: int, features: int, actions: int, width: int) -> None:
        super().__init__()
        self.concepts = concepts
        self.register_buffer("scale", torch.ones(concepts))
        self.actor, self.critic = (
            nn.Sequential(
                nn.Linear(concepts + features, width),
                nn.ReLU(inplace=True),
                nn.Linear(width, width),
                nn.ReLU(inplace=True),
            )
            for _ in range(2)
        )
        self.beta = nn.Parameter(0.001 * torch.randn(concepts, width, actions))
        self.bias = nn.Parameter(torch.zeros(actions))
        self.value = nn.Sequential(
            nn.Linear(concepts * width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 1)
        )

    def calibrate(self, described: Tensor) -> None:
        """Turns down the concepts that come in crowds, so that they do not drown the rest."""
        self.scale.fill_(1)
        self.scale.copy_(self._weights(described).sum(1).mean(0).clamp(min=1).rsqrt())

    def forward(self, described: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and values. Pooling before β gives the sum of `votes`, at far less cost."""
        pooled = self._pool(self.actor, described)
        return self.bias + pooled @ self.beta.flatten(0, 1), self.values(described)

    def values(self, described: Tensor) -> Tensor:
        values: Tensor = self.value(self._pool(self.critic, described))
        return values[:, 0]

    def votes(self, described: Tensor) -> tuple[Tensor, Tensor]:
        """The bias [actions] and α·β [n, K, concepts, actions], centred over the actions."""
        beta = self.beta - self.beta.mean(-1, keepdim=True)
        votes = self.actor(described[..., 1:]) @ beta.transpose(0, 1).flatten(1)
        votes = votes.unflatten(-1, (self.concepts, -1)) * self._weights(described)[..., None]
        return self.bias - self.bias.mean(), votes

    def _weights(self, described: Tensor) -> Tensor:
        # With the share, an object votes the same however many patches it straddles.
        return described[..., :1] * described[..., 1 : 1 + self.concepts] * self.scale

    def _pool(self, network: nn.Module, described: Tensor) -> Tensor:
        with mixed_precision(self, described.device):
            # Flat, since autograd copies the view that a layer returns on three dimensions.
            hidden = network(described[..., 1:].flatten(0, 1)).unflatten(0, described.shape[:2])
            pooled: Tensor = self._weights(described).mT @ hidden
        return pooled.flatten(1).float()
