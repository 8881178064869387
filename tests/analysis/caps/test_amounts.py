"""Graphs of amounts, their names and units, and features that only go with the action."""

from dataclasses import replace

import numpy as np
import pytest
from analysis.made_up import make_spec, make_trace, with_amounts

from policylens_server.analysis.amounts import split_unit
from policylens_server.analysis.caps.summarize import SummaryOptions, summarize
from policylens_server.analysis.correlates import echoes
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.spec import read_spec, write_spec
from policylens_server.errors import InvalidInputError
from policylens_server.render.graph_report import to_html
from policylens_server.render.graph_text import to_text

RNG = np.random.default_rng(0)


def test_a_gait_of_many_parts_is_a_cycle_that_explains_them_all():
    phase = np.arange(600) % 4
    # The parts have very different scales, and the smallest alone tells phase 3 from phase 2.
    poses = np.array([[0, 10, 0, 0, 5], [100, 20, 1, 0, 5], [0, 30, 2, 0, 5], [0, 30, 2, 0.01, 5]])
    trace = make_trace({"phase": phase + RNG.uniform(0, 0.9, 600)}, phase)
    summary = summarize(with_amounts(trace, **dict(zip("abcde", poses[phase].T, strict=True))))
    assert [list(node.amounts) for node in summary.nodes] == poses.tolist()
    assert summary.fidelity.graph == summary.fidelity.labels == 1
    text = to_text(summary)
    assert "explains 100% of the variance of the agent's 5 amounts" in text
    assert "goes round: nodes 0 → 1 → 2 → 3 → 0" in text
    assert "ranges" not in text and "does:" not in text


def test_the_variance_explained_is_as_worked_out_by_hand():
    x = np.tile([0, 0, 1, 1], 100)
    trace = with_amounts(make_trace({"x": x}, x, length=20), a=np.tile([-4.0, -2, 2, 4], 100))
    (error,) = summarize(trace).fidelity.amount_errors  # nodes at ±3 leave 1 of a variance of 10
    assert (error.explained, error.graph) == pytest.approx((0.9, 1))


def test_a_spec_names_features_and_parts_with_their_units():
    spec = read_spec("actions: [power (kW)]\nfeatures: {T: cell temperature (°C)}".encode())
    assert read_spec(write_spec(spec).encode()) == spec
    heat = RNG.uniform(20, 50, 400)
    trace = with_amounts(make_trace({"t": heat}, heat * 0), action=np.where(heat < 40, 26.0, 1))
    summary = summarize(trace, spec, options=SummaryOptions(part="action"))
    labels = {"cell temperature below 40 °C", "cell temperature above 40 °C"}
    assert {node.label for node in summary.nodes} == labels
    assert {node.rule for node in summary.nodes} == {"t < 40", "t >= 40"}
    assert "power about 26 kW" in to_text(summary) and "26 kW" in to_html(summary, {})
    with pytest.raises(InvalidInputError, match="`features`: there is no feature 'u'"):
        summarize(trace, read_spec(b"features: {u: voltage (V)}"))


@pytest.mark.parametrize(
    ("name", "unit"),
    [("speed (m/s)", "m/s"), ("tilt (rad)", "rad"), ("leg (left)", ""), ("speed (x)", "")],
)
def test_only_a_unit_leaves_its_brackets(name, unit):
    assert split_unit(name) == (name.partition(" (")[0] if unit else name, unit)


def test_last_rewards_that_any_step_earns_name_no_outcome():
    rewards = RNG.uniform(0, 1, 100)
    rewards[[49, 99]] = 2.07395e-09, 0.0001234567
    trace = make_trace({"x": rewards}, rewards * 0, rewards=rewards)
    assert [outcome.label for outcome in Episodes(trace).outcomes()[0]] == ["ends"]


def drifting(steps=800):
    """The agent acts on `x`, which drifts."""
    x = np.sin(np.arange(steps) / 7) + RNG.normal(0, 0.05, steps)
    return x, np.where(x > 0, 10 * x, -1)


def test_a_feature_that_repeats_the_last_action_is_cut_only_by_a_predicate():
    x, power = drifting()
    blurred = x + RNG.normal(0, 0.5, len(x))
    trace = with_amounts(make_trace({"x": blurred, "last": np.roll(power, 1)}, x * 0), power=power)
    assert echoes(trace) == {1}
    summary = summarize(trace)
    assert not any("last" in node.label for node in summary.nodes)
    assert "repeats the last action: 'last'" in to_text(summary)
    assert "A trace shows association" in to_text(summary)
    named = summarize(trace, make_spec({"was charging": "last > 0"}))
    assert any("was charging" in node.label for node in named.nodes)


def test_a_slow_feature_that_drives_the_action_is_no_echo():
    x, _ = drifting()
    trace = make_trace({"x": x, "y": RNG.normal(size=len(x)), "last": np.roll(x > 0, 1)}, x > 0)
    assert echoes(trace) == {2}
    assert echoes(with_amounts(trace, power=3 * x)) == set()


@pytest.mark.parametrize("amounts", [False, True])
def test_with_its_model_a_graph_ignores_a_correlate_that_predicts_better(amounts):
    def model(trace):
        acts = trace.states[:, 0] > trace.states[:, 1]
        if amounts:
            return with_amounts(trace, power=10.0 * acts)
        return replace(trace, actions=acts.astype(np.intp))

    price, mean = RNG.normal(size=(2, 600))
    columns = {"price": price, "mean": mean, "hour": price - mean}
    trace = model(make_trace(columns, price > mean))
    assert all("hour" in node.label for node in summarize(trace).nodes)
    summary = summarize(trace, make_spec({"late": "hour > 0"}), relabel=model)
    assert not any("hour" in node.label or "late" in node.label for node in summary.nodes)
    assert summary.fidelity.graph > 0.5 and "'hour'" in summary.notes[-1]
