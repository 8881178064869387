from dataclasses import replace

import numpy as np
import pytest
from analysis.made_up import corner_trace, make_spec, make_trace

from policylens.v1 import summary_pb2 as pb
from policylens_server.analysis.caps import subset
from policylens_server.analysis.caps.locate import check_summary, locate
from policylens_server.analysis.caps.summarize import SummaryOptions, summarize
from policylens_server.analysis.compare.compare import compare
from policylens_server.analysis.expressions import parse
from policylens_server.errors import InvalidInputError, PreconditionError

CLTREE, POLICY_TREE = pb.SUMMARY_METHOD_CLTREE, pb.SUMMARY_METHOD_POLICY_TREE


def random_trace(seed):
    rng = np.random.default_rng(seed)
    steps = int(rng.choice([2, 7, 50, 400]))
    scale = 10.0 ** rng.integers(-12, 12)
    columns = {
        "real": rng.normal(size=steps) * scale,
        "tied": rng.normal(size=steps).round(1),
        "whole": rng.integers(-3, 4, steps),
        "kind": rng.choice(list("abcdef"), steps),
    }
    actions = (columns["real"] / scale + columns["tied"] > 0) + 2 * (columns["kind"] < "c")
    endings = rng.choice(3, steps, p=[0.9, 0.07, 0.03])
    endings[-1] = 2
    return make_trace(columns, actions, endings=endings, rewards=rng.normal(size=steps))


@pytest.mark.parametrize("seed", range(24))
def test_any_summary_is_consistent_with_its_trace(seed):
    trace = random_trace(seed)
    spec = make_spec({"small": "abs(tied) <= 0.5", "up": "tied > 0.5"}, {"odd": "whole % 2 == 1"})
    options = SummaryOptions([CLTREE, POLICY_TREE][seed % 2], nodes=1 + seed % 14)
    summary = summarize(trace, spec if seed % 3 else None, options=options)
    check_summary(summary)
    nodes, _ = locate(summary, trace.states)
    assert len(summary.nodes) <= options.nodes
    assert len({node.label for node in summary.nodes}) == len(summary.nodes)
    for node in summary.nodes:
        members = nodes == node.id
        assert node.step_count == members.sum()
        assert (parse(node.rule, trace.features)(trace.states) == members).all()
        assert all(members[step.row] for step in node.typical_steps)
        assert node.label_truth >= 0.9
        assert sum(e.probability for e in summary.edges if e.source == node.id) == pytest.approx(1)
    assert sum(e.count for e in summary.edges if e.outcome) == summary.episode_count


def test_the_same_trace_gives_the_same_summary_even_when_it_is_sampled():
    trace = corner_trace(steps=25_000)
    assert summarize(trace) == summarize(trace)


def test_fidelity_is_held_out():
    rng = np.random.default_rng(0)
    noise = make_trace({f"x{i}": rng.normal(size=300) for i in range(6)}, rng.integers(0, 2, 300))
    summary = summarize(noise, options=SummaryOptions(POLICY_TREE, nodes=30))
    assert (locate(summary, noise.states)[1] == noise.actions).mean() > 0.8
    assert summary.fidelity.graph < 0.58


def test_whole_episodes_are_held_out():
    # Each episode has a mark and an action of its own, so only its own steps could give it away.
    marks, actions = np.arange(24).repeat(20), (np.arange(24) % 2).repeat(20)
    trace = make_trace({"mark": marks}, actions, length=20)
    summary = summarize(trace, options=SummaryOptions(POLICY_TREE, nodes=30))
    assert (locate(summary, trace.states)[1] == actions).mean() > 0.9
    assert summary.fidelity.graph < 0.6


def test_a_second_trace_is_measured_as_locate_would_and_never_shapes_the_graph():
    trace, other = corner_trace(), corner_trace(1)
    other = make_trace(dict(zip(["y", "x", "noise"], other.states.T, strict=True)), [7, 2] * 500)
    summary = summarize(trace, holdout=other)
    guesses = locate(summary, other.states[:, [1, 0, 2]])[1]
    assert summary.fidelity.graph == (guesses == [7, 2] * 500).mean()
    assert summary.fidelity.commonest_action == 0
    assert summary.nodes == summarize(trace).nodes


def test_actions_that_share_a_name_count_as_one():
    x = np.linspace(-1, 1, 400)
    chances = np.where(x[:, None] > 0, [0.5, 0, 0.5], [0, 1, 0])
    trace = make_trace({"x": x}, np.where(x > 0, [0, 2] * 200, 1), 10, probabilities=chances)
    holdout = make_trace({"x": [1, 1, -1]}, [2, 2, 1])
    summary = summarize(trace, make_spec(actions={0: "go", 1: "stop", 2: "go"}), holdout)
    assert [(action.number, action.name) for action in summary.actions] == [(0, "go"), (1, "stop")]
    assert [node.criticality for node in summary.nodes] == [0, 0]
    assert summary.fidelity.graph == 1
    assert "count as one: 'go'" in " ".join(summary.notes)


def test_a_tiny_node_is_not_the_critical_one():
    x = np.repeat([0, 1, 2], [495, 495, 10])
    chances = np.array([[0.6, 0.4, 0], [0.1, 0.9, 0], [0, 0, 1]])[x]
    summary = summarize(make_trace({"x": x}, x, 5, probabilities=chances))
    assert {node.action: node.critical for node in summary.nodes} == {0: False, 1: True, 2: False}


def test_auto_takes_the_method_with_the_higher_fidelity():
    by_density = summarize(corner_trace(), options=SummaryOptions(CLTREE))
    chosen = summarize(corner_trace())
    assert (by_density.method, chosen.method) == (CLTREE, POLICY_TREE)
    assert chosen.fidelity.graph > 0.99 > by_density.fidelity.graph


def test_cltree_finds_clusters_whatever_the_actions():
    rng = np.random.default_rng(0)
    cluster = rng.integers(0, 2, 600)
    x = cluster * 9 + rng.random(600)
    trace = make_trace({"x": x, "y": rng.random(600)}, rng.integers(0, 2, 600))
    nodes, _ = locate(summarize(trace, options=SummaryOptions(CLTREE, nodes=2)), trace.states)
    assert max((nodes == cluster).mean(), (nodes != cluster).mean()) > 0.98


def test_cuts_move_once_later_ones_show_where_they_belong():
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 2000))
    # No single cut of a chequerboard gains anything.
    trace = make_trace({"x": x, "y": y}, (x > 0) ^ (y > 0))
    assert summarize(trace, options=SummaryOptions(nodes=6)).fidelity.graph > 0.98


def test_the_few_features_that_matter_are_found_among_many():
    states = np.random.default_rng(0).normal(size=(60, 600))
    trace = make_trace({f"x{i}": c for i, c in enumerate(states)}, (states[[41, 57]] > 0).all(0))
    assert summarize(trace).fidelity.graph > 0.98


@pytest.mark.parametrize("method", [CLTREE, POLICY_TREE])
def test_any_height_or_size_on_request(method):
    trace = replace(corner_trace(), values=corner_trace().states[:, 2])
    assert len(summarize(trace, options=SummaryOptions(method, nodes=20)).nodes) == 20
    short = summarize(trace, options=SummaryOptions(method, height=2))
    assert max(size.height for size in short.sizes) == 2
    assert len(short.nodes) == len(short.sizes)


X = np.linspace(0, 1, 300)


@pytest.mark.parametrize(
    ("trace", "nodes", "note"),
    [
        (make_trace({"x": np.cos(50 * X)}, np.cos(50 * X) > 0, length=300), 2, "one episode"),
        (make_trace({"x": X}, [3] * 300), 1, "same action at every step"),
        (make_trace({"x": X * 0}, X > 0.5), 1, "same state"),
        (
            make_trace({"x": X, "c": X * 0}, X > 0.5, 10, values=X * 0 + 0.1),
            2,
            "No node is critical",
        ),
        (make_trace({"x": X[:50]}, X[:50] > 0.1, 5), 2, "only 50 steps"),
        (make_trace({"x": X}, X > 0.5, 10, rewards=X * 0), 2, "returns discounted by 0.99"),
        (make_trace({"x": X * 1e300}, X > 0.5, 1, values=X * 0), 2, "No node is critical"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_an_odd_trace_gives_a_sensible_graph_and_says_why(trace, nodes, note):
    summary = summarize(trace)
    assert len(summary.nodes) == nodes
    assert note in " ".join(summary.notes)
    assert "nan" not in str(summary)


def test_one_step_is_refused():
    with pytest.raises(InvalidInputError, match="one step"):
        summarize(make_trace({"x": [1]}, [0]))


@pytest.mark.parametrize(
    "damage",
    [
        lambda s: setattr(s.tree[0].split, "yes", 0),
        lambda s: setattr(s.tree[0].split, "no", 99),
        lambda s: setattr(s.tree[0].split, "feature", "gone"),
        lambda s: s.tree[0].split.ClearField("below"),
        lambda s: s.nodes.pop(),
        lambda s: s.features.pop(),
        lambda s: setattr(s.sizes[0], "score", np.nan),
        lambda s: s.ClearField("actions"),
        lambda s: s.Clear(),
    ],
)
def test_a_damaged_summary_is_refused(damage):
    summary = summarize(corner_trace(steps=200))
    damage(summary)
    with pytest.raises(InvalidInputError, match="damaged"):
        check_summary(summary)


def test_a_later_format_is_refused():
    with pytest.raises(PreconditionError, match="later"):
        check_summary(pb.Summary(format_version=2))


def test_compare_finds_the_one_region_that_differs():
    first, second = corner_trace(0, 3000), corner_trace(1, 3000)
    x, y, _ = second.states.T
    second = replace(second, actions=np.where((x > 0.5) & (y < -0.2), 0, second.actions))
    spec = make_spec({"right": "x >= 0.5", "left": "x < 0.5"}, {"low": "y < -0.2"})
    comparison = compare(first, second, spec)
    region, *others = comparison.regions
    assert (region.label, region.verdict) == ("right, low", region.VERDICT_DIFFERENT)
    assert (region.first.action_shares[0].action, region.second.action_shares[0].action) == (2, 1)
    assert {other.verdict for other in others} == {region.VERDICT_ALIKE}
    assert comparison.difference == pytest.approx(0.25 * 0.4, abs=0.02)


def test_compare_claims_nothing_of_chance_or_of_unshared_states():
    def wander(seed, low):
        rng = np.random.default_rng(seed)
        x = rng.uniform(low, 1, 2000)
        return make_trace({"x": x}, np.where(x < -1, 2, rng.random(2000) < 0.5 + 0.3 * x))

    verdicts = [r.verdict for r in compare(wander(0, -1), wander(1, -2), make_spec()).regions]
    assert verdicts == [pb.ComparedRegion.VERDICT_ALIKE, pb.ComparedRegion.VERDICT_UNSHARED]


def test_a_wide_trace_gives_the_same_summary_without_copies_of_its_rows(monkeypatch):
    states = np.random.default_rng(0).normal(size=(200, 30)).round(1)
    trace = make_trace({f"x{i}": x for i, x in enumerate(states.T)}, states[:, 7] > states[:, 20])
    spec, options = make_spec({"ahead": "x7 > x3"}), SummaryOptions(nodes=3)
    copied = summarize(trace, spec, options=options)
    monkeypatch.setattr(subset, "MOST_COLUMNS_COPIED", 4)
    assert summarize(trace, spec, options=options) == copied
    rows = np.array([5, 2, 9])
    for key in (np.s_[:, [3, 1]], np.s_[1:, 4], np.s_[[2, 0]]):
        assert np.array_equal(subset.subset(states, rows)[key], states[rows][key])
