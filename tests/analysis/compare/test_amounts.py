"""Two agents whose actions are amounts, two noisy runs of one agent, and the gate."""

from pathlib import Path

import numpy as np
import pytest
from analysis.made_up import make_spec, make_trace, with_amounts

from policylens.v1.summary_pb2 import ComparedRegion as Region
from policylens_server.analysis.compare.compare import compare
from policylens_server.analysis.compare.gate import apply_gate
from policylens_server.analysis.compare.performance import results_of
from policylens_server.errors import InvalidInputError
from policylens_server.render.comparison_report import comparison_page, comparison_text


def agent(seed, change=lambda x, y, power: power, noise=0.0, shift=0.0):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-1, 1, (2, 2000))
    x = np.sign(x) * np.abs(x) ** (1 + shift * np.sign(x))
    parts = {"fan": y, "power (kW)": change(x, y, 20 + 10 * x), "valve": x * y}
    parts = {name: own + rng.normal(0, noise * own.std(), len(x)) for name, own in parts.items()}
    return with_amounts(make_trace({"x": x, "y": y}, x * 0, length=20), **parts)


def test_it_says_where_by_how_much_and_in_which_part():
    eased = agent(1, lambda x, y, power: np.where(y > 0.8, power - 15, power))
    comparison = compare(agent(0), eased, make_spec())
    different, alike = comparison.regions
    assert (different.label, different.verdict) == ("y above 0.8", Region.VERDICT_DIFFERENT)
    assert [(gap.part, gap.gap) for gap in different.gaps] == [(1, pytest.approx(15, abs=1))]
    assert different.sentence.startswith("In like states, B's power is 1")
    assert "kW lower" in different.sentence and alike.verdict == Region.VERDICT_ALIKE
    assert comparison.difference == pytest.approx(0.1, abs=0.02)
    assert different.second.step_count == (eased.states[:, 1] >= 0.8).sum()


def test_halving_some_of_the_amounts_at_random_is_found():
    halved = np.random.default_rng(5).random(2000) < 0.4
    comparison = compare(agent(0), agent(1, lambda x, y, p: p / (1 + halved)), make_spec())
    assert comparison.difference > 0.5
    assert {gap.part for region in comparison.regions for gap in region.gaps} == {1}


@pytest.mark.parametrize(("noise", "shift"), [(0.5, 0), (0, 0.5)])
def test_noise_and_visits_to_other_states_are_no_difference(noise, shift):
    comparison = compare(agent(2, noise=noise), agent(3, noise=noise, shift=shift), make_spec())
    assert [(r.label, r.verdict) for r in comparison.regions] == [
        ("any state", Region.VERDICT_ALIKE)
    ]
    assert comparison.difference == 0


def test_two_runs_with_many_noisy_choices_do_not_differ():
    def run(seed):
        rng = np.random.default_rng(seed)
        x, y = rng.normal(size=(2, 1000))
        scores = np.outer(x, np.sin(range(27))) + np.outer(y, np.cos(range(27)))
        return make_trace({"x": x, "y": y}, (scores + rng.gumbel(size=scores.shape)).argmax(1))

    assert compare(run(0), run(1), make_spec()).difference == 0


def test_runs_that_visit_other_parts_of_a_box_do_not_differ_in_it(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    from compare_chance import CASES, differs, record

    first = record(CASES["6 actions"], 1009, 0)
    assert not differs(first, record(CASES["6 actions"], 1009, 1))
    assert differs(first, record(CASES["6 actions"], 1009, 1, changed=True))


def earning(returns):
    return make_trace({"x": returns}, np.zeros(len(returns)), length=1, rewards=returns)


@pytest.mark.parametrize(
    ("same_seeds", "second", "interval"),
    [
        (True, [11, 22, 33], (2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5)),  # t for 2 degrees
        (False, [12, 22, 32], (2 - 2.7764 * (200 / 3) ** 0.5, 2 + 2.7764 * (200 / 3) ** 0.5)),
        (True, [12, 22, 32], (2, 2)),
        (True, [10, 20, 30], (0, 0)),
    ],
)
def test_the_change_in_return_has_students_interval(same_seeds, second, interval):
    change = results_of(earning([10, 20, 30]), earning(second), "", same_seeds).return_change
    assert (change.low, change.high) == pytest.approx(interval, abs=1e-3)


def test_a_gate_never_passes_on_a_figure_that_is_unknown():
    comparison = compare(earning([380, 382, 384]), earning([108, 109, 110]), make_spec())
    apply_gate(comparison, "return_change_high < 0")
    assert comparison.fails and comparison.figures["return_change"] == -273
    assert "B FAILS, since `return_change_high < 0` holds" in comparison_text(comparison)
    apply_gate(comparison, "return_b < 0.2 * return_a")
    assert not comparison.fails
    for source, cause in [
        ("largest_gap > 1", "`largest_gap` is not known"),
        ("retrun_b < 0", "no figure 'retrun_b'; did you mean 'return_b'"),
        ("1 > 2", "uses none of"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            apply_gate(comparison, source)


def test_users_names_stay_text_in_the_page():
    x = np.random.default_rng(0).integers(0, 2, 200)
    spec = make_spec({"<script>": "x == 1"}, actions={0: "<img>", 1: "{{7*7}}"})
    comparison = compare(make_trace({"x": x}, x), make_trace({"x": x}, x * 0), spec)
    comparison.display_name = "</title><script>"
    page = comparison_page(comparison)
    assert "&lt;img&gt;" in page and "{{7*7}}" in page
    assert "<script>" not in page and "<img>" not in page
