"""`diagnose` must rank a planted flaw first, and find nothing in failures that are chance."""

import importlib.util
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import policylens
from policylens import Diagnosis
from policylens.replay import replay
from policylens_server.analysis.diagnosis.diagnose import diagnose
from policylens_server.analysis.diagnosis.expected_returns import from_world
from policylens_server.analysis.episodes import Episodes
from policylens_server.render.diagnosis_report import diagnosis_page

SOURCE = Path(__file__).parents[3] / "benchmarks" / "planted_flaws.py"
worlds = importlib.util.module_from_spec(importlib.util.spec_from_file_location("worlds", SOURCE))
worlds.__loader__.exec_module(worlds)
WORLDS = worlds.WORLDS


@pytest.mark.parametrize(
    ("name", "episodes", "box", "action"),
    [
        ("Delivery, a late effect", 50, {0: (10, 10), 1: (0.6, 0.8)}, 0),
        ("CliffWalking", 200, {0: (1, 1), 1: (7, 7)}, 3),  # stuck, beside two features of noise
        ("Vault, a forgotten key", 100, {0: (3, 3), 3: (1, 1), 4: (0, 0)}, 3),  # stuck, far later
    ],
)
def test_a_planted_flaw_ranks_first(name, episodes, box, action):
    world = WORLDS[name]
    case = worlds.record(world, world.agent(), worlds.Flaw(box, action), 0, episodes)
    assert 4 <= case.failed.sum() <= 0.4 * episodes
    first = diagnose(case.trace).findings[0]
    assert first.role == first.ROLE_LIKELY_CAUSE
    assert case.flawed[first.first_rows].mean() >= 0.9
    assert np.sum(case.flawed[first.first_rows]) >= 0.9 * case.failed.sum()


def test_failures_by_chance_have_no_finding():
    case = next(worlds.by_chance(replace(WORLDS["Vault, a forgotten key"], episodes=150), 0))
    diagnosis = diagnose(case.trace)
    assert diagnosis.failed_count >= 10 and not diagnosis.findings


def test_a_costly_amount_is_found_beside_dear_days_and_priced():
    world = replace(WORLDS["Cold store, costs"], episodes=80, noise=0)
    flaw = worlds.Flaw({0: (12, 13), 5: (85, 100)}, (0, 0.0))
    case, sound = (worlds.record(world, world.agent(), each, 0) for each in (flaw, None))
    diagnosis = diagnose(case.trace)
    first = diagnosis.findings[0]
    assert first.role == first.ROLE_LIKELY_CAUSE and case.flawed[first.first_rows].mean() > 0.8
    assert first.label.endswith("→ action_0 about 0.0") and first.good_amounts[0] > 4
    lost = (sound.trace.rewards - case.trace.rewards).sum() / case.failed.sum()
    assert first.cost == pytest.approx(lost, rel=0.2)
    assert first.cost_account in diagnosis_page(diagnosis, {})

    def flawed(state):
        return [0.0] if flaw.holds(state) else world.agent()(state)

    store = TimeLimit(world.make(), world.limit)
    found = replay(Diagnosis(diagnosis, policylens.Client()), store, flawed, episodes=3)
    assert sum(found.changed_returns) > sum(found.returns)


def test_what_the_agent_drives_is_not_the_worlds():
    world = replace(WORLDS["Pendulum"], episodes=40, limit=50)
    expected = from_world(Episodes(worlds.record(world, world.agent(), None, 0).trace))
    assert "influence (how the episode starts)" in expected.note


def test_a_shove_is_the_first_sign_and_no_choice_is_blamed():
    world = replace(worlds.SHOVED, episodes=60, noise=2)
    diagnosis = diagnose(worlds.record(world, world.agent(), None, 0).trace)
    first = diagnosis.findings[0]
    assert first.role == first.ROLE_EARLY_SIGN and first.label in diagnosis.verdict
    assert first.bounds[0].changed_features == ["angular_velocity"]
    assert all(finding.role != first.ROLE_LIKELY_CAUSE for finding in diagnosis.findings)
