"""What the agent does: β, whose votes sum to the logits, and the critic."""

import torch
from torch import Tensor, nn

from policylens_server.games.config import Network
from policylens_server.sct.objects import FEATURES
from policylens_server.sct.precision import halved


class Policy(nn.Module):
    """Reads the output of `objects.describe`."""

    scale: Tensor

    def __init__(self, concepts: int, actions: int, network: Network) -> None:
        super().__init__()
        self.concepts, self.counts, width = concepts, network.count_objects, network.policy_width
        self.register_buffer("scale", torch.ones(concepts))
        self.actor, self.critic = (
            nn.Sequential(
                nn.Linear(concepts + FEATURES + self.counts, width),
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
        self.scale.copy_(self._presence(described).sum(1).mean(0).clamp(min=1).rsqrt())

    def forward(self, described: Tensor) -> tuple[Tensor, Tensor]:
        """Logits and values. Pooling before β gives the sum of `votes`, at far less cost."""
        weights, features = self._read(described)
        logits = self.bias + self._pool(self.actor, weights, features) @ self.beta.flatten(0, 1)
        return logits, self.value(self._pool(self.critic, weights, features))[:, 0]

    def values(self, described: Tensor) -> Tensor:
        values: Tensor = self.value(self._pool(self.critic, *self._read(described)))
        return values[:, 0]

    def votes(self, described: Tensor) -> tuple[Tensor, Tensor]:
        """The bias [actions] and α·β [n, K, concepts, actions], centred over the actions."""
        weights, features = self._read(described)
        beta = self.beta - self.beta.mean(-1, keepdim=True)
        votes = self.actor(features) @ beta.transpose(0, 1).flatten(1)
        votes = votes.unflatten(-1, (self.concepts, -1)) * weights[..., None]
        return self.bias - self.bias.mean(), votes

    def _presence(self, described: Tensor) -> Tensor:
        # With the share, an object votes the same however many patches it straddles.
        return described[..., :1] * described[..., 1 : 1 + self.concepts]

    def _read(self, described: Tensor) -> tuple[Tensor, Tensor]:
        """Each patch's weight for each concept, and the features that β may know of it."""
        presence, features = self._presence(described), described[..., 1:]
        if not self.counts:
            return presence * self.scale, features
        counts = presence.sum(1, keepdim=True).clamp(min=1)
        crowd = features[..., : self.concepts] @ counts.log().mT / 2
        return presence * counts.rsqrt(), torch.cat([features, crowd], -1)

    def _pool(self, network: nn.Module, weights: Tensor, features: Tensor) -> Tensor:
        with halved(self, features.device):
            # Flat, since autograd copies the view that a layer returns on three dimensions.
            hidden = network(features.flatten(0, 1))
            pooled: Tensor = weights.mT @ hidden.view(-1, features.shape[1], hidden.shape[-1])
        return pooled.flatten(1).float()
