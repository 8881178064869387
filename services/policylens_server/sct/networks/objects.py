"""Patch masking, and the attention among kept patches that finds objects and their motion."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from policylens_common.patches import Grid
from policylens_server.sct.networks.encoder import Token

FACING_FEATURES = 9
WAVE_FEATURES = 8  # for each wavelength


def feature_count(history: int, revision: int = 1) -> int:
    """Of what β knows of a patch, besides its concept."""
    return 19 + (2 * max(history - 2, 0) if revision == 1 else 6 * len(older_ages(history)) + 2)


def older_ages(history: int) -> list[int]:
    """The frames, besides the last, against which revision 2 measures motion: 2, 4 or 8 back."""
    return [age for age in (2, 4, 8) if age < history]


class Kept(NamedTuple):
    """K slots for each frame, the kept patches first. A spare slot has gate 0."""

    places: Tensor  # [n, K]
    gate: Tensor  # [n, K], 0 or 1
    attention: Tensor  # [n, K, concepts], α times the gate
    concept: Tensor  # [n, K, concepts], the strongest concept, one-hot, times the gate
    centre: Tensor  # [n, K, 2], of the patch's object, in pixels from the middle of the screen
    area: Tensor  # [n, K], of the patch's object, in patches
    share: Tensor  # [n, K], the part of its object that the patch holds
    anchor: Tensor  # [n, 2], the centre of the anchor; 0 if it is absent
    anchored: Tensor  # [n, 1], 0 if it is absent
    facing: Tensor  # [n, 2], the way that the anchor points, where that is asked for


def select(tokens: Tensor, slots: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each slot's token, strongest concept and place: the open patches by concept, then the rest.

    A masked patch's concept is one past the last.
    """
    every, (_, size, width) = Token.of(tokens), tokens.shape
    strongest = torch.where(every.gate > 0, every.scores.argmax(-1), every.scores.shape[-1])
    # Ranks are distinct whole numbers, so that every runtime keeps the same patches.
    rank = strongest * size + torch.arange(size, device=tokens.device)
    places = rank.float().topk(slots, largest=False).indices
    kept = tokens.gather(1, places[..., None].expand(-1, -1, width))
    return kept, strongest.gather(1, places), places


def find(
    tokens: Tensor,
    strongest: Tensor,
    places: Tensor,
    grid: Grid,
    radius: float,
    anchor: int | None,
    turns: bool,
) -> Kept:
    """The objects among the slots that `select` gave."""
    alone = each_patch(tokens, strongest, places, grid, anchor, turns)
    mass = alone.concept * alone.area[..., None]
    # A patch attends to its neighbours of the same concept: they are one object.
    nearness = (radius - _distances(alone.centre, alone.centre)).sigmoid_()
    weight = (alone.concept @ mass.mT).mul_(nearness)
    area = weight.sum(-1).clamp(min=1e-6)
    centre = weight @ alone.centre / area[..., None]
    return alone._replace(centre=centre, area=area, share=alone.area / area)


def each_patch(
    tokens: Tensor, strongest: Tensor, places: Tensor, grid: Grid, anchor: int | None, turns: bool
) -> Kept:
    """As if each kept patch were an object of its own."""
    token = Token.of(tokens)
    concept = (strongest[..., None] == torch.arange(token.scores.shape[-1]).to(strongest)).float()
    gate = concept.sum(-1)

    corner = torch.stack([places % grid.columns, places // grid.columns], -1) * grid.side
    middle = tokens.new_tensor([grid.width, grid.height]) / 2
    spot = (corner - middle + (1 + token.centre) * (grid.side / 2)) * gate[..., None]
    coverage = token.extent.clamp(min=0.1) ** 2 * gate
    mass = concept * coverage[..., None]

    anchor_mass = mass[..., anchor, None] if anchor is not None else mass[..., :1] * 0
    anchor_area = anchor_mass.sum(1)
    origin = (anchor_mass * spot).sum(1) / anchor_area.clamp(min=1e-6)
    return Kept(
        places=places,
        gate=gate,
        attention=token.scores.softmax(-1) * gate[..., None],
        concept=concept,
        centre=spot,
        area=coverage,
        share=gate,
        anchor=origin,
        anchored=(anchor_area > 0).float(),
        facing=_facing(anchor_mass, spot - origin[:, None]) if turns else 0 * origin,
    )


def motion(now: Kept, before: Kept, reach: float) -> Tensor:
    """[n, K, 2]: the step from the nearest object of the same concept; 0 if none is in reach."""
    nearness = (reach - _distances(now.centre, before.centre)).clamp_(min=-reach).exp_()
    weight = (now.concept @ before.concept.mT).mul_(nearness)
    total = weight.sum(-1, keepdim=True)
    # The 1 stands for "no such object".
    return (total * now.centre - weight @ before.centre) / (total + 1)


def describe(
    frames: Sequence[Kept],
    reach: float,
    revision: int = 1,
    gauges: Tensor | None = None,
    gauge_noise: float = 0,
) -> tuple[Tensor, Tensor]:
    """The policy's input, and each object's last step, from a history that is oldest first.

    The input is [n, K, 1 + concepts + features]: a patch's share, then all that β may know of it.
    `gauges` [concepts] is the level that a whole patch adds to each gauge, and 0 for the rest.
    """
    now, before = frames[-1], frames[max(len(frames) - 2, 0)]
    moved = motion(now, before, reach)
    offset = (now.centre - now.anchor[:, None]) * now.anchored[:, None]
    anchor = torch.cat([now.anchor / 80, _anchor_pace(now, before, 1), now.anchored], 1)
    in_line = torch.exp(-((offset / 8) ** 2).clamp(max=30))
    parts = [
        now.centre / 80,
        moved / 4,
        now.area.sqrt()[..., None],
        # The offset at several scales, so that β learns "just above" as readily as "far off".
        offset / 60,
        (offset / 20).tanh(),
        (offset / 6).tanh(),
        in_line,
        torch.exp(-((offset / 25) ** 2).sum(-1, keepdim=True).clamp(max=30)),
        anchor[:, None].expand(-1, offset.shape[1], -1),
    ]
    if revision == 1:
        parts += [motion(now, older, reach) / 4 for older in frames[:-2]]
    else:
        for age in older_ages(len(frames)):
            then = frames[-1 - age]
            since, pace = motion(now, then, reach), _anchor_pace(now, then, age)
            # The second shows which way a thing goes that steps a pixel every few frames.
            parts += [since / (4 * age), (since / 2).tanh(), pace[:, None].expand_as(since)]
        parts = [_or_level(torch.cat(parts, -1), now, gauges, gauge_noise)]
    return torch.cat([now.share[..., None], now.attention, *parts], -1), moved


def facing_features(now: Kept, reach: float) -> Tensor:
    """[n, K, FACING_FEATURES]: the way that the anchor points, and each offset as it sees it."""
    facing = now.facing[:, None]
    offset = (now.centre - now.anchor[:, None]) * now.anchored[:, None]
    ahead = (offset * facing).sum(-1, keepdim=True)
    beside = offset[..., 1:] * facing[..., :1] - offset[..., :1] * facing[..., 1:]
    seen = torch.cat([ahead, beside], -1) / reach
    in_front = torch.exp(-((4 * seen[..., 1:]) ** 2).clamp(max=30)) * (4 * seen[..., :1]).tanh()
    scales = [seen / 2, seen.tanh(), (3 * seen).tanh()]
    return torch.cat([facing.expand_as(offset), *scales, in_front], -1)


def wave_features(now: Kept, wavelengths: Sequence[float]) -> Tensor:
    """Fourier features (Tancik et al., 2020) of each object's place, and of the anchor's.

    From a place alone, β is slow to tell apart two that are a few pixels from each other.
    """
    places = torch.cat([now.centre, now.anchor[:, None].expand_as(now.centre)], -1)
    angles = torch.cat([places * (2 * math.pi / length) for length in wavelengths], -1)
    return torch.cat([angles.sin(), angles.cos()], -1) / 2


def unless_gauge(features: Tensor, now: Kept, gauges: Tensor | None) -> Tensor:
    """Blanks a gauge's features, since it is known by its level alone."""
    return features if gauges is None else features * (1 - _is_gauge(now, gauges))


def _is_gauge(now: Kept, gauges: Tensor) -> Tensor:
    return now.concept @ gauges.sign()[:, None]


def _facing(mass: Tensor, offset: Tensor) -> Tensor:
    """[n, 2]: the way that an object tapers, from the skew of its patches' masses [n, K, 1]."""
    weight = mass / mass.sum(1, keepdim=True).clamp(min=1e-6)
    spread = (weight * offset**2).sum(1) + 1
    skew = (weight * offset**3).sum(1) / spread**1.5
    way = skew * skew.abs()  # squared, so that a slight skew across the way counts for little
    return way / ((way**2).sum(-1, keepdim=True) + 1e-3).sqrt()


def _anchor_pace(now: Kept, before: Kept, age: int) -> Tensor:
    moved = (now.anchor - before.anchor) * now.anchored * before.anchored
    return (moved / (8 * age)).clamp(-3, 3)


def _or_level(features: Tensor, now: Kept, gauges: Tensor | None, noise: float) -> Tensor:
    """Adds two features, which are all that β knows of a gauge: its level, and if it is low."""
    if gauges is None:
        return nn.functional.pad(features, (0, 2))
    levels = (now.share * now.area)[:, None] @ now.concept * gauges
    if noise:
        levels = (levels + noise * torch.randn_like(levels)).relu()
    level = now.concept @ levels.mT
    shown = torch.cat([4 * level - 2, 2 * torch.exp(-5 * level)], -1) * _is_gauge(now, gauges)
    return torch.cat([unless_gauge(features, now, gauges), shown], -1)


def _distances(these: Tensor, those: Tensor) -> Tensor:
    x, y = those.mT.contiguous().chunk(2, 1)
    across, down = these[..., :1] - x, these[..., 1:] - y
    # These are the largest tensors of a step, and ONNX Runtime is slow to raise to a power.
    # The floor keeps the slope finite.
    return (across * across).add_(down * down).add_(1e-2).sqrt_()
