"""Predicates on what a Recorder marks, on accents, and criticality under an action mask."""

import numpy as np
import pytest

from policylens_server.caps.expressions import parse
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
