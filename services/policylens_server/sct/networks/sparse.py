"""The default architecture: logits that are the sum of the votes of a few kept patches."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from policylens_common.patches import Indices, Pixels
from policylens_server.configs.schema import GameConfig
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.models.contract import Decision, Patches
from policylens_server.sct.networks import merging, objects
from policylens_server.sct.networks.agent import Agent, EncodedFrames, Guide, Observer
from policylens_server.sct.networks.encoder import Encoder, Token
from policylens_server.sct.networks.policy import Policy

Found = objects.Kept | merging.Merged  # in one frame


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
        features += merging.GROUP_FEATURES * bool(network.objects)
        features += objects.WAVE_FEATURES * len(network.wavelengths or ())
        # Q-learning's weights are in units of Q, and its logits are advantages divided by τ.
        self.learns_q = config.learner == "q_learning"
        self.vote_unit = config.q_learning.temperature if self.learns_q else 1
        actions, width, competing = len(spec.actions), network.policy_width, network.revision > 1
        self.policy = Policy(concepts, features, actions, width, competing, self.vote_unit)
        bias = [network.initial_bias.get(action, 0) for action in spec.actions]
        self.policy.bias.data += torch.tensor(bias) * self.vote_unit
        gauges = [self.grid.side**2 / (one.full_area or math.inf) for one in config.concepts]
        self.register_buffer("gauges", torch.tensor(gauges) if any(gauges) else None, False)
        # The anchor's votes cost less, so a vote that is only about the anchor ends up there.
        costs = [0.5 if concept == self.anchor else 1 for concept in range(concepts)]
        cost = config.learning.vote_cost * self.vote_unit
        self.register_buffer("vote_costs", cost * torch.tensor(costs), False)

    def observer(self, frames: Pixels) -> Observer:
        return TokenCache(self, frames)

    def rewarded_parameters(self) -> Iterator[nn.Parameter]:
        return self.policy.parameters()

    def supervised_encoder(self) -> Encoder | None:
        return self.encoder

    def set_background(self, background: Tensor) -> None:
        self.encoder.background.copy_(background.view_as(self.encoder.background))

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        return self._run(observations)[:2]

    def logits(self, observations: Tensor) -> Tensor:
        return self.policy.centred_bias() + self.policy.concept_votes(_in_use(observations)).sum(1)

    def assess(self, observations: Tensor, guide: Guide) -> tuple[Tensor, Tensor, Tensor | float]:
        """Votes have a cost, or any object could carry one that is really about the anchor."""
        logits, values, votes = self._run(observations)
        # A mean would follow the few frames in which a vote is very large.
        usual = votes.detach().median(0).values
        self.usual_votes = usual if self.usual_votes is None else self.usual_votes.lerp(usual, 0.02)
        cost = votes.norm(dim=-1).mean(0) @ self.vote_costs
        return logits, values, cost

    def _run(self, observations: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits, values, and each concept's votes."""
        observations = _in_use(observations)
        votes = self.policy.concept_votes(observations)
        logits = self.policy.centred_bias() + votes.sum(1)
        return logits, self._values(observations, logits), votes

    def _values(self, described: Tensor, logits: Tensor) -> Tensor:
        values = self.policy.values(described)
        if self.learns_q:  # the critic gives the mean of Q, and the value is Q's soft maximum
            return values + self.vote_unit * logits.logsumexp(-1)
        return values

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

    def keep(self, tokens: Tensor, slots: int) -> Found:
        return self.find(*objects.select(tokens, slots))

    def find(self, tokens: Tensor, strongest: Tensor, places: Tensor) -> Found:
        radius, turns = self.network.object_radius, self.network.facing
        if not self.network.objects:
            return objects.find(tokens, strongest, places, self.grid, radius, self.anchor, turns)
        patches = objects.each_patch(tokens, strongest, places, self.grid, self.anchor, turns)
        return merging.merge(patches, radius, self.slots, self.network.objects)

    def describe(self, frames: Sequence[Found], gauge_noise: float = 0) -> tuple[Tensor, Tensor]:
        """As `objects.describe`, with a slot for each voter: a patch, or else a whole object."""
        network = self.network
        voters = [one.voters() if isinstance(one, merging.Merged) else one for one in frames]
        described, moved = objects.describe(
            voters, network.reach, network.revision, self.gauges, gauge_noise
        )
        now, parts = voters[-1], [described]
        if network.objects:
            parts.append(objects.unless_gauge(merging.group_features(now), now, self.gauges))
        if network.facing:
            parts.append(objects.facing_features(now, network.reach))
        if network.wavelengths:
            waves = objects.wave_features(now, network.wavelengths)
            parts.append(objects.unless_gauge(waves, now, self.gauges))
        return torch.cat(parts, -1) if parts[1:] else described, moved

    def decide(self, tokens: Tensor) -> Decision[Tensor]:
        """The decision, from the tokens of every patch of every frame, in order."""
        kept = self.keep(tokens.reshape(-1, self.grid.size, tokens.shape[-1]), self.slots)
        frames = [
            type(kept)(*(field[frame :: self.history] for field in kept))
            for frame in range(self.history)
        ]
        return self.decide_from(frames)

    def decide_from(self, frames: Sequence[Found]) -> Decision[Tensor]:
        """From what was found in each frame of a history, oldest first."""
        described, moved = self.describe(frames)
        bias, votes, concept_votes = self.policy.votes(described)
        logits, now = bias + concept_votes.sum(1), frames[-1]
        if isinstance(now, merging.Merged):
            votes, moved = now.by_patch(votes) * now.share[..., None], now.by_patch(moved)
        patches = Patches(
            places=torch.stack([frame.places for frame in frames], 1),
            gates=torch.stack([frame.gate for frame in frames], 1),
            attention=now.attention,
            votes=votes,
            centres=now.centre + now.centre.new_tensor([self.grid.width, self.grid.height]) / 2,
            motions=moved,
            shares=now.share,
        )
        value = self._values(described, logits)
        return Decision(logits, bias.expand_as(logits), concept_votes, value, patches)


class TokenCache(Observer):
    """Encodes only the patches that changed, and finds each frame's objects once."""

    def __init__(self, agent: SparseAgent, frames: Pixels) -> None:
        self.agent, self.frames = agent, frames
        width = 4 + agent.policy.concepts
        self.tokens = agent.policy.bias.new_zeros(len(frames), agent.grid.size, width)
        self.recent: deque[Found] = deque(maxlen=agent.history)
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
            fresh = torch.as_tensor(restarted, device=self.tokens.device)
            for age in range(self.agent.history - 1):
                fields = map(partial(_where, fresh), self.recent[-1], self.recent[age])
                self.recent[age] = type(self.recent[age])(*fields)
        described, _ = self.agent.describe(list(self.recent), self.gauge_noise)
        return _padded(described, self.agent.network.objects or self.agent.slots)

    def encode(self, frames: Pixels) -> None:
        changed = self.agent.grid.changed(frames, self.frames)
        self.frames = frames
        self._encode(changed)

    def encoded(self, games: Indices) -> list[EncodedFrames]:
        return [EncodedFrames(self.frames[games], self.tokens[torch.as_tensor(games)])]

    def _newest(self) -> Found:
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


def _in_use(described: Tensor) -> Tensor:
    """Spare slots come last and add 0, so the CPU leaves them out."""
    if described.is_cpu:
        return described[:, : 1 + int((described[..., 0] > 0).sum(1).max())]
    return described


def _where(games: Tensor, these: Tensor, those: Tensor) -> Tensor:
    """`these` for some games and `those` for the rest, though one may have fewer slots."""
    slots = max(these.shape[1], those.shape[1])
    mixed = _padded(those, slots).clone()
    mixed[games] = _padded(these, slots)[games]
    return mixed


def _padded(tensor: Tensor, slots: int) -> Tensor:
    later_axes = (0, 0) * (tensor.ndim - 2)
    return nn.functional.pad(tensor, (*later_axes, 0, slots - tensor.shape[1]))
