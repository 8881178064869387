"""Faults that are planted in closed loop are named, and their repairs undo them."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from analysis.arm import JOINTS, LENGTH, NAMES, PARTS, record, running, steer

from policylens.v1.check_pb2 import Check, Fault
from policylens_server.analysis.check.check import check
from policylens_server.analysis.check.dynamics import learn
from policylens_server.analysis.check.logs import matched
from policylens_server.analysis.check.noise import _log_likelihood
from policylens_server.analysis.check.orders import _evident
from policylens_server.analysis.check.repairs import Repair, composed, reorder, swap
from policylens_server.analysis.check.search import Judge, _at_its_source
from policylens_server.errors import InvalidInputError
from policylens_server.traces import ranges
from policylens_server.traces.trace import Feature

GOOD = record(80, seed=0)
BY_KIND = "obs[:8] = obs[[2, 0, 3, 1, 6, 4, 7, 5]]", "action[[2, 0, 3, 1]] = action.copy()"


def deployed(sense="", act="", **options):
    return record(15, 1, running(sense), running(act), **options)


def model(trace):
    actions = steer(trace.states)
    return ranges.with_amounts(trace, trace.action_ranges, actions)


@pytest.mark.parametrize(
    ("sense", "act", "label"),
    [
        ("obs[[0, 1]] = obs[[1, 0]]", "", "`angle_base` and `angle_elbow` look swapped"),
        ("obs[5] *= -1", "", "`speed_elbow` looks to have the wrong sign"),
        ("obs[5] += 0.6", "", "`speed_elbow` looks 0.6 too high"),
        (
            "obs[4:8] *= 180 / np.pi",
            "",
            "`speed_base`, `speed_elbow`, `speed_wrist` and `speed_grip` look 57.3 times too "
            "large, as with degrees in place of radians",
        ),
        ("", "action[:3] = action[[1, 2, 0]]", "`motor_base`, `motor_elbow` and `motor_wrist`"),
        ("", "action *= 0.25", "The actions look 4"),
        (*BY_KIND, "`angle_base`, `angle_elbow`, `angle_wrist` and 9 more look to be in another"),
    ],
)
def test_a_fault_is_named_and_its_line_of_code_undoes_it(sense, act, label):
    (fault,) = check(deployed(sense, act), GOOD).findings
    assert fault.label.startswith(label)
    assert "rough" not in fault.account or act
    lines = fault.repair.split("; ")
    on_obs, on_action = ("".join(x for x in lines if x.startswith(n)) for n in ("obs", "action"))
    mended = deployed(f"{sense}\n{on_obs}", f"{on_action}\n{act}")
    assert np.abs(mended.states - deployed().states).mean() < 0.02


@pytest.mark.parametrize(
    ("options", "kind", "features", "amount"),
    [
        ({"sense": "obs[1] = past(3)[1]"}, Fault.KIND_DELAY, ["angle_elbow"], 3),
        ({"act": "action[:] = past(2)"}, Fault.KIND_DELAY, PARTS, 2),
        ({"sense": "obs[4] = 0.25"}, Fault.KIND_FROZEN, ["speed_base"], 0.25),
        ({"sense": "obs[6] = obs[6].clip(None, 0.4)"}, Fault.KIND_CLIPPED, ["speed_wrist"], 0.4),
        ({"sense": "obs[8] *= 1000"}, Fault.KIND_SCALE, ["volts"], 1000),
        ({"repeats": 2}, Fault.KIND_RATE, PARTS, 2),
    ],
)
def test_amounts_are_measured(options, kind, features, amount):
    (fault,) = check(deployed(**options), GOOD).findings
    assert (fault.kind, fault.features) == (kind, features)
    assert fault.amount == pytest.approx(amount, rel=0.05)
    assert len(fault.plots) == 2
    assert ("Every sensor is 2 steps late" in fault.alternatives) == ("act" in options)


def test_an_amount_that_the_physics_hardly_shows_is_given_as_a_range():
    (fault,) = check(deployed("obs[2] += 0.5"), GOOD).findings
    assert (fault.kind, fault.features) == (Fault.KIND_OFFSET, ["angle_wrist"])
    low, high = re.search(r"rough: any from (\S+) to (\S+)", fault.account).groups()
    assert float(low) < 0.55 < float(high)


def test_noise_is_found_beside_another_fault():
    rng = np.random.default_rng(0)

    def sense(values, earlier):
        return values * np.where(np.arange(9) == 0, -1, 1) + np.eye(9)[6] * rng.normal(
            0, 0.2, (15, 1)
        )

    found = {f.kind: f for f in check(record(15, 1, sense), GOOD).findings}
    assert {kind: fault.features for kind, fault in found.items()} == {
        Fault.KIND_SIGN: ["angle_base"],
        Fault.KIND_NOISE: ["speed_wrist"],
    }
    assert found[Fault.KIND_NOISE].amount == pytest.approx(0.2, rel=0.15)


@pytest.mark.parametrize(
    ("options", "outcome", "words"),
    [
        ({}, Check.OUTCOME_SOUND, "No fault found"),
        ({"start": 2.5}, Check.OUTCOME_OTHER_STATES, "other states, with new values of"),
        ({"mass": 1.5}, Check.OUTCOME_WORLD_DIFFERS, "The world differs: the dynamics of `speed_"),
    ],
)
def test_no_wire_is_blamed_for_the_world(options, outcome, words):
    result = check(deployed(**options), GOOD)
    assert (result.outcome, result.findings) == (outcome, []) and words in result.verdict


@pytest.mark.parametrize("name", ["cartpole", "drone"])
def test_more_weight_is_neither_every_sensor_scaled_nor_a_height_offset(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    import wiring_faults
    from check_worlds import worlds

    world = next(world for world in worlds(None) if world.name == name)
    good = wiring_faults.record(world, 8000, 0)
    result = check(wiring_faults.record(world, 2000, 1, heavier=1.4), good)
    assert not result.findings and result.outcome == Check.OUTCOME_WORLD_DIFFERS


def test_a_weak_action_is_not_blamed_on_all_that_it_moves():
    # Linear joints that start at rest move 0.3 times as far, which sensors could read too.
    def swing(seed, factor):
        rng = np.random.default_rng(seed)
        actions = rng.normal(size=GOOD.continuous_actions.shape)
        states = np.zeros((len(actions), 12))
        for row in np.flatnonzero(np.arange(len(actions)) % LENGTH):
            angles, speeds, _ = states[row - 1].reshape(3, 4)
            sent = factor * actions[row - 1]
            speeds = 0.8 * speeds - 0.3 * angles + sent + factor * rng.normal(0, 0.05, 4)
            states[row] = np.r_[angles + 0.1 * speeds, speeds, sent]
        features = tuple(map(Feature, [*NAMES[:8], *(f"last_{joint}" for joint in JOINTS)]))
        trace = replace(GOOD, features=features, states=states)
        return ranges.with_amounts(trace, trace.action_ranges, actions)

    log, good, _, _ = matched(swing(1, 0.3), swing(0, 1))
    judge = Judge(learn(good), log)
    for sensors, blamed in (range(12), range(12, 16)), (range(8), range(8)):
        trial = judge.trial(Repair(Fault.KIND_SCALE, tuple(sensors), 0.3))
        assert _at_its_source(judge, trial).repair.columns == tuple(blamed)


def test_a_fault_that_the_policy_ignores_ranks_last():
    first, last = check(deployed("obs[8] = 24; obs[0] *= -1"), GOOD, model).findings
    assert (first.features, last.features) == (["angle_base"], ["volts"])
    assert first.changed_share > 0.9 and last.changed_share == 0


def noisy(seen, rng=np.random.default_rng(0)):  # noqa: B008
    return steer(seen) + rng.normal(0, 0.1, (len(seen), 4))


@pytest.mark.parametrize(
    ("policy", "kind"),
    [
        (
            lambda seen: steer(seen + 0.4 * np.roll(seen * (np.arange(9) < 4), 1, 1)),
            Fault.KIND_CHECKPOINT,
        ),
        (
            lambda seen: steer((seen - GOOD.states.mean(0)) / GOOD.states.std(0)),
            Fault.KIND_NORMALISER,
        ),
        (noisy, Fault.KIND_SAMPLING),
        (lambda seen: steer(seen)[:, [1, 0, 2, 3]], Fault.KIND_SWAP),
        (lambda seen: steer(seen) / 2, Fault.KIND_SCALE),
    ],
)
def test_the_model_tells_what_became_of_the_policy(policy, kind):
    assert [fault.kind for fault in check(deployed(policy=policy), GOOD, model).findings] == [kind]


def test_traces_that_cannot_be_checked_are_refused():
    trace = deployed()
    shuffled = replace(trace, states=np.random.default_rng(0).permutation(trace.states))
    renamed = replace(
        trace, features=(*trace.features[:8], replace(trace.features[8], name="amps"))
    )
    for given, words in [
        (record(1, 1), "deployed trace has too few steps: a check needs 50, and it has 39"),
        (shuffled, "deployed trace's steps are not in order"),
        (replace(trace, endings=np.ones(len(trace.states), np.int8)), "only one step"),
        (renamed, f"lacks the good one's '{NAMES[8]}'"),
    ]:
        with pytest.raises(InvalidInputError, match=words):
            check(given, GOOD)
    with pytest.raises(InvalidInputError, match="does not give the good trace's actions"):
        check(trace, GOOD, lambda asked: model(replace(asked, states=-asked.states)))


def test_an_order_leaves_alone_the_columns_that_nothing_reads():
    cycle = reorder([0, 1, 2], [1, 2, 0])
    assert _evident(composed(cycle, swap(3, 4)), known={0}) == cycle


def test_two_swaps_make_a_cycle():
    # [a, b, c] becomes [b, a, c], and then [b, c, a].
    assert composed(swap(0, 1), swap(1, 2)).sources == (1, 2, 0)


def test_the_likelihood_of_noise_by_hand():
    # Two residuals e1 - e0 + n and e2 - e1 + n, with unit variances, have the covariance
    # [[3, -1], [-1, 3]]. Its determinant is 8, and (1, 2) has the squared length (3 + 4 + 12) / 8.
    found = _log_likelihood(
        np.array([[1.0, 2]]), np.arange(2), np.ones(1), -np.ones(1), np.ones(1), 1
    )
    assert found == pytest.approx(-(19 / 8 + np.log(8)) / 2 / 2)
