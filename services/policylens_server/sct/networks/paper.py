"""For comparison: the Spatial Concept Transformer with Eq. 1-9 of Ji et al. as printed."""

import torch
from torch import Tensor, nn

from policylens_common.patches import Pixels
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.models.contract import Decision, Patches
from policylens_server.sct.networks.agent import Agent, Guide, Observer, Stack

WIDTH = 128  # d_m
CONCEPT_WEIGHT = 1.0  # λ of Eq. 8; the paper gives no value for it or for ψ
EXPLANATION_WEIGHT = 1.0  # ψ of Eq. 9


class PaperAgent(Agent):
    largest_batch = 16

    def __init__(self, config: GameConfig, spec: EnvironmentSpec) -> None:
        super().__init__(config, spec)
        grid, side, self.slots = self.grid, self.grid.side, self.grid.size
        self.encoder = nn.Sequential(
            nn.Conv2d(3 * self.history, 32, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(32, 32, 3, padding=1),
            nn.ReLU(),
            nn.ZeroPad2d((0, grid.columns * side - grid.width, 0, grid.rows * side - grid.height)),
            nn.Conv2d(32, WIDTH, side, stride=side),
        )
        self.affine = nn.Linear(WIDTH, WIDTH)
        self.patch_qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.patch_out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.concepts = nn.Parameter(torch.randn(len(config.concepts), WIDTH))
        self.concept_kv = nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.concept_out = nn.Linear(WIDTH, len(spec.actions), bias=False)
        self.critic = nn.Linear(grid.size * WIDTH, 1)

    def observer(self, frames: Pixels) -> Observer:
        def unpadded(frames: Pixels) -> Tensor:
            return torch.as_tensor(self.grid.crop(frames), device=self.concepts.device)

        return Stack(unpadded, self.history, frames)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        decision = self.explain(observations)
        return decision.logits, decision.value

    def assess(self, observations: Tensor, guide: Guide) -> tuple[Tensor, Tensor, Tensor | float]:
        decision = self.explain(observations)
        labels = torch.as_tensor(guide(observations[:, -1].cpu().numpy())).to(decision.seen.places)
        wanted = nn.functional.one_hot(labels, 1 + len(self.concepts))[..., 1:].float()
        shown = wanted.sum(-1)
        masking = ((decision.seen.gates[:, -1] - shown) ** 2).sum(1)
        naming = (((decision.seen.attention - wanted) ** 2).sum(-1) * shown).sum(1)
        loss = (masking + CONCEPT_WEIGHT * naming).mean()  # Eq. 8
        return decision.logits, decision.value, EXPLANATION_WEIGHT * loss

    def explain(self, frames: Tensor) -> Decision[Tensor]:
        planes = frames.permute(0, 1, 4, 2, 3).flatten(1, 2).float() / 255
        patches = self.affine(self.encoder(planes).flatten(2).mT)
        query, key, value = self.patch_qkv(patches).chunk(3, -1)
        among_patches = (query @ key.mT / WIDTH**0.5).softmax(-1)  # Eq. 1
        mask = among_patches.mean(1)  # Eq. 2
        masked = mask[..., None] * self.patch_out(among_patches @ value)  # Eq. 3 and 4
        key, value = self.concept_kv(self.concepts).chunk(2, -1)
        attention = (masked @ key.T / WIDTH**0.5).softmax(-1)  # Eq. 5
        beta = self.concept_out(value) / self.slots
        beta = beta - beta.mean(-1, keepdim=True)
        concept_votes = attention.sum(1)[..., None] * beta  # Eq. 6 and 7
        logits = concept_votes.sum(1)

        places = torch.arange(self.slots, device=frames.device)
        centres = torch.stack([places % self.grid.columns, places // self.grid.columns], 1) + 0.5
        gates = mask[:, None].expand(-1, self.history, -1)
        every_patch = Patches(
            places=places.expand_as(gates),
            gates=gates,
            attention=attention,
            votes=attention @ beta,
            centres=self.grid.side * centres.expand(frames.shape[0], -1, -1),
            motions=torch.zeros_like(mask)[..., None].expand(-1, -1, 2),
            shares=torch.ones_like(mask),
        )
        values = self.critic(patches.flatten(1))[:, 0] / self.slots**0.5
        return Decision(logits, torch.zeros_like(logits), concept_votes, values, every_patch)
