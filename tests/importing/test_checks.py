"""What an import refuses, and how it runs odd but ordinary files. The trial runs in process."""

import pkgutil

import numpy as np
import pytest
from footage import BUNDLE
from harness import refused
from policies import linear, write_policy, write_trace
from pytest import approx

from policylens.v1.models_pb2 import ImportSettings
from policylens_server.errors import InvalidInputError
from policylens_server.policies.games import Games
from policylens_server.policies.importing import describe
from policylens_server.policies.kinds import open_policy
from policylens_server.policies.sessions import Runtime
from policylens_server.traces.read import read_trace

STATES = [[0.5, 1], [1.5, 3], [2.5, 8]]


@pytest.fixture
def imported(tmp_path, monkeypatch):
    monkeypatch.setattr(describe, "run_trial", lambda name, data: pkgutil.resolve_name(name)(data))

    def describe_text(text, on_frames=False, settings=(), **weights):
        graph = write_policy(tmp_path / "policy.onnx", text, **weights).read_bytes()
        settings = ImportSettings(**{"outputs": "logits"} | dict(settings))
        if on_frames:
            return describe.describe_frame_policy(graph, settings, BUNDLE.get("pong@2"))
        trace = read_trace(write_trace(tmp_path / "t.csv", STATES), "t.csv")
        return describe.describe_feature_policy(graph, settings, trace)

    return describe_text


SAME = "(float[n,2] x) => (float[n,2] y) {y = Identity(x)}"


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        (
            SAME.replace("2", "3"),
            {},
            r"\[n, 2\], since the trace has 2 features \(f0, f1\); found 'x', float32 \[n, 3\]",
        ),
        ("(float[n,2] x) => (int64[n,2] y) {y = Cast<to=7>(x)}", {}, "not the chosen action"),
        ("(float[n,2] x) => (float[n,2] y) {y = RandomNormalLike(x)}", {}, "depends on its input"),
        (
            "(float[n,2] x, float[n,2] h) => (float[n,2] y) {y = Add(x, h)}",
            {},
            "and 'h', .* name its output `next_h`",
        ),
        (
            "(float[n,2] x) => (float[n,2] y) {y = Dropout(x, half, yes)}",
            {},
            "without sampling or dropout",
        ),
        ("(float[n,2] x) => (float[n,2] y) {a = Neg(x) y = Sqrt(a)}", {}, "found NaN"),
        ("(float[n,2] x) => (float[n,2] y) {y = NoSuchOperator(x)}", {}, "does not load"),
        ("(float[n,2] x) => (float[n,1] y) {y, i = TopK(x, one)}", {}, "outputs `amounts`"),
        (SAME, {"outputs": "probabilities"}, "which add up to 1; found"),
        (SAME, {"outputs": "odds"}, "must be one of logits"),
        (SAME, {"action_names": ["a"]}, "1 action names, but 2 outputs"),
        (SAME, {"action_parts": [2, 2]}, r"2 in all; found \[2, 2\]"),
        (SAME, {"groups": [{"name": "g", "features": ["z*"]}]}, "no feature matches 'z\\*'"),
        (
            SAME,
            {"predicates": b"groups: [{predicates: [{text: a, when: f9 > 0}]}]"},
            "no feature 'f9'",
        ),
        (SAME, {"frame_skip": 3}, "for a policy on frames"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_what_was_expected(
    imported, text, settings, cause
):
    with pytest.raises(InvalidInputError, match=cause):
        imported(text, settings=settings, one=[1], half=0.5, yes=True)


@pytest.mark.parametrize(
    ("shape", "count", "cause"),
    [
        (
            "n,3,210,160",
            6,
            r"\[n, 210, 160, 3\], .* or \[n, 4, 84, 84\]; found 'x', uint8 \[n, 3, 210",
        ),
        (
            "n,4,84,84",
            18,
            r"expected 6 scores, for the actions of ALE/Pong-v5 .*; found a choice among 18",
        ),
    ],
)
def test_a_policy_on_other_frames_or_actions_is_refused(imported, shape, count, cause):
    text = f"""(uint8[{shape}] x) => (float[n,{count}] y) {{
        a = Cast<to=1>(x) b = Flatten(a) y = Slice(b, start, end, axis)}}"""
    with pytest.raises(InvalidInputError, match=cause):
        imported(text, on_frames=True, start=[0], end=[count], axis=[1])


@pytest.mark.parametrize(
    ("batch", "body", "batch_size"),
    [
        (1, "y = Identity(x)", 0),
        (1, "y = Reshape(x, flat)", 0),  # the batch size is in the weights
        (1, "a = Reshape(x, bare) y = Unsqueeze(a, zero)", 0),
        ("n", "a = ReduceMax(x, zero) y = Max(x, a)", 1),  # it runs on many rows, but mixes them
        (3, "y = Add(x, three)", 3),
    ],
)
def test_a_fixed_or_leaky_batch_still_gives_the_right_votes(imported, batch, body, batch_size):
    text = f"(float[{batch},2] x) => (float[{batch},2] y) {{{body}}}"
    model, files = imported(text, flat=[1, -1], bare=[2], zero=[0], three=np.zeros((3, 2)))
    assert model.imported.batch_size == batch_size
    assert bool(model.imported.notes) == bool(batch_size)
    games = Games(open_policy(model, files.get, Runtime()))
    decision = games.show(np.array([[2.0, 5]])).step().decision()
    assert decision.concept_votes == approx(np.diag([2.0, 5] - decision.bias))


def test_refusals_reach_the_caller_and_leave_nothing(client, tmp_path):
    trace, policy = write_trace(tmp_path / "t.csv", STATES), linear(tmp_path / "p.onnx", np.eye(3))
    with refused("INVALID_ARGUMENT", "the trace has 2 features"):
        client.import_policy(policy, "odd", states=trace)
    with refused("INVALID_ARGUMENT", "is a pickle"):
        client.import_policy(tmp_path / "ppo.zip", "odd", states=trace)
    with refused("NOT_FOUND", "odd"):
        client.get_model("odd")
