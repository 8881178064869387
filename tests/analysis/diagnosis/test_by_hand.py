"""Failures, segments and evidence, against answers worked out by hand."""

import math

import numpy as np
import pytest

from policylens_server.analysis.diagnosis.costs import cost_of
from policylens_server.analysis.diagnosis.expected_returns import from_baseline
from policylens_server.analysis.diagnosis.loops import Loops
from policylens_server.analysis.diagnosis.rules import RuleSpace, Span
from policylens_server.analysis.diagnosis.scores import SIGNS
from policylens_server.analysis.diagnosis.search import BeamSearch
from policylens_server.analysis.diagnosis.segments import Segments, segments_of
from policylens_server.analysis.diagnosis.significance import Chance, separation
from policylens_server.analysis.diagnosis.sparse_fit import SparseFit, standardized
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.failures import FailedSteps, find_failures
from policylens_server.errors import InvalidInputError
from policylens_server.traces.trace import Action, Ending, Feature, Trace

ENDS, CUT = Ending.TERMINATED, Ending.TRUNCATED


def trace_of(episodes, name="x", states=None):
    """Each episode is its rewards and its ending."""
    rewards = np.concatenate([rewards for rewards, _ in episodes]).astype(float)
    endings = np.concatenate([[0] * (len(rewards) - 1) + [end] for rewards, end in episodes])
    states = np.zeros(len(rewards)) if states is None else np.array(states, float)
    actions = np.zeros(len(rewards), np.intp)
    table = (Action(0, "go"),)
    return Trace((Feature(name),), states[:, None], table, actions, endings.astype("i1"), rewards)


def segments_with(lengths, failed):
    lengths = np.array(lengths)
    return Segments(np.cumsum(lengths) - lengths, lengths, np.array(failed, bool))


@pytest.mark.parametrize(
    ("episodes", "failed", "words"),
    [
        ([([1] * 9, CUT)] * 3 + [([1] * 8, ENDS)], [3], "it terminated"),
        ([([-1] * 9, CUT), *[([-1, 20], ENDS)] * 3], [0], "was truncated"),
        ([([0, 1], ENDS)] * 4 + [([0], ENDS)], [4], "return is below 0.5"),
        ([([n], ENDS) for n in (200, 210, -90, 205, 215, 60)], [2, 5], "below 100"),
        ([([n], ENDS) for n in range(11)], [0, 1], "The worst"),
        ([([0, 0], CUT)] * 3 + [([0], ENDS)], [3], "the rarer ending"),
        ([([1], ENDS)] * 3, [], "none counts"),
    ],
)
def test_bad_episodes_are_picked_and_it_says_how(episodes, failed, words):
    found = find_failures(trace_of(episodes))
    assert np.flatnonzero(found.failed).tolist() == failed
    assert words in found.definition


def test_an_episode_that_the_recording_cut_off_is_not_judged():
    found = find_failures(trace_of([([1] * 9, CUT)] * 3 + [([1] * 4, ENDS), ([1] * 2, CUT)]))
    assert found.failed.tolist() == [False, False, False, True, False]
    assert found.judged.tolist() == [True] * 4 + [False]


@pytest.mark.parametrize(
    ("source", "failed"),
    [("return < 2", [1]), ("length >= 3 and truncated", [0]), ("terminated", [1, 2])],
)
def test_the_users_definition_decides(source, failed):
    trace = trace_of([([1, 1, 1], CUT), ([-1], ENDS), ([2, 0, 0], ENDS)])
    assert np.flatnonzero(find_failures(trace, source).failed).tolist() == failed


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("retrun < 0", "did you mean 'return'"),
        ("return = 0", "write == to compare"),
        ("return < 0 and reward < 0", "keep to one"),
        ("lost_life", "no column called 'lives'"),
        ("__import__('os')", "not allowed"),
    ],
)
def test_a_bad_definition_is_refused(source, cause):
    with pytest.raises(InvalidInputError, match=cause):
        find_failures(trace_of([([1], ENDS)]), source)


def test_stretches_count_back_from_each_lost_life():
    trace = trace_of([([0] * 13, ENDS)], "lives", [2] * 7 + [1] * 6)
    failures = find_failures(trace)
    assert np.flatnonzero(failures.failed).tolist() == [6, 12]
    segments = segments_of(Episodes(trace), failures)  # 13 steps, 2 failures, 3 stretches to each
    assert segments.first_rows.tolist() == [0, 1, 3, 5, 7, 9, 11]
    assert np.flatnonzero(segments.failed).tolist() == [3, 6]


def test_rare_penalties_in_a_few_games_are_failures_within_them():
    failures = find_failures(trace_of([([0, 1, 0, -1, 0, 0, -1, 0, 0, 1], ENDS)] * 2))
    assert isinstance(failures, FailedSteps)
    assert np.flatnonzero(failures.failed).tolist() == [3, 6, 13, 16]


def test_a_failed_episode_stops_at_its_heavy_penalty():
    trace = trace_of([([-1, -100, -1, -1], ENDS)] + [([-1, -1, -1], ENDS)] * 4)
    assert segments_of(Episodes(trace), find_failures(trace)).lengths.tolist() == [2, 3, 3, 3, 3]


def test_risk_is_among_those_that_got_as_far():
    chance = Chance(segments_with([1, 2, 3, 3], [0, 0, 0, 1]))
    assert chance.risk[-3:] == pytest.approx([1 / 4, 1 / 3, 1 / 2])


def test_what_only_long_failures_live_to_see_is_no_evidence():
    segments = segments_with([5] * 50 + [20] * 10, [0] * 50 + [1] * 10)
    chance = Chance(segments)
    assert chance.evidence(segments.entries(segments.ages == 10)) == 0
    assert chance.evidence(segments.entries(segments.failed[segments.of_step])) > 15


def test_separation():
    # 4 of 4 failed where 0.4 should, and none of the other 3.6 did.
    assert separation(*np.float64([4, 4, 0.4]), 4) == pytest.approx(4 * math.log(10) + 3.6)
    assert separation(*np.float64([10, 1, 2]), 4) == 0


def test_a_loop_is_blamed_and_the_way_to_it_is_not():
    states = np.array([[0, 1, 2, 3, 0, 1, *[5, 6] * 5]], float).T
    loops = Loops(segments_with([4, 12], [0, 1]), states, np.zeros(16, int))
    assert loops.blame(np.zeros(16)).tolist() == [0] * 6 + [0.75, 0.95] * 5  # 6 turns back


def test_an_unknown_action_that_leads_off_to_a_loop_takes_the_blame():
    states, actions = np.array([[0, 1, 2, 3, 0, 1, *[5] * 10]], float).T, np.arange(16) == 5
    blame = Loops(segments_with([4, 12], [0, 1]), states, actions.astype(int)).blame(np.zeros(16))
    assert blame.tolist() == [0] * 5 + [1] + [0.475] * 10


def test_a_cost_is_against_the_segments_that_got_as_far():
    segments, earned = segments_with([1, 3, 3, 3], [0, 0, 0, 1]), np.array([100.0, 10, 14, 5])
    assert cost_of(np.array([9]), segments, earned) == 12 - 5
    assert cost_of(np.array([7]), segments, earned) == pytest.approx(124 / 3 - 5)
    assert cost_of(np.array([0, 1, 4, 7]), segments, earned) is None


def test_a_failure_soon_after_a_rare_step_is_evidence():
    # Of ten segments that reach the age of 6, two had the step just before, and one of them fails.
    segments = segments_with([7] + [20] * 9, [1] + [0] * 9)
    assert Chance(segments).evidence_soon_after(np.array([5, 13, 42])) == pytest.approx(math.log(5))


def test_a_sparse_fit_finds_the_product():
    inputs = standardized(np.random.default_rng(0).normal(size=(300, 8)))
    target = inputs[:, 1] * inputs[:, 4] - 2 * inputs[:, 6]
    assert sorted(SparseFit(inputs).terms(target, 0.01)) == [(1, 4), (6,)]


def test_penalties_that_all_episodes_meet_do_not_hide_the_stuck_ones():
    good, stuck = ([-1, -1, -10, -1, -10, -1, -1, -1, 50], ENDS), ([-1] * 30, CUT)
    assert find_failures(trace_of([good] * 18 + [stuck] * 3)).failed.sum() == 3


@pytest.mark.parametrize("column", [lambda day: [day, 0], lambda day: [day, day]])
def test_a_baseline_is_by_step_or_by_episode(column):
    days = range(-100, -500, -20)
    episodes = [([day, -3 if day % 80 == 0 else 5], CUT) for day in days]
    trace = trace_of(episodes, states=np.ravel([column(day) for day in days]))
    found = find_failures(trace, expected=from_baseline(Episodes(trace), 0))
    assert found.failed.tolist() == [day % 80 == 0 for day in days]
    assert found.definition == "An episode failed if it earned less than its baseline."


def test_a_baseline_with_the_sign_of_a_cost_is_refused():
    trace = trace_of([([-day], CUT) for day in range(9)], states=range(9))
    with pytest.raises(InvalidInputError, match="looks like a cost"):
        from_baseline(Episodes(trace), 0)


def test_the_search_scores_every_span_as_it_would_be_scored_alone():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 9, 40)
    segments = segments_with(lengths, rng.random(40) < 0.3)
    trace = trace_of([([0] * n, ENDS) for n in lengths], states=rng.normal(size=lengths.sum()))
    space = RuleSpace(trace, segments, (), [0])
    search = BeamSearch(space, Chance(segments), rng.random(lengths.sum()), np.ones(40))
    offers = search._best(frozenset(), search.everywhere, 0, space.axes[0].coarse, SIGNS, 3)
    alone = {
        (rule := frozenset({Span(0, low, high)})): SIGNS.score(search.stats(rule))
        for low, high in space.axes[0].coarse.T.tolist()
    }
    assert offers[0][0] == pytest.approx(max(alone.values()), rel=1e-3)
    assert [score for score, _ in offers] == pytest.approx([alone[r] for _, r in offers], rel=1e-3)
