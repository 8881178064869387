"""Columns that would explain an action by itself, or by the time: none of them is a feature."""

import numpy as np
import pandas as pd
import pytest

STEPS = 300
RANDOM = np.random.default_rng(0)
ACTION = RANDOM.integers(0, 3, STEPS)
WALK = np.append(0, (ACTION - 1 + RANDOM.normal(0, 0.1, STEPS)).cumsum())
X, LATER, SPEED = WALK[:-1], WALK[1:], RANDOM.normal(size=STEPS)
CELL = RANDOM.integers(0, 9, STEPS)
ROWS = np.arange(STEPS)


def frame(**columns):
    return pd.DataFrame(columns)


@pytest.fixture
def features(read):
    def features(table, **mapping):
        return [feature.name for feature in read(table.to_csv(index=False), **mapping).features]

    return features


def shuffled(table, share=1.0):
    return table.sample(frac=share, random_state=0)


@pytest.mark.parametrize("name", ["new_x", "x_new", "x'", "x_prime", "x_after", "x(t+1)", "NewX"])
def test_a_next_state_in_shuffled_rows_is_told_by_its_name(features, name):
    assert features(frame(x=CELL, action=ACTION, **{name: CELL + ACTION})) == ["x"]
    assert features(frame(**{name: CELL + ACTION}, action=ACTION, x=CELL)) == ["x"]
    assert features(frame(x=CELL, **{name: CELL + ACTION}, action=ACTION)) == ["x"]


@pytest.mark.parametrize("share", [1, 0.6])
def test_or_by_its_values(features, share):
    assert features(shuffled(frame(x=X, action=ACTION, to=LATER), share)) == ["x"]
    assert features(shuffled(frame(x=X, to=LATER, action=ACTION), share)) == ["x"]


@pytest.mark.parametrize(
    "state",
    [
        shuffled(frame(prev_x=X, x=LATER)),
        shuffled(frame(old_price=X, new_price=LATER)),
        frame(price=X, new_price=X + SPEED),  # in order, so it is seen not to be the next price
        frame(orders=CELL, new_orders=CELL[::-1]),
        shuffled(frame(own=np.append(X, X + SPEED), other=np.append(X + SPEED, X))),
        frame(u=SPEED.round(1), w=(SPEED + X / 20).round(1)),
    ],
)
def test_features_that_only_look_like_one_stay(features, state):
    assert features(state.assign(action=0)) == list(state)


JITTER = RANDOM.uniform(-1, 1, STEPS)
MOMENTS = pd.date_range("2024-05-01", periods=STEPS, freq="20ms")


@pytest.mark.parametrize("name", ["when", "t"])
@pytest.mark.parametrize(
    "clock",
    [
        ROWS * 0.005,
        ROWS * 0.02 + JITTER / 1000 + 60 * (ROWS > 100),
        (ROWS * 20 + JITTER * 2).round(),
        1_700_000_000 + ROWS * 0.1,
    ],
)
def test_a_clock_is_told_by_its_values(read, name, clock):
    trace = read(frame(**{name: clock}, speed=SPEED, action=ACTION).to_csv(index=False))
    assert [feature.name for feature in trace.features] == ["speed"]
    assert f"Taken as a clock, and not used unless named in `features`: '{name}'." in trace.notes
    assert np.count_nonzero(trace.endings) == 1


def test_other_clocks(features, read, tmp_path):
    table, uneven = frame(speed=SPEED, action=ACTION), RANDOM.exponential(1, STEPS).cumsum()
    for clock in (ROWS, ROWS // 5, MOMENTS, MOMENTS.strftime("%H:%M:%S.%f"), 1.7e9 + uneven):
        assert features(table.assign(when=clock)) == ["speed"]
    assert features(table.assign(when=uneven, done=ROWS % 50 == 49)) == ["speed"]
    assert features(shuffled(table.assign(when=ROWS / 50, step=ROWS))) == ["speed"]
    table.assign(when=MOMENTS).to_parquet(path := tmp_path / "trace.parquet")
    assert len(read(path).features) == 1
    quoted = table.assign(when=(ROWS / 50).astype(str)).to_json(orient="records")
    assert len(read(quoted, "trace.json").features) == 1


def test_a_feature_that_rises_is_no_clock(features):
    table = frame(speed=SPEED, action=ACTION)
    for rising in (np.sort(X), ROWS**2 / 100, ROWS // 100, ROWS % 24):
        assert features(table.assign(x=rising)) == ["speed", "x"]
    assert features(table.assign(x=np.sort(X), done=1)) == ["speed", "x"]


SCORES = np.exp(np.column_stack([2 * SPEED, JITTER, -2 * SPEED]))
CHANCES = SCORES / SCORES.sum(axis=1, keepdims=True)
DRAWN = (RANDOM.random((STEPS, 1)) > CHANCES.cumsum(axis=1)).sum(axis=1)


def with_chances(action, chances=CHANCES):
    columns = dict(zip("abc", chances.T, strict=True))
    return frame(speed=SPEED, tiny=abs(JITTER) / 100, **columns, off=0, action=action)


@pytest.mark.parametrize("action", [DRAWN, DRAWN + 1, CHANCES.argmax(axis=1)])
@pytest.mark.parametrize("written", [CHANCES, 100 * CHANCES, np.log(CHANCES)])
def test_probabilities_are_told_by_their_values(read, action, written):
    trace = read(with_chances(action, written).to_csv(index=False))
    assert [feature.name for feature in trace.features] == ["speed", "tiny", "off"]
    assert "the action's probabilities" in trace.notes[0] and "'a', 'b', 'c'." in trace.notes[0]
    np.testing.assert_allclose(trace.probabilities, CHANCES)


def test_probabilities_of_names_of_parts_and_in_two_decimals(features):
    for table in (
        with_chances(np.array(["up", "stay", "down"])[DRAWN]),
        with_chances(2 - DRAWN),
        with_chances(DRAWN).rename(columns={"action": "action_1"}).assign(action_0=ACTION),
        with_chances(DRAWN, CHANCES.round(2)).drop(columns="tiny"),
    ):
        assert not set(features(table)) & set("abc")


def test_shares_and_one_hots_are_no_probabilities(features):
    assert set(features(with_chances(ACTION))) >= set("abc")
    assert set(features(with_chances(ACTION, np.eye(3)[ACTION]))) >= set("abc")


def test_what_is_declared_as_the_observation_stays(features):
    state = frame(hour=ROWS, a=CHANCES[:, 0], b=CHANCES[:, 1], c=CHANCES[:, 2], x=X)
    declared = state.add_prefix("obs.").assign(action=DRAWN, **{"obs.new_x": LATER})
    assert features(declared) == [*state, "new_x"]
    numbered = state.set_axis([f"obs_{i}" for i in range(5)], axis=1)
    assert features(numbered.assign(action=DRAWN)) == list(numbered)
    assert features(state.assign(action=DRAWN), features=tuple(state)) == list(state)
    assert features(state.assign(action=DRAWN)) == ["x"]
