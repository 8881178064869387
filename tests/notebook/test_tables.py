"""A DataFrame, or a dictionary of arrays, goes wherever a trace or states do."""

import numpy as np
import pandas
import pytest
from harness import refused
from policies import linear, write_policy

import policylens

SIGNAL = pandas.DataFrame({"speed": np.arange(60) % 10, "action": np.arange(60) % 10 // 5})


def described(client, table):
    trace = client.upload_trace(table)
    return {feature.name: list(feature.categories) for feature in trace.features}, trace


def test_a_table_is_read_as_its_file_is(client, frame):
    expected = client.upload_trace(policylens.sample("lunarlander-ppo.csv"))
    arrays = {name: column.to_numpy() for name, column in frame.items()}
    for table in (frame, arrays, frame.set_index(["episode", "step"]), frame.convert_dtypes()):
        trace = client.upload_trace(table)
        assert (trace.features, trace.signals) == (expected.features, expected.signals)
        assert (trace.step_count, trace.episode_count) == (len(frame), frame.episode.nunique())


@pytest.mark.parametrize(
    ("columns", "features"),
    [
        ({"größe (m/s)": SIGNAL.speed}, {"größe (m/s)": []}),
        ({"light": pandas.Categorical(["red", "green"] * 30)}, {"light": ["green", "red"]}),
        ({"wet": [True, False, None] * 20, "obs.x": SIGNAL.speed}, {"x": []}),
        ({"obs": [np.array([n % 3, n % 7]) for n in range(60)]}, {"obs_0": [], "obs_1": []}),
        ({"obs": [{"x": n % 3, "y": n % 7} for n in range(60)]}, {"x": [], "y": []}),
        (
            {"at": pandas.date_range("2020", periods=60, tz="UTC"), "x": SIGNAL.speed},
            {"x": []},
        ),
    ],
)
def test_each_kind_of_column(client, columns, features):
    assert described(client, pandas.DataFrame(columns | {"action": SIGNAL.action}))[0] == features


def test_nested_arrays_and_names(client):
    nested = {"obs": {"x": SIGNAL.speed, "y": [[1, 2], [3, 5]] * 30}, "actions": SIGNAL.action}
    assert list(described(client, nested)[0]) == ["x", "y_0", "y_1"]
    named = {"obs": nested["obs"]["y"], "actions": SIGNAL.action, "feature_names": ["a", "b"]}
    assert list(described(client, named)[0]) == ["a", "b"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (SIGNAL.assign(speed=[1.0] * 7 + [None] * 53), "index 7, column 'speed'.*empty"),
        (pandas.concat([SIGNAL, SIGNAL.speed], axis=1), "2 columns named 'speed'"),
        ({"obs": [[1], [2, 3]], "action": [0, 1]}, "'obs' must hold numbers of one shape"),
        ({}, "no columns"),
        ([1, 2], "not a list"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(client, table, cause):
    with refused("INVALID_ARGUMENT", cause):
        client.summarize(table)


def test_every_call_takes_one(client, frame, lander):
    summary = client.summarize(SIGNAL, holdout=SIGNAL)
    assert client.locate(summary, SIGNAL[["speed"]]).actions == SIGNAL.action.tolist()
    assert client.compare(SIGNAL, SIGNAL.assign(action=1 - SIGNAL.action)).difference > 0.9
    assert client.compare(lander, lander, states=frame.iloc[:200]).difference == 0
    assert client.reliance(lander, frame.iloc[:, 2:10], decisions=20).decisions == 20
    expected = client.explain(lander, frame.iloc[40]).logits
    np.testing.assert_allclose(client.explain_row(lander, frame, 40).logits, expected)
    arrays = {name: column[38:41] for name, column in frame.items()}
    np.testing.assert_allclose(client.explain_episode(lander, arrays)[2].logits, expected)


def test_many_rows_are_each_rows_own_explanation(client, frame, lander):
    rows, done = frame.iloc[100:170, ::-1], []
    many = client.explain_rows(lander, rows, on_progress=lambda now: done.append(now.done))
    assert done == [32, 64, 70]
    for place in (0, 33, 69):
        one = client.explain(lander, rows.iloc[place])
        assert many[place].action_name == one.action_name
        np.testing.assert_allclose(many.concept_votes[place], one.concept_votes, atol=1e-5)
    votes = many.to_frame()
    assert votes.index.equals(rows.index)
    np.testing.assert_allclose(
        votes[many.action_names[2]].sum(axis=1), many.logits[:, 2], atol=1e-4
    )
    with refused("INVALID_ARGUMENT", "row 150: .*angle"):
        client.explain_rows(lander, rows.assign(angle=rows.angle.mask(rows.index == 150)))


def test_votes_of_arrays_by_hand(client, tmp_path):
    arrays = {"observations": np.array([[0.0, 0], [2, 4]] * 16)}
    policy = linear(tmp_path / "p.onnx", [[1, 0], [0, 3]])
    client.import_policy(policy, "plain", states=arrays, outputs="logits")
    for rows in (arrays, arrays["observations"]):
        votes = client.explain_rows("plain", rows).to_frame()
        # By action: each feature's weight times its distance from its mean, and then the bias.
        np.testing.assert_allclose(votes.iloc[1], [1, 0, 1, 0, 6, 6], atol=1e-5)


def test_a_memory_starts_afresh_in_each_episode(client, tmp_path):
    text = """(float[n,1] x, float[n,1] h) => (float[n,1] y, float[n,1] next_h) {
        next_h = Add(h, x) y = Identity(next_h)}"""
    table = pandas.DataFrame({"episode": [0, 1, 0, 1, 0], "x": [1.0, 10, 2, 20, 3]})
    policy = write_policy(tmp_path / "adder.onnx", text)
    client.import_policy(policy, "adder", states=table, outputs="amounts")
    assert client.explain_rows("adder", table).actions[:, 0].tolist() == [1, 10, 3, 30, 6]
    assert client.explain_rows("adder", table[["x"]], episodes=0).actions[-1] == 36
    with refused("INVALID_ARGUMENT", "no column `episode`"):
        client.explain_rows("adder", table[["x"]])


@pytest.mark.ci
def test_shap_plots_the_votes(client, frame, lander):
    import shap

    many = client.explain_rows(lander, frame.iloc[:50])
    assert many.to_shap().shape == (50, 8, 4)
    one = many.to_shap(many.action_names[2])
    np.testing.assert_allclose(one.values.sum(1) + one.base_values, many.logits[:, 2], atol=1e-4)
    np.testing.assert_allclose(one[:, "angle"].data, frame.angle[:50])
    assert "angle" in str(shap.plots.beeswarm(one, show=False).get_yticklabels())
    shap.plots.waterfall(many.to_shap()[0, :, 2], show=False)
