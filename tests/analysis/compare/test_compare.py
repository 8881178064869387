"""Small regions in which two agents differ."""

import numpy as np
import pytest
from analysis.made_up import make_spec, make_trace

from policylens.v1.summary_pb2 import ComparedRegion
from policylens_server.analysis.compare.compare import compare
from policylens_server.analysis.expressions import parse

POLICY = np.random.default_rng(0).integers(0, 4, (5, 5, 5))


def gridded(seed, flawed=False, noise=0.0, steps=4000):
    """An agent with no pattern to its policy. A flawed one gets stuck at one state."""
    rng = np.random.default_rng(seed)
    row, col, passenger, destination = rng.integers(0, 5, (4, steps))
    if flawed:
        row[:900], col[:900], passenger[:900] = 0, 3, 2
    actions = POLICY[row, col, passenger]
    actions[flawed & (row == 0) & (col == 3) & (passenger == 2)] = (POLICY[0, 3, 2] + 1) % 4
    actions = np.where(rng.random(steps) < noise, rng.integers(0, 4, steps), actions)
    passengers = np.array(list("RGBYT"))[passenger]
    columns = {"row": row, "col": col, "passenger": passengers, "destination": destination}
    return make_trace(columns, actions)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_one_wrong_rule_is_found_and_the_regions_still_part_every_state(noise):
    sound = gridded(1, noise=noise)
    comparison = compare(gridded(0, True, noise), sound, make_spec())
    assert [(region.label, region.verdict) for region in comparison.regions] == [
        ("row is 0, col is 3, passenger is B", ComparedRegion.VERDICT_DIFFERENT),
        ("any other state", ComparedRegion.VERDICT_ALIKE),
    ]
    inside = [parse(region.rule, sound.features)(sound.states) for region in comparison.regions]
    assert (np.sum(inside, axis=0) == 1).all()
    assert [region.second.step_count for region in comparison.regions] == [*np.sum(inside, axis=1)]
    assert comparison.regions[0].first.step_count > 900


def test_a_region_that_holds_an_unlisted_difference_is_not_called_alike():
    comparison = compare(gridded(0, True), gridded(1), make_spec(), regions=1)
    assert [r.verdict for r in comparison.regions] == [ComparedRegion.VERDICT_PARTLY_DIFFERENT]
    assert "ask for more regions" in comparison.notes[-1]


def test_both_agents_are_judged_by_one_definition_of_failure():
    def agent(returns, **columns):
        rewards = np.repeat(returns, 2) / 2
        columns = {"x": rewards * 0, **columns}
        return make_trace(columns, rewards * 0, length=2, rewards=rewards)

    flawed, sound = agent([10, 9, 8, 9] * 9 + [-200] * 4), agent([10, 9, 8, 7] * 5)
    comparison = compare(flawed, sound, make_spec())
    a, b = comparison.first_results, comparison.second_results
    assert (a.mean_return, a.failure_rate, a.failure_count) == (-11.9, 0.1, 4)
    assert (b.mean_return, b.failure_rate, b.episode_count) == (8.5, 0, 20)
    assert (
        compare(flawed, sound, make_spec(), failed="return < 9").second_results.failure_rate == 0.5
    )

    mortal, careful = agent([1, 1], lives=[3, 2, 3, 3]), agent([1, 1], lives=[3] * 4)
    comparison = compare(mortal, careful, make_spec())
    assert comparison.failures_within_episodes and "lost life" in comparison.failure_definition
    assert (comparison.first_results.failure_count, comparison.second_results.failure_count) == (
        1,
        0,
    )
    assert not compare(gridded(0), gridded(1), make_spec()).first_results.HasField("failure_rate")


@pytest.mark.parametrize("swap", [False, True])
def test_a_narrow_box_is_found_among_states_that_never_repeat(swap):
    def agent(seed, flawed):
        x, y, noise = np.random.default_rng(seed).uniform(-1, 1, (3, 12_000))
        wrong = flawed & (x > 0.3) & (x < 0.32) & (y > 0.5)
        actions = np.where(wrong, noise <= 0 if swap else 2, noise > 0)
        return make_trace({"x": x, "y": y, "noise": noise}, actions)

    sound = agent(1, False)
    region = compare(agent(0, True), sound, make_spec()).regions[0]
    x, y, _ = sound.states[parse(region.rule, sound.features)(sound.states)].T
    assert region.verdict == region.VERDICT_DIFFERENT and len(x) > 20
    assert "noise" not in region.label or not swap
    assert np.mean((x > 0.3) & (x < 0.32) & (y > 0.5)) > 0.8


@pytest.mark.parametrize("noise", [0, 0.3, 1])
def test_two_runs_of_one_agent_have_no_such_region(noise):
    comparison = compare(gridded(2, noise=noise), gridded(3, noise=noise), make_spec())
    assert {region.verdict for region in comparison.regions} == {ComparedRegion.VERDICT_ALIKE}
