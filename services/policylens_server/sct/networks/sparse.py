"""The default architecture: logits that are the sum of the votes of a few kept patches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from policylens.patches import SIDE, Grid, Indices, Pixels
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.atari import describe
from policylens_server.sct.networks import objects
from policylens_server.sct.networks.agent import Agent, Decision, Observer
from policylens_server.sct.networks.encoder import Encoder, Token
from policylens_server.sct.networks.policy import Policy


class Lesson(NamedTuple):
    """Frames of the agent's own play, for the explanation loss."""

    frames: Pixels
    tokens: Tensor  # [n, patches, ...], as the encoder gave them


class SparseAgent(Agent):
    history = 2

    def __init__(self, config: GameConfig, grid: Grid, actions: int) -> None:
        super().__init__()
        self.grid, self.network = grid, config.network
        self.slots = min(self.network.keep, grid.size)
        self.anchor = config.concept_names.index(config.anchor) if config.anchor else None
        self.encoder = Encoder(grid, len(config.concepts), self.network)
        self.policy = Policy(len(config.concepts), actions, self.network.policy_width)
        names = describe(config.environment.id).actions
        self.policy.bias.data += torch.tensor([self.network.initial_bias.get(n, 0) for n in names])

    def observer(self, frames: Pixels) -> Observer:
        return TokenCache(self, frames)

    def rewarded_parameters(self) -> Iterator[nn.Parameter]:
        return self.policy.parameters()

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        if observations.is_cpu:  # spare slots come last and add 0, so leave them out
            observations = observations[:, : 1 + int((observations[..., 0] > 0).sum(1).max())]
        return self.policy.forward(observations)

    @torch.no_grad()
    def calibrate(self, frames: Pixels) -> None:
        self.policy.calibrate(TokenCache(self, frames)(frames, np.ones(len(frames), np.bool_)))

    def explain(self, frames: Tensor) -> Decision:
        return self.decide(self.encoder(*self.cut(frames)))

    def cut(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Every patch of frames [n, history, H, W, 3], and its place."""
        grid = self.grid
        if missing := grid.rows * SIDE - frames.shape[2]:
            frames = nn.functional.pad(frames, (0, 0, 0, 0, 0, missing))
        patches = frames.reshape(-1, SIDE, grid.columns, SIDE * 3).transpose(1, 2)
        places = torch.arange(grid.size, device=frames.device)
        return patches.reshape(-1, SIDE, SIDE, 3), places.repeat(frames.shape[0] * self.history)

    def keep(self, tokens: Tensor, slots: int) -> objects.Kept:
        return objects.keep(tokens, self.grid, slots, self.network.object_radius, self.anchor)

    def decide(self, tokens: Tensor) -> Decision:
        """The decision, from the tokens of every patch of every frame, in order."""
        kept = self.keep(tokens.reshape(-1, self.grid.size, tokens.shape[-1]), self.slots)
        before, now = (objects.Kept(*(part[age::2] for part in kept)) for age in (0, 1))
        moved = objects.motion(now, before, self.network.reach)
        described = objects.describe(now, before, moved)
        bias, votes = self.policy.votes(described)
        concept_votes = votes.sum(1)
        logits = bias + concept_votes.sum(1)
        return Decision(
            logits=logits,
            bias=bias.expand_as(logits),
            value=self.policy.values(described),
            places=kept.places.reshape(-1, self.history, self.slots),
            gates=kept.gate.reshape(-1, self.history, self.slots),
            attention=now.attention,
            votes=votes.sum(2),
            concept_votes=concept_votes,
            centres=now.centre + tokens.new_tensor([self.grid.width, self.grid.height]) / 2,
            motions=moved,
            shares=now.share,
        )


class TokenCache(Observer):
    """Encodes only the patches that changed, and finds each frame's objects once."""

    def __init__(self, agent: SparseAgent, frames: Pixels) -> None:
        self.agent, self.frames = agent, frames
        width = 4 + agent.policy.concepts
        self.tokens = agent.policy.bias.new_zeros(len(frames), agent.grid.size, width)
        self.refresh()

    def refresh(self) -> None:
        # Games look much alike, so the others start from the first one's tokens.
        self._encode(np.ones((1, self.agent.grid.size), np.bool_))
        self.tokens[1:] = self.tokens[0]
        first = self.frames[:1].repeat(len(self.frames), 0)
        self._encode(self.agent.grid.changed(self.frames, first))
        self.kept = self._keep()

    def __call__(self, frames: Pixels, restarted: NDArray[np.bool_]) -> Tensor:
        earlier, before = self.tokens.clone(), self.kept
        self.encode(frames)
        self.kept = self._keep()
        if restarted.any():  # a game's first frame is its own history
            fresh = torch.as_tensor(restarted, device=earlier.device)[:, None, None]
            before = self.agent.keep(torch.where(fresh, self.tokens, earlier), self.agent.slots)
        moved = objects.motion(self.kept, before, self.agent.network.reach)
        described = objects.describe(self.kept, before, moved)
        return nn.functional.pad(described, (0, 0, 0, self.agent.slots - described.shape[1]))

    def encode(self, frames: Pixels) -> None:
        changed = self.agent.grid.changed(frames, self.frames)
        self.frames = frames
        self._encode(changed)

    def lesson(self, games: Indices) -> Lesson:
        return Lesson(self.frames[games], self.tokens[torch.as_tensor(games)])

    def _keep(self) -> objects.Kept:
        slots = self.agent.slots
        if self.tokens.is_cpu:  # on a GPU, waiting for the count costs more than it saves
            slots = min(slots, 1 + int((Token.of(self.tokens).gate > 0).sum(1).max()))
        return self.agent.keep(self.tokens, slots)

    def _encode(self, which: NDArray[np.bool_]) -> None:
        frame, place = np.nonzero(which)
        patches = self.agent.grid.cut(self.frames, frame, place)
        # Chunks that fit the cache are several times faster than one large batch.
        for start in range(0, len(frame), 1024):
            pixels, row, column = (
                torch.as_tensor(part[start : start + 1024], device=self.tokens.device)
                for part in (patches, frame, place)
            )
            self.tokens[row, column] = self.agent.encoder(pixels, column)
