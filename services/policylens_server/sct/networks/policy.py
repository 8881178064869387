"""What the agent does: β, whose votes sum to the logits, and the critic."""

import torch
from torch import Tensor, nn

from policylens_server.sct.networks.precision import mixed_precision


class Policy(nn.Module):
    """Reads the output of `objects.describe`."""

    scale: Tensor

    def __init__(
        self,
        concepts: int,
        features: int,
        actions: int,
        width: int,
        competing: bool,
        unit: float = 1,
    ) -> None:
        """`unit` is what one logit comes to in the weights of β and the bias."""
        super().__init__()
        self.concepts, self.unit = concepts, unit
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
        self.urgency = nn.Linear(width, 1) if competing else None
        self.beta = nn.Parameter(0.001 * torch.randn(concepts, width, actions))
        self.bias = nn.Parameter(torch.zeros(actions))
        self.value = nn.Sequential(
            nn.Linear(concepts * width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 1)
        )

    def calibrate(self, described: Tensor) -> None:
        """Turns down the concepts that come in crowds, so that they do not drown the rest."""
        self.scale.copy_(self._weights(described).sum(1).mean(0).clamp(min=1).rsqrt())

    def concept_votes(self, described: Tensor) -> Tensor:
        """[n, concepts, actions]. Pooling before β gives the sum of `votes`, at far less cost."""
        with mixed_precision(self, described.device):
            hidden = _each_slot(self.actor, described)
            pooled = self._say(described, hidden).mT @ hidden
        return torch.einsum("ncw,cwa->nca", pooled.float(), self._centred_beta())

    def values(self, described: Tensor) -> Tensor:
        with mixed_precision(self, described.device):
            weights = self._weights(described) * self.scale
            pooled = weights.mT @ _each_slot(self.critic, described)
        values: Tensor = self.value(pooled.flatten(1).float())
        return values[:, 0]

    def votes(self, described: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The bias [actions], and α·β summed by slot [n, K, actions] and by concept."""
        hidden, actions = self.actor(described[..., 1:]), len(self.bias)
        betas = hidden @ self._centred_beta().transpose(0, 1).flatten(1)
        # By products, since ONNX Runtime is slow to broadcast or sum along a short axis.
        each_action = torch.eye(self.concepts).repeat_interleave(actions, 1).to(betas)
        over_concepts = torch.eye(actions).repeat(self.concepts, 1).to(betas)
        votes = betas * (self._say(described, hidden) @ each_action)
        concept_votes = votes.sum(1).reshape(-1, self.concepts, actions)
        return self.centred_bias(), votes @ over_concepts, concept_votes

    def centred_bias(self) -> Tensor:
        return (self.bias - self.bias.mean()) / self.unit

    def _centred_beta(self) -> Tensor:
        return (self.beta - self.beta.mean(-1, keepdim=True)) / self.unit

    def _say(self, described: Tensor, hidden: Tensor) -> Tensor:
        """[n, K, concepts]: how much each patch counts in each concept's vote."""
        weights = self._weights(described)
        if self.urgency is None:
            return weights * self.scale
        # A concept's objects compete for its vote, so the last alien is heard as well as 36 are.
        claims = weights * torch.exp(4 * torch.tanh(self.urgency(hidden).float() / 4))
        return 2 * claims / (claims.sum(1, keepdim=True) + 1)  # the 1 stands for abstaining

    def _weights(self, described: Tensor) -> Tensor:
        # With the share, an object votes the same however many patches it straddles.
        return described[..., :1] * described[..., 1 : 1 + self.concepts]


def _each_slot(network: nn.Module, described: Tensor) -> Tensor:
    # Flat, since autograd copies the view that a layer returns on three dimensions.
    hidden: Tensor = network(described[..., 1:].flatten(0, 1)).unflatten(0, described.shape[:2])
    return hidden
