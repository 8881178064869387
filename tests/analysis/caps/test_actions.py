"""Parts of actions, amounts, and graphs that predict nothing."""

import numpy as np
import pytest
from analysis.made_up import make_spec, make_trace, with_amounts

from policylens_server.analysis.caps.summarize import SummaryOptions, summarize
from policylens_server.errors import InvalidInputError
from policylens_server.render.graph_report import to_html
from policylens_server.render.graph_text import to_text

X, Y = np.random.default_rng(0).uniform(-1, 1, (2, 600))
SHOOTER = make_trace({"x": X, "y": Y}, 2 * (X > 0) + (Y > 0.5))


def habits(summary):
    names = {action.number: action.name for action in summary.actions}
    return {node.label: names[node.action] for node in summary.nodes}


@pytest.mark.parametrize(
    ("names", "part", "expected"),
    [
        ("STAY FIRE UP UP+FIRE", "moving", {"x below 0": "no move", "x above 0": "UP"}),
        ("NOOP FIRE UP UPFIRE", "firing", {"y below 0.5": "no fire", "y above 0.5": "FIRE"}),
        ("go go+left brake brake+left", "LEFT", {"y below 0.5": "not left", "y above 0.5": "left"}),
        (
            "(0,_0) (0,_1) (1,_0) (1,_1)",
            "0",
            {"x below 0": "part 0 is 0", "x above 0": "part 0 is 1"},
        ),
    ],
)
def test_one_part_of_an_action_has_its_own_graph(names, part, expected):
    spec = make_spec(actions={n: name.replace("_", " ") for n, name in enumerate(names.split())})
    summary = summarize(SHOOTER, spec, SHOOTER, SummaryOptions(part=part))
    assert habits(summary) == expected and summary.fidelity.graph == 1
    assert f"({part} only)" in to_text(summary)


def test_a_part_that_is_not_there_is_refused_with_those_that_are():
    spec = make_spec(actions={0: "STAY", 1: "FIRE", 2: "UP", 3: "UP+FIRE"})
    with pytest.raises(InvalidInputError, match=r"no part 'jump'; give moving, firing, or .*'UP'"):
        summarize(SHOOTER, spec, options=SummaryOptions(part="jump"))


def test_merging_actions_does_not_make_a_greedy_agent_seem_random():
    chances = np.where(X[:, None] > 0, [0.4, 0.3, 0.3], [0.1, 0.5, 0.4])
    chances[0] = 0, 0, 1
    trace = make_trace({"x": X}, chances.argmax(axis=1), probabilities=chances)
    summary = summarize(trace, make_spec(actions={0: "stay", 1: "go", 2: "go"}))
    assert summary.fidelity.likeliest_action == 1


def test_the_error_of_an_amount_is_in_its_own_units():
    steps = np.select([X < -0.4, X < 0.2], [-20.0, 0.0], 10.0)
    trace = with_amounts(
        make_trace({"x": X}, X * 0), torque=steps + np.resize([-1, 0, 1], len(X)), other=Y
    )
    summary = summarize(trace, options=SummaryOptions(part="torque", nodes=3))
    (error,) = summary.fidelity.amount_errors
    assert sorted(node.amounts[0] for node in summary.nodes) == [-20, 0, 10]
    assert error.graph == pytest.approx(2 / 3, abs=0.1)
    assert error.median == pytest.approx(np.abs(steps).mean(), abs=0.6)
    assert "torque about -20" in to_text(summary) and "mean error in torque" in to_html(summary, {})


def test_a_part_that_was_left_uncut_is_cut_when_asked_for():
    def trace(x):
        return with_amounts(make_trace({"x": x}, x * 0), a=9 * Y, b=8 * Y, c=7 * Y, small=x)

    summary = summarize(trace(X), holdout=trace(X[::-1]), options=SummaryOptions(part="small"))
    assert len(summary.actions) == 3 and summary.fidelity.graph > 0.95
    assert summary.fidelity.amount_errors[0].graph < summary.fidelity.amount_errors[0].median / 2


@pytest.mark.parametrize("seed", range(4))
def test_a_graph_that_predicts_nothing_says_so_first_and_has_one_node(seed):
    trace = make_trace({"x": X, "y": Y}, np.random.default_rng(seed + 1).integers(0, 3, len(X)))
    summary = summarize(trace)
    assert len(summary.nodes) == 1
    assert to_text(summary).startswith("This graph predicts no better than always guessing")
    assert len(summarize(trace, options=SummaryOptions(nodes=5)).nodes) == 5


def test_a_rare_action_that_is_predicted_keeps_its_node():
    summary = summarize(make_trace({"x": X}, X > 0.97))
    assert summary.fidelity.commonest_action > 0.98 and len(summary.nodes) == 2
    assert "no better" not in to_text(summary)
