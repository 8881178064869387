"""For comparison: `sparse` with no explanation loss, where reward trains the encoder instead."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from policylens_common.patches import Pixels
from policylens_server.sct.networks.agent import Agent, Observer, Stack
from policylens_server.sct.networks.encoder import Token
from policylens_server.sct.networks.sparse import Found, SparseAgent, TokenCache


class UnguidedAgent(SparseAgent):
    assess = Agent.assess  # its concepts mean nothing, so their votes need no cost

    def rewarded_parameters(self) -> Iterator[nn.Parameter]:
        return self.parameters()

    def supervised_encoder(self) -> None:
        return None

    def observer(self, frames: Pixels) -> Observer:
        return KeptPixels(self, frames)

    def keep(self, tokens: Tensor, slots: int) -> Found:
        """No guide says how many patches matter, so the K strongest gates are open."""
        gate = Token.of(tokens).gate
        bar = gate.topk(min(self.slots + 1, self.grid.size)).values[:, -1:]
        opened = (gate - bar - 1e-4)[..., None]  # patches that tie with the bar all stay masked
        kept = super().keep(torch.cat([opened, tokens[..., 1:]], -1), slots)
        # Scaling a patch's vote by its gate is what lets reward reach the gate.
        return kept._replace(share=kept.share * gate.gather(1, kept.places).sigmoid())

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Encodes the stored patches again, this time with gradients."""
        kept = observations.flatten(0, 1)
        places, shown = kept[..., 0].long(), kept[..., 1:2] > 0
        side = self.grid.side
        encoded = self.encoder(kept[..., 2:].reshape(-1, side, side, 3), places.flatten())
        masked = encoded.new_zeros(encoded.shape[-1])
        masked[0] = -1e4
        encoded = torch.where(shown, encoded.unflatten(0, places.shape), masked)
        tokens = masked.expand(len(kept), self.grid.size, -1)
        decision = self.decide(tokens.scatter(1, places[..., None].expand_as(encoded), encoded))
        return decision.logits, decision.value


class KeptPixels(Stack):
    """Stores each kept patch as its place, its gate and its pixels."""

    def __init__(self, agent: UnguidedAgent, frames: Pixels) -> None:
        self.agent, self.cache = agent, TokenCache(agent, frames)
        super().__init__(self._kept_patches, agent.history, frames)

    def refresh(self) -> None:
        self.cache.refresh()

    def _kept_patches(self, frames: Pixels) -> Tensor:
        self.cache.encode(frames)
        kept = self.agent.keep(self.cache.tokens, self.agent.slots)
        frame = np.arange(len(frames))[:, None]
        pixels = torch.as_tensor(self.agent.grid.cut(frames, frame, kept.places.cpu().numpy()))
        parts = [kept.places[..., None], kept.gate[..., None], pixels.flatten(2)]
        return torch.cat([part.to(kept.gate) for part in parts], -1)
