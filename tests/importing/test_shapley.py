"""Shapley values, against answers worked out by hand and against their own axioms."""

import numpy as np
import pytest
from pytest import approx

from policylens_common.patches import Grid
from policylens_server.explain.causes import leading_causes
from policylens_server.policies.arrays import take
from policylens_server.policies.frame_input import _area_weights
from policylens_server.policies.frame_masker import scenery
from policylens_server.policies.pooled_orders import PooledOrders
from policylens_server.policies.shapley import AllSubsets, SampledOrders


def attribute(subsets, function, state, backgrounds, played=None):
    """`played` gets the number of rows in each run."""
    played = [] if played is None else played

    def play(shown, some):
        played.append(shown.size // shown.shape[-1])
        return function(np.where(shown, state, backgrounds[some]))[None]

    return take(subsets.attribute(play), 0)


def test_the_glove_game():
    # One left glove and two right ones: a pair is worth 1.
    def pairs(has):
        return np.minimum(has[..., :1], has[..., 1:].sum(-1, keepdims=True))

    bias, votes, errors = attribute(AllSubsets(3, 1), pairs, np.ones(3), np.zeros((1, 3)))
    assert votes[:, 0] == approx([2 / 3, 1 / 6, 1 / 6])
    assert bias == 0 and errors is None


def test_a_product_over_two_backgrounds():
    # Nothing shown: (0 + 4) / 2. Only x: 3 × 1. Only y: 1 × 5. Both: 15.
    def product(x):
        return x.prod(-1, keepdims=True)

    bias, votes, _ = attribute(AllSubsets(2, 2), product, [3, 5], np.array([[0.0, 0], [2, 2]]))
    assert bias == 2
    assert votes[:, 0] == approx([((3 - 2) + (15 - 5)) / 2, ((5 - 2) + (15 - 3)) / 2])


@pytest.mark.parametrize("seed", range(5))
def test_sampled_votes_add_up_spare_the_unused_and_are_within_their_errors(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(11, 8)), rng.normal(size=(8, 3))
    first[4] = 0
    state, backgrounds = rng.normal(size=11), rng.normal(size=(4, 11))

    def policy(x):
        return np.tanh(x @ first) @ second

    exact = attribute(AllSubsets(11, 4), policy, state, backgrounds)
    bias, votes, errors = attribute(SampledOrders(11, 4, 2000, 1600), policy, state, backgrounds)
    assert bias + votes.sum(0) == approx(policy(state)) == exact.bias + exact.votes.sum(0)
    assert np.abs(votes[4]).max() < 1e-12 and np.abs(exact.votes[4]).max() < 1e-12
    misses = np.delete(votes - exact.votes, 4, 0) / np.delete(errors, 4, 0)
    assert 0.5 < misses.std() < 1.6


def pooled(function, state, backgrounds, played=None):
    estimator = PooledOrders(SampledOrders(36, 32, 1, 10**6), state - backgrounds)
    return attribute(estimator, function, state, backgrounds, played)


@pytest.mark.parametrize("seed", range(3))
def test_pooled_votes_add_up_from_fewer_rows_and_are_within_their_errors(seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(36, 8)) * rng.random((36, 1)) / 3, rng.normal(size=(8, 3))
    state, backgrounds, played = rng.normal(size=36), rng.normal(size=(32, 36)), []

    def policy(x):
        return np.tanh(x @ first) @ second

    truth = attribute(SampledOrders(36, 32, 60_000, 10**6), policy, state, backgrounds).votes
    bias, votes, errors = pooled(policy, state, backgrounds, played)
    assert bias + votes.sum(0) == approx(policy(state))
    assert sum(played) < 0.56 * 32 * 4 * 35
    assert 0.5 < np.sqrt(np.square(votes - truth).sum() / np.square(errors).sum()) < 1.4


def test_pooling_gives_no_vote_to_an_unused_feature_and_all_of_its_own_to_a_rare_one():
    rng = np.random.default_rng(0)
    state, backgrounds = rng.random(36), rng.random((32, 36))
    backgrounds[20, 35] = 1.01

    def policy(x):  # the last feature matters against one background of the 32, and the first never
        return (x[..., 1:35].sum(-1) + 32 * (x[..., 35] > 1))[..., None]

    votes = pooled(policy, state, backgrounds).votes[:, 0]
    assert votes == approx([0, *(state - backgrounds.mean(0))[1:35], -1])


@pytest.mark.parametrize(
    ("margins", "leaders", "majority"),
    [
        ([1, 3, -9], [1], True),
        ([2, 2, 1], [0, 1], True),
        ([1] * 5, [0, 1], False),
        ([-1, 0], [], False),
    ],
)
def test_one_cause_is_named_only_if_it_holds_over_half_of_the_support(margins, leaders, majority):
    assert leading_causes(margins) == (leaders, majority)


def test_scenery_keeps_stripes_and_walls_and_empties_a_row_that_is_all_objects():
    empty = np.zeros((60, 50, 3), np.uint8)
    empty[:, :4], empty[42:45] = 140, (0, 90, 0)  # a wall down the side, and a stripe across
    frame = empty.copy()
    frame[12:18, 4:], frame[41:47, 21:24] = (200, 70, 70), 255  # bricks, and a ball on the stripe
    assert (scenery(Grid(60, 50), frame, [5, 6, 7, 8, 9, 22])[10:20] == empty[10:20]).all()
    assert (scenery(Grid(60, 50), frame, [22])[40:50, 20:30] == empty[40:50, 20:30]).all()


def test_shrinking_weighs_each_pixel_by_its_overlap():
    assert _area_weights(5, 2) == approx(np.array([[2, 2, 1, 0, 0], [0, 0, 1, 2, 2]]) / 5)
