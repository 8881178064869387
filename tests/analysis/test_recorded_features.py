"""Predicates on what a Recorder marks, on accents, and criticality under an action mask."""

import numpy as np
import pytest

from policylens_server.analysis.expressions import parse
from policylens_server.traces.trace import Feature

FEATURES = (
    Feature("obs_0", ("-1", "7", "25"), label="state"),
    Feature("image_78", label="image[3,5,0]"),
    Feature("caf\u00e9", ("th\u00e9", "eau")),
)
STATES = np.array([[0, 1, 0], [1, 0, 1], [2, 0, 1], [-1, 1, 0]], float)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("obs_0 // 12 == 2", "0010"),
        ("obs_0 < 10", "1100"),
        ("obs_0 in [-1, 7.0]", "1100"),
        ("state == 7 or state == '25'", "0110"),
        ("image_78 == 1", "1001"),
        ("image[3, 5, 0] == 1", "1001"),
        ("`cafe\u0301` == 'the\u0301'", "1001"),
        ("cafe\u0301 != 'th\u00e9'", "0110"),
    ],
)
def test_a_feature_answers_to_each_of_its_spellings(source, expected):
    assert "".join(str(int(holds)) for holds in parse(source, FEATURES)(STATES)) == expected


@pytest.mark.parametrize("mask", ["-1e8", "-inf"])
def test_a_masked_action_makes_no_state_critical(client, tmp_path, mask):
    rows = f"0,0,1.1,1,1,{mask}\n1,1,1,11,1,1\n2,2,1,1,1.1,1\n3,3,1,1,1,1.1\n"
    (path := tmp_path / "masked.csv").write_text("x,action,q_0,q_1,q_2,q_3\n" + rows * 50)
    nodes = client.summarize(path).message.nodes
    assert [node.action for node in nodes if node.critical] == [1]
    assert sorted(node.criticality for node in nodes) == pytest.approx([0.1, 0.1, 0.1, 10])
