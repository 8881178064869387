"""Merges kept patches into whole objects, so that each votes once, and spreads the votes back."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from policylens_server.envs.spec import MAX_SIDE
from policylens_server.sct.networks.objects import Kept

GROUP_FEATURES = 6
FULLNESS_LEVELS = 64


class Merged(NamedTuple):
    """K slots of patches, as in `Kept`, and M slots of objects. The spare ones come last."""

    places: Tensor  # [n, K]
    gate: Tensor
    attention: Tensor
    centre: Tensor
    share: Tensor
    owner: Tensor  # [n, K], the slot of a kept patch's object; M if there was no room for it
    object_attention: Tensor  # [n, M, concepts], the mean of its patches', by their shares
    object_concept: Tensor  # [n, M, concepts]
    object_centre: Tensor  # [n, M, 2]
    object_area: Tensor  # [n, M]
    anchor: Tensor
    anchored: Tensor
    facing: Tensor

    def voters(self) -> Kept:
        """The objects, each in one slot with a share of 1. They have no places."""
        gate = self.object_concept.sum(-1)
        return Kept(
            places=torch.zeros_like(gate),
            gate=gate,
            attention=self.object_attention,
            concept=self.object_concept,
            centre=self.object_centre,
            area=self.object_area,
            share=gate,
            anchor=self.anchor,
            anchored=self.anchored,
            facing=self.facing,
        )

    def by_patch(self, of_objects: Tensor) -> Tensor:
        """From [n, M, width] to [n, K, width]: each kept patch gets its object's row.

        A spare slot's row means nothing, and its share is 0.
        """
        with_spare_row = nn.functional.pad(of_objects, (0, 0, 0, 1))
        return _rows(with_spare_row, self.owner.long())


def merge(patches: Kept, radius: float, most_patches: int, most_objects: int) -> Merged:
    """From `objects.each_patch`. Objects are in the order of their fullest patches."""
    owner, weight = _owners(patches, radius, most_patches), patches.area[..., None]
    weighted = torch.cat([patches.centre, patches.attention], -1) * weight
    terms = torch.cat([weight, weighted, patches.concept], -1)
    sums = terms.new_zeros(terms.shape[0], max(most_patches, most_objects), terms.shape[-1])
    sums = sums.scatter_add(1, owner[..., None].expand_as(terms), terms)

    concepts = patches.concept.shape[-1]
    area, centre, attention, concept = sums[:, :most_objects].split([1, 2, concepts, concepts], -1)
    area = area.clamp(min=1e-6)
    owner_area, owner_centre = _rows(sums[..., :3], owner).split([1, 2], -1)
    owner_area = owner_area.clamp(min=1e-6)
    return Merged(
        places=patches.places,
        gate=patches.gate,
        attention=patches.attention,
        centre=owner_centre / owner_area,
        share=patches.area / owner_area[..., 0],
        owner=owner.clamp(max=most_objects) * patches.gate,
        object_attention=attention / area,
        object_concept=concept.clamp(max=1),
        object_centre=centre / area,
        object_area=area[..., 0],
        anchor=patches.anchor,
        anchored=patches.anchored,
        facing=patches.facing,
    )


def group_features(now: Kept) -> Tensor:
    """[n, M, GROUP_FEATURES]: where each object stands among those of its concept.

    That is their number, its distance from their left, right and lowest, and how many are under it.
    """
    concept, (x, y) = now.concept.mT.contiguous(), now.centre.mT.contiguous().chunk(2, 1)
    count = (now.concept @ concept.sum(-1, keepdim=True)).clamp(min=1)
    gaps = []
    for coordinate in (-x, x, y):
        positive = coordinate + MAX_SIDE  # so that the zeros of other concepts are never largest
        edges = (concept * positive).amax(-1, keepdim=True)
        gaps.append((now.concept @ edges - positive.mT) * now.gate[..., None] / 40)
    across, down = x / 4 - x.mT / 4, y / 4 - y.mT / 4
    in_column = (1.5 - across.abs()).clamp(0, 1)
    under = ((now.concept @ concept) * in_column * down.clamp(0, 1)).sum(-1, keepdim=True)
    return torch.cat([1 / count, count.log() / 2, *gaps, (under / 2).tanh()], -1)


def _owners(patches: Kept, radius: float, most_patches: int) -> Tensor:
    """[n, K]: the number of each patch's object.

    A patch joins the fullest patch of its concept within `radius`, and so that one's object. Thus a
    patch with slivers of two neighbours joins one of them, and does not make them one.
    """
    # All the numbers below are whole, so that every runtime adds them up alike.
    slot = torch.arange(patches.gate.shape[1], device=patches.gate.device)
    fullness = (FULLNESS_LEVELS * patches.area.detach().clamp(max=1)).round()
    last = most_patches - 1
    rank = fullness * most_patches + (last - slot)  # of equally full patches, the first is highest
    above_every_rank = 2 ** ((FULLNESS_LEVELS + 1) * most_patches).bit_length()

    spot, limit = (2 * patches.centre.detach()).round(), round((2 * radius) ** 2)  # in half pixels
    square = (spot * spot).sum(-1, keepdim=True)
    one = torch.ones_like(square)
    # Their product is `limit` less the squared distance within a concept, and at most 0 otherwise.
    left = torch.cat([patches.concept * limit, 2 * spot, -square, -one], -1)
    right = torch.cat([patches.concept, spot, one, square], -1)
    near = (left * above_every_rank) @ right.mT
    best_rank = torch.minimum(near, rank[:, None]).amax(-1).maximum(rank)

    leader = last - best_rank.long() % most_patches
    for _ in range(most_patches.bit_length()):  # each round halves every chain of patches
        leader = leader.gather(1, leader)
    return ((leader == slot).long().cumsum(1) - 1).gather(1, leader)


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    """From a flat table, since ONNX Runtime's `gather` finds each number of a row by itself."""
    count, length, _ = table.shape
    starts = length * torch.arange(count, device=table.device)[:, None]
    return nn.functional.embedding(starts + indices, table.flatten(0, 1))
