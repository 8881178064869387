"""`diagnose` must rank a planted flaw first, and find nothing in failures that are chance."""

import importlib.util
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from policylens_server.analysis.diagnosis.diagnose import diagnose

SOURCE = Path(__file__).parents[3] / "benchmarks" / "planted_flaws.py"
worlds = importlib.util.module_from_spec(importlib.util.spec_from_file_location("worlds", SOURCE))
worlds.__loader__.exec_module(worlds)
WORLDS = worlds.TUNED | worlds.UNSEEN


@pytest.mark.parametrize(
    ("name", "episodes", "box", "action"),
    [
        ("Delivery, a late effect", 50, {0: (10, 10), 1: (0.6, 0.8)}, 0),
        ("CliffWalking", 200, {0: (1, 1), 1: (7, 7)}, 3),  # stuck, beside two features of noise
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
