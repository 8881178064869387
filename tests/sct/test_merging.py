"""One vote for each object, against answers worked out by hand."""

import math

import numpy as np
import torch
from pytest import approx

from policylens_common.patches import Grid
from policylens_server.sct.networks import merging, objects

GRID, MIDDLE = Grid(210), torch.tensor([80, 105])


def merged(*patches, radius=11, most=4, slots=16):
    """From (row, column, concept, x, y, extent)."""
    tokens = torch.zeros(1, GRID.size, 6)
    tokens[..., 0] = -1
    for row, column, concept, *shape in patches:
        tokens[0, row * 16 + column] = torch.tensor([1, *shape, 50 - 50 * concept, 50 * concept])
    alone = objects.each_patch(*objects.select(tokens, slots), GRID, anchor=0, turns=False)
    return merging.merge(alone, radius, slots, most)


def test_an_object_has_one_slot_and_its_patches_share_its_vote():
    # The paddle's patches are at y = 105 and 115, with coverages 0.36 and 0.09.
    found = merged((10, 14, 0, 0, 0, 0.6), (11, 14, 0, 0, 0, 0.3), (10, 13, 1, 0.4, 0, 0.2))
    voters = found.voters()
    assert voters.concept[0].tolist() == [[1, 0], [0, 1], [0, 0], [0, 0]]
    assert (voters.centre[0, :2] + MIDDLE).numpy() == approx(np.array([[145, 107], [137, 105]]))
    assert voters.area[0, :2].tolist() == approx([0.45, 0.04])
    votes = found.by_patch(torch.tensor([[[10.0], [-3], [99], [99]]]))[0, :, 0] * found.share[0]
    assert votes.tolist() == approx([8, 2, -3] + [0] * 13)


def test_slivers_of_two_neighbours_in_one_patch_do_not_make_them_one():
    found = merged((5, 4, 1, 0, 0, 0.7), (5, 5, 1, 0, 0, 0.2), (5, 6, 1, 0, 0, 0.6))
    assert found.owner[0, :3].tolist() == [0, 0, 1]


def test_a_long_even_bar_is_one_object_but_not_across_a_gap():
    found = merged(*[(3, column, 1, 0, 0, 1) for column in range(16) if column != 13])
    assert found.owner[0, :15].tolist() == [0] * 13 + [1] * 2


def test_objects_past_the_limit_are_seen_where_they_are_but_have_no_vote():
    found = merged(*[(0, column, 1, 0, 0, 1) for column in (0, 3, 6)], (20, 0, 0, 0, 0, 1), most=3)
    rows = found.by_patch(torch.ones(1, 3, 1))[0, :5, 0]
    assert rows[:4].tolist() == [1, 1, 1, 0]
    assert (rows * found.share[0, :5]).tolist() == [1, 1, 1, 0, 0]  # the last slot is spare
    assert (found.centre[0, 3] + MIDDLE).tolist() == [65, 5] and found.share[0, 3] == 1


def test_an_object_knows_where_it_stands_in_its_group():
    crowd = [(row, column, 1, 0, 0, 1) for row, column in ((2, 2), (2, 6), (4, 2), (10, 2))]
    features = merging.group_features(merged((18, 2, 0, 0, 0, 1), *crowd, most=6).voters())[0]
    count = [1 / 4, math.log(4) / 2]
    assert features[0].tolist() == [1, 0, 0, 0, 0, 0]  # the player is alone in its group
    assert features[1].tolist() == approx([*count, 0, 1, 2, math.tanh(2 / 2)])
    assert features[2].tolist() == approx([*count, 1, 0, 2, 0])


def test_any_scene_keeps_all_of_its_area_and_each_object_one_whole_share():
    rng = np.random.default_rng(0)
    for _ in range(20):
        places = rng.choice(48, rng.integers(1, 17), replace=False).tolist()
        shapes = rng.uniform([-1, -1, 0.1], 1, (len(places), 3))
        patches = [
            (p // 16, p % 16, p % 2, *shape)
            for p, shape in zip(places, shapes.tolist(), strict=True)
        ]
        found = merged(*patches, radius=rng.uniform(3, 30), most=16)
        shares = torch.zeros(16).index_add(0, found.owner[0].long(), found.share[0])
        assert shares.tolist() == approx(found.voters().gate[0].tolist())
        assert float(found.object_area.sum()) == approx((shapes[:, 2] ** 2).sum(), abs=1e-4)
