import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policylens_server.analysis.expressions import parse, quote
from policylens_server.errors import InvalidInputError
from policylens_server.traces.trace import Feature

FEATURES = (Feature("x"), Feature("obs[1]"), Feature("ball y"), Feature("suit", ("red", "`x`")))
STATES = np.array([[-2, 0, 1, 0], [0, 1, 2, 1], [3, 0, 3, -1]], float)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x < 0", "100"),
        ("-2 < x <= 3", "011"),
        ("abs(x) >= 2 and not x > 0", "100"),
        ("x == 0 or `ball y` == 3", "011"),
        ("obs[1]", "010"),
        ("X < 0 or Ball_Y == 2", "110"),
        ("SUIT == 'red'", "100"),
        ("obs[1] == true", "010"),
        ("x in [0, 3]", "011"),
        ("x not in (0,)", "101"),
        ("max(x, `ball y`, 2) ** 2 - 4 > 0", "001"),
        ("x / x == 1", "101"),
        ("x % 2 == 1", "001"),
        ("suit == 'red'", "100"),
        ("'`x`' != suit", "101"),
        ("suit in ['red', 'unseen']", "100"),
        ("9 ** 9 ** 9 ** 9 > x", "111"),
        ("x < 0\n or x > 0", "101"),
        ("True", "111"),
    ],
)
def test_evaluates_on_whole_columns(source, expected):
    assert "".join(str(int(b)) for b in parse(source, FEATURES)(STATES)) == expected


def test_a_name_that_fits_two_columns_must_be_exact():
    features, states = (Feature("Ball Y"), Feature("ball_y")), np.array([[0.0, 1.0]])
    assert parse("ball_y == 1 and `Ball Y` == 0", features)(states).all()
    with pytest.raises(InvalidInputError, match="no feature 'BALL_Y'"):
        parse("BALL_Y > 0", features)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x <", "does not parse"),
        ("", "does not parse"),
        ("x = 1", "write == to compare"),
        ("bal_y > 0", "did you mean 'ball y'"),
        ("speed > 0", "no feature 'speed'"),
        ("x + 1", "is a number"),
        ("suit > 0", "is a category"),
        ("suit == red", "quoted name"),
        ("x == 'red'", "not allowed"),
        ("x is None", "compare with"),
        ("x > 0 & x < 1", "not allowed"),
        ("__import__('os') > 0", "not allowed"),
        ("x.__class__ > 0", "no feature"),
        ("().a.b > 0", "backticks"),
        ("(lambda: 1)() > 0", "not allowed"),
        ("-" * 900 + "x > 0", "nested"),
        ("(" * 400 + "x" + ")" * 400, "does not parse"),
        ("x > " + "9" * 400, "not allowed"),
        ("x > 0" + " " * 1000, "longer"),
    ],
)
def test_refuses_with_the_cause(source, cause):
    with pytest.raises(InvalidInputError, match=cause):
        parse(source, FEATURES)


def test_a_bare_name_may_hold_letters_that_python_folds():
    assert parse("\u00b5 > 0", [Feature("\u00b5")])(STATES[:, :1]).tolist() == [0, 0, 1]


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(codec="utf-8"), min_size=1, max_size=12))
def test_any_name_can_be_quoted(name):
    assert parse(f"{quote(name)} > 0", [Feature(name)])(STATES[:, :1]).tolist() == [0, 0, 1]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from([*"x1<-*(),[]`'.", " not ", " in ", " and ", "suit", "==", "abs"])))
def test_any_text_is_refused_or_gives_a_truth_per_step(tokens):
    try:
        condition = parse("".join(tokens), FEATURES)
    except InvalidInputError:
        return
    assert condition(STATES).shape == (3,)
    assert condition(STATES).dtype == bool
