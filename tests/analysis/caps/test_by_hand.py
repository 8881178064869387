"""The paper's equations and the graph's figures, on examples small enough to work out."""

import numpy as np
import pytest
from analysis.made_up import make_trace
from pytest import approx

from policylens_server.analysis.binning import roundest
from policylens_server.analysis.caps.cltree import look_ahead
from policylens_server.analysis.caps.graph import GraphMaker, likeliest_moves
from policylens_server.analysis.condense import condense
from policylens_server.analysis.episodes import Episodes
from policylens_server.analysis.tree import Below, Fork

# Three episodes:  A A B (wins)   A B B (loses)   A A (cut short),   where A is x = 0.
COLUMNS = {"x": [0, 0, 1, 0, 1, 1, 0, 0]}
ACTIONS = [0, 1, 1, 0, 1, 1, 0, 0]
ENDINGS = [0, 0, 1, 0, 0, 1, 0, 2]
REWARDS = [0, 0, 1, 0, 0, -1, 0, 0]
VALUES = [2, 2, 0, 2, 0, 0, 2, 2]


def graph(**signals):
    trace = make_trace(COLUMNS, ACTIONS, endings=ENDINGS, rewards=REWARDS, values=VALUES, **signals)
    maker = GraphMaker(trace, (), discount=0.5)
    return maker.graph(Fork(Below(0, 0.5)))


def test_edges_are_counted_by_action_and_never_cross_an_episode_end():
    edges = {
        (e.source, e.action, e.outcome or e.target): (e.count, e.probability) for e in graph().edges
    }
    assert edges == {
        (0, 0, 0): (2, 2 / 5),
        (0, 0, 1): (1, 1 / 5),
        (0, 1, 1): (1, 1 / 5),
        (0, 0, "truncated"): (1, 1 / 5),
        (1, 1, 1): (1, 1 / 3),
        (1, 1, "terminated:1"): (1, 1 / 3),
        (1, 1, "terminated:-1"): (1, 1 / 3),
    }


def test_what_lies_ahead_of_a_node():
    a, b = graph().nodes
    assert (a.label, b.label) == ("x is 0", "x is 1")
    assert (a.start_probability, b.start_probability) == (1, 0)
    assert (a.expected_return, b.expected_return) == approx(((1 + 1 - 1) / 5, (1 - 1 - 1) / 3))
    ends = {share.outcome: share.share for share in a.outcome_shares}
    assert ends == {"terminated:1": 0.4, "truncated": 0.4, "terminated:-1": 0.2}
    assert (a.likeliest_path, b.likeliest_path) == ([0, 1], [1])
    assert [(s.row, s.episode, s.step) for s in a.typical_steps] == [
        (0, 0, 0),
        (3, 1, 0),
        (6, 2, 0),
    ]


def test_equations_2_to_4():
    # A's four steps with a successor lead to A, B, B, A: V_est = 0.5 * 1, against V = 2.
    # B's rewards cancel and it leads to nothing of value, so its error is 0.
    # The steps' own errors are 1, 2, -1, 2, 0, 1 and 1, whose mean square is above Var(v) = 15/16.
    value_score = (4 / 7 * 1.5**2) / (12 / 7)
    entropy = 5 / 8 * -(0.8 * np.log2(0.8) + 0.2 * np.log2(0.2))
    size = graph()
    assert (size.value_score, size.entropy) == approx((value_score, entropy))
    assert size.score == approx(value_score + entropy + 2 * 0.015)


def test_low_entropy_is_critical():
    a, b = graph(probabilities=[[0, 1] if x else [0.5, 0.5] for x in COLUMNS["x"]]).nodes
    assert [(n.criticality, n.critical) for n in (a, b)] == [(1, False), (0, True)]


def test_a_large_q_gap_is_critical():
    a, b = graph(q_values=[[0, 1] if x else [9, 4] for x in COLUMNS["x"]]).nodes
    assert [(n.criticality, n.critical) for n in (a, b)] == [(5, True), (1, False)]


def test_no_node_is_critical_if_all_are_alike():
    assert not any(node.critical for node in graph(probabilities=[[0.5, 0.5]] * 8).nodes)


def test_returns_stop_at_each_episode_end():
    trace = make_trace(COLUMNS, ACTIONS, endings=ENDINGS)
    returns = Episodes(trace).returns(np.array(REWARDS, float), 0.5)
    assert returns.tolist() == [0.25, 0.5, 1, -0.25, -0.5, -1, 0, 0]


def test_the_likeliest_path_may_be_the_longer_one():
    # Straight to the end is 0.3; by way of node 1 it is 0.7 * 0.5. Staying put does not count.
    onward = likeliest_moves(np.array([[90, 7, 3], [5, 0, 5]]))
    assert onward[:2, 2].tolist() == [1, 2]


def truth(*rows):
    return np.array([[digit == "1" for digit in row] for row in rows])


def test_algorithm_1():
    # "top" holds in exactly 20% of steps, which is not above beta.
    place = ["left", "middle", "top"], truth("1111000000", "0000111100", "0000000011")
    # Against "left or middle", Pearson's r is 0.14 / sqrt(0.16 * 0.21) = 0.76 for "fast"...
    fast = ["fast", "slow"], truth("1111111000", "0000000100")
    # ...and against "fast", it is (0.4 - 0.35) / sqrt(0.21 * 0.25) = 0.22 for "lit".
    lit = ["lit"], truth("1010101010")
    always = ["upright"], truth("1111111111")
    rare = ["broken"], truth("1000000000")
    assert condense([place, fast, lit]) == "either left or middle and fast, or lit"
    assert condense([rare, lit, always]) == "lit and upright"
    assert condense([rare]) == ""


def test_cltree_looks_past_the_best_cut_to_the_empty_region():
    # Cells hold 30, 0, 0, 5 and 5 real points, and 8 imagined ones each. The best cut is at mark
    # 1. In the sparser side the best is at mark 3, and nothing real lies between the two.
    density, mark = look_ahead(np.cumsum([0, 30, 0, 0, 5, 5.0]), np.arange(6) * 8.0)
    assert (density, mark) == (0, 2)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(-0.3, 0.9, 0), (0.0173, 0.0231, 0.02), (0.02, 0.0231, 0.022), (1149, 1260, 1200)],
)
def test_thresholds_are_round(low, high, expected):
    assert roundest(low, high)[0] == expected
