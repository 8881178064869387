"""The maths, against answers worked out by hand."""

import math

import numpy as np
import pytest
import torch
from pytest import approx

from policylens_common.patches import Grid, first_concept
from policylens_server.configs.schema import Ppo
from policylens_server.sct.learning import ppo
from policylens_server.sct.learning.encoder_trainer import explanation_loss, targets
from policylens_server.sct.learning.rollout import shortfall
from policylens_server.sct.networks import objects

GRID = Grid(210)


def test_points_count_by_their_sign_or_in_units():
    points = torch.tensor([0.0, 5, 200, -10])

    def learnt(steps, **settings):
        return ppo.learnt_rewards(points, ppo.reward_unit(Ppo(**settings), steps)).tolist()

    assert learnt(0) == learnt(99, reward_unit=20, clipped_steps=100) == [0, 1, 1, -1]
    assert learnt(0, reward_unit=20) == [0, 0.25, 10, -0.5]
    assert learnt(100, reward_unit=20, clipped_steps=100) == [0, 0.25, 10, -0.5]


def test_advantages_stop_at_the_end_of_a_round():
    rewards, values = torch.tensor([[1.0], [0], [2]]), torch.tensor([[1.0], [2], [3], [4]])
    ended = torch.tensor([[False], [True], [False]])
    found = ppo.advantages(
        rewards, values, ended, torch.ones_like(ended), discount=0.5, gae_lambda=0.5
    )
    # The deltas are 1 + 1 - 1, 0 - 2 and 2 + 2 - 3; the first also gets a quarter of the second.
    assert found.flatten().tolist() == [0.5, -2, 1]


def test_a_random_action_has_no_advantage_and_passes_on_no_blame():
    rewards, values = torch.tensor([[1.0], [-9], [2]]), torch.tensor([[1.0], [2], [3], [4]])
    chosen = torch.tensor([[True], [False], [True]])
    found = ppo.advantages(rewards, values, torch.zeros_like(chosen), chosen, 0.5, 0.5)
    assert found.flatten().tolist() == [1 + 1 - 1, 0, 2 + 2 - 3]


def test_the_horizon_grows_by_equal_factors():
    growing = Ppo(discount=0.9, final_discount=0.999)
    assert [ppo.discount(growing, left) for left in (1, 0.5, 0)] == approx([0.9, 0.99, 0.999])
    assert ppo.discount(Ppo(discount=0.9), 0.5) == 0.9


def test_ppo_clips_a_gain_but_not_a_loss():
    logits = torch.tensor([[0.75, 0.25]] * 2).log()  # the action had 0.5, so the ratio is 1.5
    old = torch.full((2,), math.log(0.5))
    batch = ppo.Batch(None, None, torch.tensor([0, 0]), old, torch.tensor([1.0, -1]), torch.ones(2))
    losses = ppo.losses(logits, torch.tensor([1.0, 3]), batch, clip=0.2)
    assert float(losses.policy_loss) == approx(-(1.2 - 1.5) / 2)
    assert float(losses.value_loss) == approx(2)
    assert float(losses.entropy) == approx(0.5623, abs=1e-4)
    assert float(losses.approx_kl) == approx(0.5 - math.log(1.5))
    assert float(losses.clip_fraction) == 1
    assert float(losses.total(entropy_bonus=0.1)) == approx(0.15 + 0.5 * 2 - 0.05623, abs=1e-5)


def test_explained_variance_is_the_share_of_the_returns_variance_that_values_take_away():
    returns, values = torch.tensor([0.0, 4]), torch.tensor([1.0, 3])
    assert ppo.explained_variance(ppo.Batch(*[None] * 4, returns - values, returns)) == 0.75


def test_only_a_game_with_less_to_lose_than_most_falls_short():
    # The mean is 4 and the standard deviation 2.
    assert shortfall(torch.tensor([0.0, 5, 5, 5, 5])).tolist() == approx([2, 0, 0, 0, 0])
    assert shortfall(torch.tensor([3.0])).tolist() == [0]


def test_a_patch_is_labelled_by_its_first_concept():
    labels = np.zeros((2, 10, 10), np.uint8)
    labels[0, :4, 8:] = 2  # a 2×4 ball in the top right corner
    labels[0, 5:] = 3
    concept, shape = targets(labels)
    assert concept.tolist() == first_concept(labels).tolist() == [2, 0]
    assert shape[0] == approx([0.8, -0.6, math.sqrt(8) / 10])


def test_only_shown_patches_pay_for_their_concept_and_shape():
    shape = torch.tensor([[1.0, 0, 0], [9, 9, 9]])
    loss = explanation_loss(torch.zeros(2, 4 + 3), torch.tensor([1, 0]), shape)
    assert float(loss) == approx(2 * math.log(2) + math.log(3) + (1 - 0.025))


def scene(*patches):
    """Tokens for one frame, from (row, column, concept, x, y, extent)."""
    tokens = torch.zeros(1, GRID.size, 6)
    tokens[..., 0] = -1
    for row, column, concept, *shape in patches:
        tokens[0, row * 16 + column] = torch.tensor([1, *shape, 50 - 50 * concept, 50 * concept])
    return tokens


def keep(*patches, slots=4):
    selected = objects.select(scene(*patches), slots)
    return objects.find(*selected, GRID, radius=25, anchor=0, turns=False)


def test_neighbouring_patches_are_one_object():
    kept = keep((10, 14, 0, 0, 0, 0.6), (11, 14, 0, 0, 0, 0.3), (10, 13, 1, 0.4, 0, 0.2))
    # The paddle's patches are at y = 105 and 115, with coverages 0.36 and 0.09.
    assert kept.gate.tolist() == [[1, 1, 1, 0]]
    expected = np.array([[145, 107], [145, 107], [137, 105]]) - (80, 105)
    assert kept.centre[0, :3].numpy() == approx(expected, abs=1e-3)
    assert kept.share[0].tolist() == approx([0.8, 0.2, 1, 0], abs=1e-3)
    assert kept.anchor[0].tolist() == approx([65, 2], abs=1e-3)


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ([(5, 5, 1, 0, 0, 0.3)], [12, -10]),
        ([(5, 5, 1, 0, 0, 0.3), (4, 6, 0, 0, 0, 0.3)], [12, -10]),  # not the nearer paddle
        ([(15, 5, 1, 0, 0, 0.3)], [0, 0]),  # out of reach
        ([], [0, 0]),
    ],
)
def test_motion_is_from_the_nearest_object_of_the_same_concept(before, expected):
    moved = objects.motion(keep((4, 6, 1, 0.4, 0, 0.3)), keep(*before), reach=24)
    assert moved[0, 0].tolist() == approx(expected, abs=0.01)


def test_a_crowd_is_cut_by_concept_and_then_by_place():
    kept = keep(*[(0, column, 1, 0, 0, 1) for column in range(5)], (20, 0, 0, 0, 0, 1), slots=3)
    assert kept.places.tolist() == [[320, 0, 1]]


def test_an_absent_anchor_is_flagged_and_gives_no_offset():
    kept = keep((4, 6, 1, 0, 0, 0.3))
    described, _ = objects.describe([kept, kept], reach=24)
    assert described.shape[-1] == 1 + 2 + objects.feature_count(history=2)
    assert described[0, 0, 8:14].tolist() == [0] * 6
    assert described[0, 0, -5:].tolist() == [0] * 5


@pytest.mark.parametrize(
    ("height", "width", "side"),
    [(210, 160, 10), (214, 160, 10), (64, 64, 10), (84, 84, 7), (96, 96, 8), (31, 45, 9)],
)
def test_changed_patches_are_exactly_those_that_differ(height, width, side):
    grid, rng = Grid(height, width, side), np.random.default_rng(height)
    before = rng.integers(256, size=(3, height, width, 3), dtype=np.uint8)
    after, expected = before.copy(), np.zeros((3, grid.size), bool)
    for n, y, x, channel in rng.integers(after.shape, size=(30, 4)):
        after[n, y, x, channel] = before[n, y, x, channel] ^ 1
        expected[n, y // side * math.ceil(width / side) + x // side] = True
    assert (grid.changed(grid.pad(after), grid.pad(before)) == expected).all()
