"""Imported policies on feature vectors, through gRPC."""

import asyncio
import io
import json
import threading
from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest
from harness import refused
from PIL import Image
from policies import linear, network, write_policy, write_trace
from pytest import approx

import policylens
from policylens.kserve import open_inference_pb2 as kserve
from policylens.kserve.open_inference_pb2_grpc import GRPCInferenceServiceStub
from policylens.moments import views_of_states
from policylens_server.inference import batcher
from policylens_server.policies import network as network_module
from policylens_server.policies.network import Network
from policylens_server.rpc import trace_input

# Means of 0, 10, 0.5 and 2. With 32 states, all of them stand in for a hidden feature.
STATES = [
    [x, y, z, w] for x in (-1.5, 1.5) for y in (8.5, 11.5) for z in (0, 1) for w in (0.5, 3.5)
] * 2
NAMES = ["angle", "height", "leg", "clock"]
WEIGHTS = [[2, -2, 0], [0, 0, 0.1], [0, 1, 0], [0, 0, 0]]
SPEC = b"""
actions: [LEFT, RIGHT, WAIT]
groups:
  - predicates:
      - {text: tilting left, when: angle > 0.2}
      - {text: low and tilting right, when: angle < 0 and height < 9}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("policies")


@pytest.fixture(scope="module")
def trace(folder):
    return write_trace(
        folder / "trace.csv", STATES, NAMES, np.argmax(STATES @ np.array(WEIGHTS), 1), 8
    )


@pytest.fixture(scope="module")
def lander(client, folder, trace):
    policy = linear(folder / "lander.onnx", WEIGHTS)
    return client.import_policy(policy, "lander", states=trace, predicates=SPEC)


def run(path, **inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)


def test_a_linear_policys_votes_are_its_weights_times_the_distance_from_the_mean(client, lander):
    e = client.explain("lander", np.array([1.0, 12, 1, 3]), reasons=True)
    assert e.concepts == tuple(NAMES) and e.action_names == ("LEFT", "RIGHT", "WAIT")
    assert e.concept_votes == approx(np.array([[2, -2, 0], [0, 0, 0.2], [0, 0.5, 0], [0, 0, 0]]))
    assert e.bias == approx([0, 0.5, 1]) and e.logits == approx([2, -1, 1.2])
    assert e.sentence == "LEFT rather than WAIT, mostly because it is tilting left (angle 1)"
    assert (e.action, e.warnings, lander.imported.notes) == (0, [], [])
    assert np.isnan(e.value) and lander.imported.exact and not e.standard_errors.any()


@pytest.mark.parametrize(
    ("state", "sentence"),
    [
        # The predicate that holds also speaks of the height, so it is not the angle's reason.
        ([-2, 8.5, 0, 1], "RIGHT rather than WAIT, mostly because angle is low (-2)"),
        ([0, 10, 0, 1], "WAIT rather than LEFT, mostly by default: it prefers that on average"),
        ([-0.1, 10, 1, 1], "RIGHT rather than WAIT, mostly because leg is 1"),
        ([0.1, 14, 0, 1], "WAIT rather than LEFT, mostly by default: it prefers that on average"),
    ],
)
def test_sentences(client, lander, state, sentence):
    assert client.explain("lander", state, reasons=True).sentence == sentence


def test_every_way_to_call_gives_the_same(client, address, lander):
    states = np.array(STATES[:5])
    expected = [client.explain("lander", state).message for state in states]
    as_text = lambda explanations: [str(e.message) for e in explanations]  # noqa: E731 (NaN != NaN)
    with client.stream("lander") as stream:
        assert as_text(map(stream.explain, states)) == list(map(str, expected))
    assert as_text(client.explain_episode("lander", states)) == list(map(str, expected))
    by_name = client.explain("lander", dict(zip(NAMES[::-1], states[0, ::-1], strict=True)))
    assert as_text([by_name, client.explain("lander", states[::-1])]) == [str(expected[0])] * 2

    async def together():
        async with policylens.AsyncClient(address) as many:
            return await asyncio.gather(*(many.explain("lander", state) for state in states))

    assert as_text(asyncio.run(together())) == list(map(str, expected))
    request = kserve.ModelInferRequest(model_name="lander")
    request.inputs.add(name="states", datatype="FP32", shape=[5, 4])
    request.outputs.add(name="concept_votes")
    request.raw_input_contents.append(states.astype("<f4").tobytes())
    (raw,) = GRPCInferenceServiceStub(client.channel).ModelInfer(request).raw_output_contents
    assert np.frombuffer(raw, "<f4") == approx(np.ravel([e.concept_votes for e in expected]))


def test_a_what_if_sets_a_feature_and_the_smallest_change_really_flips(client, lander):
    state = [1.0, 12, 1, 3]
    actual, imagined = client.what_if("lander", state, set={"Angle": -1}, hide=["height"])
    assert (actual.action, imagined.logits.tolist()) == (0, approx([-2, 3, 1]))
    change = client.explain("lander", state, smallest_change=True).smallest_change
    # WAIT has 1.2, which LEFT's 2 × angle falls below at 0.6.
    assert (change.feature, change.action, change.new_value) == ("angle", 2, approx(0.6, abs=0.002))
    assert client.what_if("lander", state, set={"angle": change.new_value})[1].action == 2


def test_a_hidden_feature_is_hidden_as_it_is_for_votes(client, folder, trace):
    # The size of the angle is 1.5 in every state of the trace, but 0 at its mean.
    text = "(float[n,4] x) => (float[n,3] y) {size = Abs(x) y = MatMul(size, w)}"
    client.import_policy(
        write_policy(folder / "abs.onnx", text, w=np.eye(4, 3)),
        "abs",
        states=trace,
        other_agent=True,
    )
    actual, imagined = client.what_if("abs", [4.0, 10, 1, 2], hide=["angle"], reasons=True)
    assert imagined.logits == approx([1.5, 10, 1]) == actual.logits - actual.concept_votes[0]
    assert imagined.bias == approx(actual.bias) and not imagined.concept_votes[0].any()
    quick = client.what_if("abs", [4.0, 10, 1, 2], hide=["angle"], fields=["logits"])[1]
    assert quick.logits == approx(imagined.logits)


def test_an_action_alone_costs_one_row_for_each_game(client, lander, monkeypatch):
    rows, run_rows = [], Network.run
    monkeypatch.setattr(Network, "run", lambda *a: rows.append(len(a[1])) or run_rows(*a))
    with client.stream_many("lander", 32, fields=["action"]) as games:
        actions = games.explain(np.array(STATES)).actions
    assert rows == [32] and (actions == np.argmax(STATES @ np.array(WEIGHTS), 1)).all()


def test_a_mask_limits_the_action_and_its_foil_but_not_the_outputs(client, lander):
    e = client.explain("lander", [1.0, 12, 1, 3], action_mask=[0, 1, 1], reasons=True)
    assert (e.action, e.reasons.foil, e.logits.tolist()) == (2, 1, approx([2, -1, 1.2]))
    assert e.probabilities == approx([0, 1 / (1 + np.exp(2.2)), 1 / (1 + np.exp(-2.2))])
    with client.stream("lander", sample=True, seed=0) as stream:
        assert {stream.explain(STATES[0], [1, 0, 1]).action for _ in range(60)} <= {0, 2}


@pytest.mark.parametrize(
    ("state", "options", "cause"),
    [
        ([1.0, 2], {}, "has 2 values, but the model takes 4: angle, height"),
        ([1, np.nan, 0, 0], {}, "height is nan"),
        ({"angle": 1}, {}, "has no 'height'"),
        (np.zeros((210, 160, 3), np.uint8), {}, "takes a vector of 4 features, not a frame"),
        (STATES[0], {"action_mask": [0, 0, 0]}, "allows no action"),
        (STATES[0], {"overlay": True}, "no frame to overlay"),
    ],
)
def test_a_bad_state_is_refused(client, lander, state, options, cause):
    with refused("INVALID_ARGUMENT", cause):
        client.explain("lander", state, **options)


def test_a_state_far_from_the_trace_warns(client, lander):
    (warning,) = client.explain("lander", [0, 900, 0, 1]).warnings
    assert warning.startswith("height is 900, but was 8.5 to 11.5")


def test_reliance_finds_the_ignored_feature_and_scores_each_in_an_environment(client, lander):
    class Balance:
        """Pays for LEFT when the angle is above 0, and for RIGHT when it is below."""

        def reset(self, seed):
            self.states = iter(np.array(STATES, float))
            self.state = next(self.states)
            return self.state, {}

        def step(self, action):
            reward, self.state = action == int(self.state[0] < 0), next(self.states)
            return self.state, reward, False, False, {}

    report = client.reliance("lander", env=Balance(), episodes=1, max_steps=30)
    # Centred and summed over the actions, the votes' sizes are 6, 2/3, 0.2 and 0.
    shares = {one.concept: one.share for one in report.concepts}
    assert list(shares) == ["angle", "leg", "height", "clock"]
    assert list(shares.values()) == approx(np.array([6, 2 / 3, 0.2, 0]) / (6 + 2 / 3 + 0.2))
    assert [one.concept for one in report.concepts if one.never_used] == ["clock"]
    angle, *_, clock = report.concepts
    assert report.score == clock.hidden_score == 30 and angle.hidden_score < 23
    assert b"<b>never used</b>" in client.render_reliance(report)


def test_the_commands(command, folder, trace, lander):
    policy = linear(folder / "fixed.onnx", WEIGHTS, batch=1)
    arguments = ("--states", trace, "--outputs", "q-values", "--actions", "<b>,</script>,c")
    assert command("models", "import", policy, "--name", "q", *arguments) == "q@1\n"
    found = json.loads(command("explain", "q", trace, "--row", 9, "--json", "--out", "page.html"))
    assert found["logits"] == approx(STATES[9] @ np.array(WEIGHTS))
    assert found["features"] == dict(zip(NAMES, STATES[9], strict=True)) and found["value"] is None
    page = (command.folder / "page.html").read_text()
    assert '"firstRow": 8' in page and "<b>" not in page and page.count("</script>") == 2
    assert "clock   0.0%" in command("reliance", "lander", trace)
    assert "rows 0 to 31, and no 32" in command.fails("explain", "q", trace, "--row", 32)


def test_many_features_are_sampled_and_a_group_votes_as_one(client, folder):
    states = np.random.default_rng(0).normal(size=(200, 40)).astype(np.float32)
    policy = network(folder / "wide.onnx", 40, 3, blind=[7])
    trace = write_trace(folder / "wide.csv", states)
    model = client.import_policy(policy, "wide", states=trace, groups={"thirties": ["f3*"]})
    assert not model.imported.exact and len(model.concepts) == 40 - 11 + 1
    e = client.explain("wide", states[0])
    logits, value = run(policy, x=states[:1])
    assert e.logits == approx(logits[0], abs=1e-5) and e.value == approx(value.item(), abs=1e-5)
    assert e.bias + e.concept_votes.sum(0) == approx(e.logits, abs=1e-5)
    assert e.concepts[3] == "thirties" and e.standard_errors[0].all()
    assert np.abs(e.concept_votes[e.concepts.index("f7")]).max() < 1e-7


def test_each_subset_of_a_recurrent_policy_remembers_only_what_it_was_shown(client, folder):
    # It adds up the first feature, and its state has the batch second, as an LSTM's has.
    text = """(float[n,2] x, float[1,n,2] sum) => (float[n,2] y, float[1,n,2] next_sum) {
        step = MatMul(x, w) next_sum = Add(sum, step) y = Squeeze(next_sum, first)}"""
    policy = write_policy(folder / "adder.onnx", text, w=[[1.0, -1], [0, 0]], first=[0])
    trace = write_trace(folder / "adder.csv", [[1.5, 0.5], [0.5, 3], [-2, 1], [0, 0.1]], length=2)
    assert client.import_policy(policy, "adder", states=trace, outputs="logits").imported.recurrent
    states = np.array([[4.0, 1]] + [[0, 1]] * 299)
    last = client.explain_episode("adder", states)[-1]
    assert last.concept_votes == approx(np.array([[4, -4], [0, 0]])) and last.logits == approx(
        [4, -4]
    )
    assert client.explain("adder", states, first=True).logits == approx([4, -4])
    assert [client.explain_row("adder", trace, row).logits[0] for row in range(4)] == [
        1.5,
        2,
        -2,
        -2,
    ]
    with client.stream("adder") as stream:
        stream.explain(states[0])
        stream.new_episode()
        assert stream.explain(states[1]).logits.tolist() == [0, 0]


def test_amounts_have_votes_and_a_sentence_for_each_part(client, folder, trace):
    settings = {
        "outputs": "amounts",
        "action_names": ["steer", "brake", "lift"],
        "other_agent": True,
    }
    client.import_policy(linear(folder / "a.onnx", WEIGHTS), "amounts", states=trace, **settings)
    e = client.explain("amounts", [-1.5, 10, 0.5, 1], reasons=True)
    assert e.action == approx([-3, 3.5, 1])
    assert [part.sentence for part in e.reasons.parts] == [
        "steer -3 rather than its average of 0, mostly because angle is low (-1.5)",
        "brake 3.5 rather than its average of 0.5, mostly because angle is low (-1.5)",
        "lift 1, as on average",
    ]


def test_a_graph_that_masks_with_minus_infinity_and_one_callers_failure(client, address, folder):
    text = """(float[n,1] x, bool[n,2] action_mask) => (float[n,2] y) {
        cell = Cast<to=7>(x) rows = Gather(table, cell) own = Squeeze(rows, second)
        y = Where(action_mask, own, never)}"""
    policy = write_policy(
        folder / "t.onnx", text, table=[[0.0, 2], [4, 2]], second=[1], never=-np.inf
    )
    client.import_policy(policy, "table", states=np.array([[0], [1]]), outputs="logits")
    e = client.explain("table", 1, action_mask=[True, False], reasons=True)
    assert e.logits.tolist() == (e.bias + e.concept_votes.sum(0)).tolist() == [4, -np.inf]
    assert e.sentence == "action 0 rather than action 1, which is not allowed" and not e.warnings

    async def together():
        async with policylens.AsyncClient(address) as many:
            calls = (many.explain("table", cell) for cell in (0, 7, 1))
            return await asyncio.gather(*calls, return_exceptions=True)

    first, failed, last = asyncio.run(together())
    assert (first.action, last.action) == (1, 0) and "fails on this input" in failed.message


def test_a_stored_trace_serves_as_a_file_does_up_to_a_limit(client, lander, trace, monkeypatch):
    stored = client.upload_trace(trace)
    assert client.explain_row("lander", stored, 9).logits == approx(STATES[9] @ np.array(WEIGHTS))
    monkeypatch.setattr(trace_input, "MAX_TRACE_BYTES", 1000)
    with refused("RESOURCE_EXHAUSTED", "give some of its episodes"):
        client.reliance("lander", stored.name)


def test_a_diagnosis_shows_the_decisions_that_a_recurrent_policy_made_on_categories(client, folder):
    # It adds up a gear of 10 or 20, which the trace holds as a category, and has a group.
    text = """(float[n,3] x, float[n,2] sum) => (float[n,2] y, float[n,2] next_sum) {
        step = MatMul(x, w) next_sum = Add(sum, step) y = Sub(next_sum, limit)}"""
    weights = {"w": [[1.0, 0], [0, 0], [0, 0]], "limit": [45.0, 0]}
    policy = write_policy(folder / "gears.onnx", text, **weights)
    gears = np.array([10, 20, 20, 10] * 4)
    actions = (gears.reshape(-1, 4).cumsum(1) < 45).astype(int).ravel()
    states = [[gear, row / 7, row / 9] for row, gear in enumerate(gears)]
    trace = write_trace(folder / "gears.csv", states, ["gear", "a", "b"], actions, 4)
    client.import_policy(policy, "gears", states=trace, groups={"rest": ["a", "b"]})
    rows = [Mock(row=row) for row in (5, 6)]
    diagnosis = Mock(message=Mock(trace=client.upload_trace(trace).name), example_steps=rows)
    views = views_of_states(client, diagnosis, "gears")
    assert [views[row].sentence[:8] for row in (5, 6)] == ["action 1", "action 0"]


def test_games_that_would_remember_too_much_are_refused_at_once(client, folder):
    text = """(float[n,10] x, float[n,512] h) => (float[n,2] y, float[n,512] next_h) {
        step = MatMul(x, w) next_h = Add(h, step) y = MatMul(next_h, v)}"""
    policy = write_policy(folder / "big.onnx", text, w=np.ones((10, 512)), v=np.eye(512, 2))
    states = np.random.default_rng(0).normal(size=(8, 10))
    client.import_policy(policy, "big", states=states, outputs="logits")
    with refused("RESOURCE_EXHAUSTED", "memories of games"), client.stream_many("big", 64) as games:
        games.explain(np.zeros((64, 10)))
    with client.stream_many("big", 2) as games:  # each is a piece of its own
        assert games.explain(states[:2]).logits[:, 0] == approx(states[:2].sum(1), abs=1e-5)


def test_a_cancelled_call_stops_between_two_runs_of_the_network(address, lander, monkeypatch):
    runs, release, run_rows = [], threading.Event(), Network._run_rows

    def stuck(*arguments):
        outputs = run_rows(*arguments)
        runs.append(release.wait(60))
        return outputs

    monkeypatch.setattr(Network, "_run_rows", stuck)
    monkeypatch.setattr(network_module, "CPU_ROWS", 8)
    monkeypatch.setattr(batcher, "INLINE_SECONDS", 0)
    with policylens.Client(address, timeout=0.3) as hasty, policylens.Client(address) as patient:
        with refused("DEADLINE_EXCEEDED", None):
            hasty.explain("lander", [1.0, 12, 1, 3])
        release.wait(0.3)  # for the server to see the deadline pass
        release.set()
        patient.explain("lander", [1.0, 12, 1, 3], fields=["action"])
    assert len(runs) <= 2  # of some sixty, and then the second call's one


def test_a_state_goes_in_its_own_shape_or_by_name_and_a_grid_has_a_heat_map(client, folder):
    text = "(float[n,3,4] board) => (float[n,2] logits) {a = Flatten(board) logits = MatMul(a, w)}"
    policy = write_policy(folder / "board.onnx", text, w=np.eye(12, 2))
    client.import_policy(policy, "board", states={"board": np.zeros((2, 3, 4))})
    board = np.arange(12.0).reshape(3, 4) + 5
    for state in (board, board.ravel(), {"board": board}, np.stack([-board, board])):
        assert client.explain("board", state).logits.tolist() == [5, 6]
    with client.stream("board", overlay=True) as stream:
        picture = Image.open(io.BytesIO(stream.explain(board).overlay))
        for turned in (board.T, {"board": board.T}):
            with refused("INVALID_ARGUMENT", r"has the shape \[4, 3\]"):
                stream.explain(turned)
    # The first cell is against the choice, the second is for it, and the third has no vote.
    against, favouring, idle = (picture.getpixel((400 + 80 * cell, 140)) for cell in range(3))
    assert against[2] > against[0] and favouring == (255, 140, 40) and idle == (38, 45, 58)
