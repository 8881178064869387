"""Setbacks and the timeline's plot, by hand."""

import math

import pytest

from policylens.v1.inference_pb2 import EpisodeStep
from policylens_server.render.timeline import Timeline


def timeline(values, rewards=(), lives=None, ends=False):
    made, rewards = Timeline(), dict(rewards)
    for row, value in enumerate(values):
        step = EpisodeStep(reward=rewards.get(row, 0), lives=lives[row] if lives else 0)
        step.explanation.value, step.terminated = value, ends and row == len(values) - 1
        made.add(step)
    return made


def test_a_lost_point_lands_on_the_last_decision_before_the_value_fell():
    values = [0.3] * 20 + [0.29, -0.5, -0.9, -1, -1] + [0.3] * 10
    assert timeline(values, {24: -1}).setbacks() == [(20, "Lost a point", 24)]
    assert timeline(values, {24: -50}).setbacks() == [(20, "Lost 50 points", 24)]


def test_a_life_may_be_counted_long_after_it_was_lost():
    values = [5] * 10 + [1] * 40 + [5] * 10 + [0] * 5
    found = timeline(values, lives=[2] * 50 + [1] * 15, ends=True).setbacks()
    assert found == [(9, "Lost a life", 49), (59, "Game over", 64)]


@pytest.mark.parametrize("unit", [1, 2000])
def test_collecting_a_reward_is_no_setback_however_it_was_scaled(unit):
    values = [9] * 40 + [2] * 40 + [1.5] * 40
    assert timeline(values, {39: 7 * unit}).setbacks() == [(79, "Value fell", 80)]


def test_without_a_critic_a_setback_lands_just_before_the_loss():
    made = timeline([math.nan] * 30, {20: -1})
    assert made.setbacks() == [(13, "Lost a point", 20)] and made.value_line() == []


def test_the_plot_is_scaled_and_a_lone_step_has_one():
    made = timeline([1, 3, 2], {0: 4, 2: -1})
    assert made.value_line() == [(0, 0), (0.5, 1), (1, 0.5)]
    assert made.reward_bars() == [(0, 1), (1, -0.25)]
    assert timeline([1], {0: -1}).setbacks() == [(0, "Lost a point", 0)]
