"""A state with names is read by them, and an environment in its spaces' own order and numbers."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from harness import refused
from policies import linear
from pytest import approx

import policylens

WEIGHTS = np.array([[1.0, -1], [0, 0], [0, 0]])  # the first action if `value` is above 0


class Signal(gymnasium.Env):
    """Pays 1 for action 5 if `value` is positive, and for 6 if not. Its keys are not sorted."""

    action_space = spaces.Discrete(2, start=5)

    def __init__(self, keys=("value", "ball")):
        parts = {"value": spaces.Box(-1, 1, (1,)), "ball": spaces.Box(-1, 1, (2,))}
        self.observation_space = spaces.Dict([(key, parts[key]) for key in keys])

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.step(None)[0], {}

    def step(self, action):
        reward = action is not None and action == self.best
        state = dict(sorted(self.observation_space.sample().items()))
        self.best = 5 if state["value"][0] > 0 else 6
        return state, float(reward), False, False, {}


@pytest.fixture(scope="module")
def table(client, tmp_path_factory):
    """The trace of the model `signal`, as pandas reads it. It has text, and a critic's `value`."""
    folder = tmp_path_factory.mktemp("signal")
    with policylens.Recorder(Signal(), folder / "trace.csv", action_names=["go", "stop"]) as env:
        env.reset(seed=0)
        for _ in range(40):
            env.step(env.unwrapped.best, value=9)
    policy = linear(folder / "signal.onnx", WEIGHTS)
    client.import_policy(policy, "signal", states=folder / "trace.csv", outputs="logits")
    return pd.read_csv(folder / "trace.csv")


def test_a_row_of_a_table_is_read_by_name_in_any_order(client, table):
    expected = table[["obs.value", "obs.ball_0", "obs.ball_1"]].to_numpy() @ WEIGHTS
    row, backwards = table.iloc[7], table[table.columns[::-1]]
    ball, value = [row["obs.ball_0"], row["obs.ball_1"]], row["obs.value"]
    for state in (
        row,
        row[::-1],
        row.to_dict(),
        backwards[:8],
        pd.Series({"Ball 1": ball[1], "Ball 0": ball[0], "Value": value}),
        {"ball": ball, "value": value},
        {"ball": {"1": ball[1], "0": ball[0]}, "value": value},
        pd.Series([value, *ball]),  # which has no names
    ):
        assert client.explain("signal", state).logits == approx(expected[7])
    episode = client.explain_episode("signal", backwards)
    assert np.array([e.logits for e in episode]) == approx(expected)
    with client.stream("signal") as stream, client.stream_many("signal", 2) as games:
        assert stream.explain(row[::-1]).logits == approx(expected[7])
        for states in (backwards[:2], [backwards.iloc[0], table.iloc[1]]):
            assert games.explain(states).logits == approx(expected[:2])


def test_a_missing_name_or_number_is_refused(client, table):
    with refused("INVALID_ARGUMENT", "the state has no 'value'; it has a, b, c"):
        client.explain("signal", pd.Series({"a": 1, "b": 2, "c": 3}))
    with refused("INVALID_ARGUMENT", "'value' is not a number"):
        client.explain("signal", {"ball": [0, 0], "value": "high"})


@pytest.mark.parametrize("keys", [("value", "ball"), ("ball", "value")])
def test_reliance_plays_in_the_spaces_own_terms(client, table, keys):
    report = client.reliance("signal", env=Signal(keys), episodes=1, max_steps=20)
    hidden = {one.concept: one.hidden_score for one in report.concepts}
    assert report.score == hidden["ball_0"] == 20 > hidden["value"]
