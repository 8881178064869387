"""The default architecture: logits that are the sum of the votes of a few kept patches."""

import math
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from policylens_common.patches import Indices, Pixels
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.models.contract import Decision, Patches
from policylens_server.sct.networks import objects
from policylens_server.sct.networks.agent import Agent, EncodedFrames, Guide, Observer
from policylens_server.sct.networks.encoder import Encoder, Token
from policylens_server.sct.networks.policy import Policy


class SparseAgent(Agent):
    gauges: Tensor | None
    vote_costs: Tensor

    def __init__(self, config: GameConfig, spec: EnvironmentSpec) -> None:
        super().__init__(config, spec)
        network, concepts = self.network, len(config.concepts)
        self.slots = min(network.keep, self.grid.size)
        self.anchor = config.concept_names.index(config.anchor) if config.anchor else None
        self.encoder = Encoder(self.grid, concepts, network)
        features = objects.feature_count(self.history, network.revision)
        features += objects.FACING_FEATURES * network.facing
        actions, competing = len(spec.actions), network.revision > 1
        self.policy = Policy(concepts, features, actions, network.policy_width, competing)
        bias = [network.initial_bias.get(action, 0) for action in spec.actions]
        self.policy.bias.data += torch.tensor(bias)
        gauges = [self.grid.side**2 / (one.full_area or math.inf) for one in config.concepts]
        self.register_buffer("gauges", torch.tensor(gauges) if any(gauges) else None, False)
        # The anchor's votes cost less, so a vote that is only about the anchor ends up there.
        costs = [0.5 if concept == self.anchor else 1 for concept in range(concepts)]
        self.register_buffer("vote_costs", config.ppo.vote_cost * torch.tensor(costs), False)

    def observer(self, frames: Pixels) -> Observer:
        return TokenCache(self, frames)

    def rewarded_parameters(self) -> Iterator[nn.Parameter]:
        return self.policy.parameters()

    def supervised_encoder(self) -> Encoder | None:
        return self.encoder

    def set_background(self, background: Tensor) -> None:
        self.encoder.background.copy_(background.view_as(self.encoder.background))

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        votes, values = self._votes_and_values(observations)
        return self.policy.bias + votes.sum(1), values

    def assess(self, observations: Tensor, guide: Guide) -> tuple[Tensor, Tensor, Tensor | float]:
        """Votes have a cost, or any object could carry one that is really about the anchor."""
        votes, values = self._votes_and_values(observations)
        # A mean would follow the few frames in which a vote is very large.
        usual = votes.detach().median(0).values
        self.usual_votes = usual if self.usual_votes is None else self.usual_votes.lerp(usual, 0.02)
        cost = votes.norm(dim=-1).mean(0) @ self.vote_costs
        return self.policy.bias + votes.sum(1), values, cost

    def _votes_and_values(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        if observations.is_cpu:  # spare slots come last and add 0, so leave them out
            observations = observations[:, : 1 + int((observations[..., 0] > 0).sum(1).max())]
        return self.policy.concept_votes(observations), self.policy.values(observations)

    @torch.no_grad()
    def calibrate(self, frames: Pixels) -> None:
        self.policy.calibrate(TokenCache(self, frames)(frames, np.ones(len(frames), np.bool_)))

    def explain(self, frames: Tensor) -> Decision[Tensor]:
        return self.decide(self.encoder(*self.cut(frames)))

    def cut(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Every patch of frames [n, history, H, W, 3], and its place."""
        grid, side = self.grid, self.grid.side
        below, beside = grid.rows * side - grid.height, grid.columns * side - grid.width
        if below or beside:
            frames = nn.functional.pad(frames, (0, 0, 0, beside, 0, below))
        patches = frames.reshape(-1, side, grid.columns, side * 3).transpose(1, 2)
        places = torch.arange(grid.size, device=frames.device)
        return patches.reshape(-1, side, side, 3), places.repeat(frames.shape[0] * self.history)

    def keep(self, tokens: Tensor, slots: int) -> objects.Kept:
        return self.find(*objects.select(tokens, slots))

    def find(self, tokens: Tensor, strongest: Tensor, places: Tensor) -> objects.Kept:
        radius, turns = self.network.object_radius, self.network.facing
        return objects.find(tokens, strongest, places, self.grid, radius, self.anchor, turns)

    def describe(
        self, frames: Sequence[objects.Kept], gauge_noise: float = 0
    ) -> tuple[Tensor, Tensor]:
        network = self.network
        described, moved = objects.describe(
            frames, network.reach, network.revision, self.gauges, gauge_noise
        )
        if network.facing:
            facing = objects.facing_features(frames[-1], network.reach)
            described = torch.cat([described, facing], -1)
        return described, moved

    def decide(self, tokens: Tensor) -> Decision[Tensor]:
        """The decision, from the tokens of every patch of every frame, in order."""
        kept = self.keep(tokens.reshape(-1, self.grid.size, tokens.shape[-1]), self.slots)
        frames = [
            objects.Kept(*(field[frame :: self.history] for field in kept))
            for frame in range(self.history)
        ]
        return self.decide_from(frames)

    def decide_from(self, frames: Sequence[objects.Kept]) -> Decision[Tensor]:
        """From what was found in each frame of a history, oldest first."""
        described, moved = self.describe(frames)
        bias, votes, concept_votes = self.policy.votes(described)
        logits, now = bias + concept_votes.sum(1), frames[-1]
        patches = Patches(
            places=torch.stack([frame.places for frame in frames], 1),
            gates=torch.stack([frame.gate for frame in frames], 1),
            attention=now.attention,
            votes=votes,
            centres=now.centre + now.centre.new_tensor([self.grid.width, self.grid.height]) / 2,
            motions=moved,
            shares=now.share,
        )
        value = self.policy.values(described)
        return Decision(logits, bias.expand_as(logits), concept_votes, value, patches)


class TokenCache(Observer):
    """Encodes only the patches that changed, and finds each frame's objects once."""

    def __init__(self, agent: SparseAgent, frames: Pixels) -> None:
        self.agent, self.frames = agent, frames
        width = 4 + agent.policy.concepts
        self.tokens = agent.policy.bias.new_zeros(len(frames), agent.grid.size, width)
        self.recent: deque[tuple[Tensor, objects.Kept]] = deque(maxlen=agent.history)
        self.refresh()

    def refresh(self) -> None:
        # Games look much alike, so the others start from the first one's tokens.
        self._encode(np.ones((1, self.agent.grid.size), np.bool_))
        self.tokens[1:] = self.tokens[0]
        first = self.frames[:1].repeat(len(self.frames), 0)
        self._encode(self.agent.grid.changed(self.frames, first))
        now = self._newest()
        if self.recent:
            self.recent[-1] = now
        else:
            self.recent.extend([now] * self.agent.history)

    def __call__(self, frames: Pixels, restarted: NDArray[np.bool_]) -> Tensor:
        self.encode(frames)
        self.recent.append(self._newest())
        if restarted.any():  # a game's first frame is its own history
            fresh = torch.as_tensor(restarted, device=self.tokens.device)[:, None, None]
            for age in range(self.agent.history - 1):
                tokens = torch.where(fresh, self.tokens, self.recent[age][0])
                self.recent[age] = tokens, self.agent.keep(tokens, self.agent.slots)
        described, _ = self.agent.describe([kept for _, kept in self.recent], self.gauge_noise)
        return nn.functional.pad(described, (0, 0, 0, self.agent.slots - described.shape[1]))

    def encode(self, frames: Pixels) -> None:
        changed = self.agent.grid.changed(frames, self.frames)
        self.frames = frames
        self._encode(changed)

    def encoded(self, games: Indices) -> list[EncodedFrames]:
        return [EncodedFrames(self.frames[games], self.tokens[torch.as_tensor(games)])]

    def _newest(self) -> tuple[Tensor, objects.Kept]:
        slots = self.agent.slots
        if self.tokens.is_cpu:  # on a GPU, waiting for the count costs more than it saves
            slots = min(slots, 1 + int((Token.of(self.tokens).gate > 0).sum(1).max()))
        return self.tokens.clone(), self.agent.keep(self.tokens, slots)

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
