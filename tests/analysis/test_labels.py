import math
from dataclasses import replace

import numpy as np
import pytest
from analysis.made_up import corner_trace, make_spec, make_trace

from policylens.v1.summary_pb2 import SUMMARY_METHOD_CLTREE, SUMMARY_METHOD_POLICY_TREE
from policylens_server.analysis.caps.summarize import SummaryOptions, summarize
from policylens_server.analysis.clauses import Vocabulary
from policylens_server.analysis.labels import Labeller
from policylens_server.analysis.tree import Below, Fork
from policylens_server.analysis.wording import Range, Scale, either, negate
from policylens_server.traces.trace import Feature

JUST_OVER_2 = math.nextafter(2, 3)


def labels(summary):
    return {node.label: node.action for node in summary.nodes}


@pytest.mark.parametrize(
    ("values", "span", "words", "expression"),
    [
        ([0.1, 3.5], Range(0, low=2), "top speed above 2", "top_speed >= 2"),
        ([0.1, 2, 3.5], Range(0, low=2), "top speed at least 2", "top_speed >= 2"),
        ([0.1, 2, 3.5], Range(0, low=JUST_OVER_2), "top speed above 2", "top_speed > 2"),
        ([0.1, 2, 3.5], Range(0, high=JUST_OVER_2), "top speed at most 2", "top_speed <= 2"),
        (
            [0.1],
            Range(0, -1e-5, 2),
            "top speed between -0.00001 and 2",
            "-0.00001 <= top_speed < 2",
        ),
        ([0.1, 2], Range(0, 0, 2), "top speed above 0 and below 2", "0 <= top_speed < 2"),
        ([1, 9], Range(0, 1.5, 4.5), "top speed from 2 to 4", "1.5 <= top_speed < 4.5"),
        ([1, 9], Range(0, high=JUST_OVER_2), "top speed at most 2", "top_speed <= 2"),
        ([1, 9], Range(0, low=8.5), "top speed is 9", "top_speed >= 8.5"),
    ],
)
def test_ranges_in_words(values, span, words, expression):
    scale = Scale(Feature("top_speed"), np.array(values, float))
    assert (scale.words(span), scale.expression(span)) == (words, expression)


def test_alternatives_and_opposites_in_words():
    assert either(["on the left slope", "on the right slope"]) == "on the left or right slope"
    assert either(["moving left", "moving left fast"]) == "moving left or left fast"
    assert either(["very high up", "low up"]) == "very high up or low up"
    assert either(["still"]) == "still"
    assert negate("not moving") == "moving"
    assert negate("the ball is above") == "the ball is not above"
    assert negate("ball rising") == "ball not rising"
    assert negate("slowly rising") == "not slowly rising"
    assert negate("high on the slope") == "anything but high on the slope"
    assert negate("no ace and low") == "not (no ace and low)"


def test_a_denial_goes_after_the_thing_that_it_is_about():
    assert negate("enemy to the right", {"enemy"}) == "enemy not to the right"
    assert negate("a shot in flight") == "no shot in flight"
    assert negate("with a usable ace") == "without a usable ace"
    assert negate("ball not approaching") == "ball approaching"


def test_a_negated_predicate_is_not_joined_to_another():
    x = np.random.default_rng(0).uniform(-1, 1, 400)
    spec = make_spec(
        {"drifting left": "x < -0.1", "not drifting": "abs(x) <= 0.1", "drifting right": "x > 0.1"}
    )
    summary = summarize(make_trace({"x": x}, x < -0.1), spec)
    assert labels(summary) == {"drifting left": 1, "not drifting left": 0}


@pytest.mark.parametrize(
    ("name", "values", "no", "yes"),
    [
        ("right_leg", [0, 1], "right leg: no", "right leg: yes"),
        ("has_key", ["False", "True"], "no key", "has key"),
        ("is_raining", ["no", "yes"], "not raining", "raining"),
        ("row", [0, 1], "row is 0", "row is 1"),
        ("obs_3", [0, 1], "obs 3 is 0", "obs 3 is 1"),
    ],
)
def test_yes_and_no_in_words(name, values, no, yes):
    assert labels(summarize(make_trace({name: values * 50}, [0, 1] * 50))) == {no: 0, yes: 1}


def test_numbered_categories_are_told_in_runs_under_their_label():
    state = np.random.default_rng(0).integers(0, 64, 3000)
    trace = make_trace({"obs_0": state}, (state >= 24) & (state <= 34) | (state == 50))
    feature = Feature("obs_0", tuple(map(str, range(64))), "state")
    summary = summarize(replace(trace, features=(feature,)))
    assert labels(summary)["state is 24 to 34 or 50"] == 1 and summary.fidelity.graph == 1
    assert summary.features[0].label == "state"


@pytest.mark.parametrize(
    ("name", "span", "words"),
    [
        ("ball_dy", (-math.inf, -4), "ball over 4 px above the player"),
        ("ball_dy", (-4, math.inf), "ball not over 4 px above the player"),
        ("ball_dy", (0, math.inf), "ball not above the player"),
        ("ball_dy", (2, math.inf), "ball over 1 px below the player"),  # 2 itself is inside
        ("ball_dx", (JUST_OVER_2, 5.5), "ball 2 to 5 px right of the player"),
        ("ball_vx", (-0.5, JUST_OVER_2), "ball neither moving left nor moving right faster than 2"),
        ("ball_approach", (math.nextafter(0.5, 1), math.inf), "ball approaching"),
        ("ball_vy", (-math.inf, -0.5), "ball moving up"),
        ("ball_vy", (-math.inf, 0), "ball moving up at any speed"),
        ("player_y", (JUST_OVER_2, math.inf), "player over 2 px from the top"),
        ("player_x", (-math.inf, 0.5), "no player in view"),
        ("ball_count", (-math.inf, 0.5), "no ball in view"),
    ],
)
def test_concept_features_in_words(name, span, words):
    names = [f"player_{kind}" for kind in ("count", "x", "y", "vx", "vy")]
    names += [f"ball_{kind}" for kind in ("count", "dx", "dy", "vx", "vy", "approach")]
    states = np.tile(np.arange(-9.0, 10)[:, None], len(names))
    scale = Vocabulary([Feature(name) for name in names], states, ()).scale(names.index(name))
    assert scale.words(Range(names.index(name), *span)) == words


def test_without_a_spec_labels_state_round_thresholds():
    assert labels(summarize(corner_trace())) == {
        "x below 0.5": 1,
        "x above 0.5, y below -0.2": 2,
        "x above 0.5, y above -0.2": 7,
    }


def test_a_spec_draws_nearby_cuts_to_its_own_words():
    spec = make_spec(
        {"far left": "x < -0.5", "central": "-0.5 <= x < 0.503", "right": "x >= 0.503"},
        {"low": "y <= -0.21", "high": "y > -0.21"},
    )
    summary = summarize(corner_trace(), spec, corner_trace(1))
    assert set(labels(summary)) == {"far left or central", "right, low", "right, high"}
    assert summary.fidelity.labels == summary.fidelity.graph > 0.99


def test_a_spec_that_misses_the_boundary_costs_no_fidelity():
    summary = summarize(corner_trace(), make_spec({"left": "x < 0", "right": "x >= 0"}))
    assert labels(summary)["right (x above 0.5), y below -0.2"] == 2
    assert summary.fidelity.labels > 0.99


@pytest.mark.parametrize("method", [SUMMARY_METHOD_CLTREE, SUMMARY_METHOD_POLICY_TREE])
def test_on_request_only_the_spec_cuts(method):
    spec = make_spec({"left": "x < 0", "right": "x >= 0"})
    summary = summarize(
        corner_trace(), spec, options=SummaryOptions(method, 9, predicates_only=True)
    )
    assert set(labels(summary)) == {"left", "right"}


def test_a_predicate_may_cut_across_features():
    ball, paddle = np.random.default_rng(0).normal(size=(2, 600))
    trace = make_trace({"ball": ball, "paddle": paddle}, ball > paddle)
    summary = summarize(trace, make_spec({"the ball is above": "ball > paddle"}))
    assert labels(summary) == {"the ball is above": 1, "the ball is not above": 0}


def test_categories_that_lead_to_one_action_share_a_node():
    suit = np.random.default_rng(0).choice(["a", "b", "c", "d", "e"], 400)
    summary = summarize(make_trace({"suit": suit}, np.isin(suit, ["b", "e"])))
    assert set(labels(summary).values()) == {0, 1}
    assert labels(summary)["suit is b or e"] == 1


def test_a_clause_that_rules_nothing_out_is_left_out():
    trace = make_trace({"x": [0, 1, 1] * 9, "y": [0, 0, 1] * 9}, [0, 1, 2] * 9)
    assert set(labels(summarize(trace, options=SummaryOptions(nodes=3)))) == {
        "x is 0",
        "x is 1, y is 0",
        "y is 1",
    }


def test_features_that_read_alike_still_give_distinct_labels():
    states = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], float)
    tree = Fork(Below(0, 0.5), Fork(Below(1, 0.5)), Fork(Below(1, 0.5)))
    found = Labeller([Feature("a_b"), Feature("a b")], states, ()).labels(tree)
    assert len({frozenset(label.texts) for label in found}) == 4


def test_a_gauge_is_never_named_by_its_place():
    depth, level = np.random.default_rng(0).uniform(0, 1, (2, 600))
    still = dict.fromkeys(["oxygen_dx", "oxygen_vx", "oxygen_vy", "oxygen_approach"], 0 * depth)
    columns = still | {"oxygen_count": 1 + 0 * depth, "oxygen_dy": 100 * depth}
    trace = make_trace(columns | {"oxygen_level": level}, (depth > 0.7) | (level < 0.5))
    rules = " ".join(node.rule for node in summarize(trace).nodes)
    assert "oxygen_level" in rules and "oxygen_dy" not in rules
