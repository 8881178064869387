"""Small files with the shapes that frameworks export. The trial runs in process."""

import pkgutil

import numpy as np
import onnx
import pytest
from policies import write_policy
from pytest import approx

from policylens._onnx_file import read_onnx
from policylens.v1.models_pb2 import ImportSettings
from policylens_common.errors import PolicyLensError
from policylens_server.errors import InvalidInputError
from policylens_server.policies.games import Games
from policylens_server.policies.importing import describe
from policylens_server.policies.kinds import open_policy
from policylens_server.policies.sessions import Runtime
from policylens_server.traces.read import Columns, read_trace

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 4)).astype(np.float32)
LONE = "(float[n,4] obs) => (float[n,4] output) {output = Identity(obs)}"
TERMS = b"""
joints: [hip, knee]
actions: {JointPositionAction: {joint_ids: !!python/object/apply:builtins.slice [null]}}
observations:
  velocity_commands: {scale: [1, 1, 1], history_length: 0}
  joint_vel_rel: {scale: [1, 1], history_length: 2}
"""
ROBOT = "(float[1,7] obs) => (float[1,2] actions) {actions = MatMul(obs, w)}"


@pytest.fixture
def imported(tmp_path, monkeypatch):
    monkeypatch.setattr(describe, "run_trial", lambda name, data: pkgutil.resolve_name(name)(data))

    def make(text, actions=None, states=X, settings=(), metadata=(), **weights):
        model = onnx.load(write_policy(tmp_path / "policy.onnx", text, **weights))
        onnx.helper.set_model_props(model, dict(metadata))
        graph = model.SerializeToString()
        arrays = states if isinstance(states, dict) else {"obs": states}
        np.savez(tmp_path / "t.npz", **arrays, **{} if actions is None else {"actions": actions})
        columns = Columns(policy_values=describe.values_taken(graph))
        trace = read_trace(tmp_path / "t.npz", "t.npz", columns)
        model, files = describe.describe_feature_policy(
            graph, ImportSettings(**dict(settings)), trace
        )
        assert files["model.onnx"] == graph
        return open_policy(model, files.get, Runtime())

    return make


def play(policy, states=X[:6]):
    games, actions = Games(policy), []
    for state in states:
        step = games.show(state[None].astype(float)).step().decision()
        assert step.bias + step.concept_votes.sum(0) == approx(step.logits, abs=1e-4)
        actions.append(policy.actions.values(step.logits, policy.actions.choose(step.logits)))
    return np.array(actions)


@pytest.mark.parametrize(
    ("actions", "words"),
    [
        (X.argmax(1), "a choice among 4"),
        (X.reshape(-1, 2, 2).argmax(2), "2 choices among 2"),
        (X, "4 amounts, as"),
        (X.clip(-1, 1), "4 amounts, clipped to [-1, 1]"),
        (X[:, :2].clip(-0.5, 0.5), "2 amounts, without the deviations that follow, clipped"),
        (2 * X.clip(-1, 1) + 2, "rescaled to [0, 4]"),
        (np.tanh(X), "4 amounts, squashed by tanh to [-1, 1]"),
        (2 * np.tanh(X[:, :2]), "without the deviations that follow, squashed by tanh to [-2, 2]"),
        (np.c_[X[:, :3].clip(-1, 1), X[:, 3] > 0], "1 of them 1 above 0 and otherwise 0"),
        (np.c_[X[:, :2], X[:, 2:].argmax(1)], "2 amounts, and a choice among 2"),
    ],
)
def test_the_traces_actions_tell_what_a_lone_output_means(imported, actions, words):
    policy = imported(LONE, actions)
    assert play(policy) == approx(actions[:6].reshape(6, -1), abs=1e-4)
    assert words in policy.model.imported.understood[1]
    assert "on 100% of 200 steps" in policy.model.imported.understood[2]


def test_a_bound_is_found_under_noise_and_never_where_the_policy_keeps_within_it(imported):
    noisy = (2 * X + 2 * RNG.normal(size=X.shape)).clip(-2, 2)
    assert play(imported(LONE, noisy, states=2 * X), 9 * X[:3]) == approx((9 * X[:3]).clip(-2, 2))
    for states, actions in ((np.sign(X) / 2, np.sign(X) / 2 + 0.002), (X, X.round(1))):
        assert play(imported(LONE, actions, states=states), 9 * X[:3]) == approx(9 * X[:3])


@pytest.mark.parametrize("actions", [None, np.zeros(200, int), np.zeros((200, 2))])
def test_where_nothing_tells_it_is_refused_with_each_reading(imported, actions):
    with pytest.raises(InvalidInputError, match=r"(?s)amounts.*gaussian.*logits.*parts 2,2"):
        imported(LONE, actions)
    assert play(imported(LONE, actions, settings={"outputs": "gaussian"})) == approx(X[:6, :2])


@pytest.mark.parametrize(
    "actions", [X.argmin(1), X[::-1], X[:, [1, 0, 2, 3]], X / 2, X + 1, X[::-1].argmax(1)]
)
def test_a_policy_that_acts_unlike_its_trace_is_refused(imported, actions):
    with pytest.raises(InvalidInputError, match=r"does not act as its trace does.*--other-agent"):
        imported(LONE, actions)
    policy = imported(LONE, actions, settings={"other_agent": True})
    assert play(policy) == approx(X[:6] if actions.ndim > 1 else X[:6].argmax(1)[:, None])


@pytest.mark.parametrize(
    "actions",
    [
        (X + RNG.gumbel(size=X.shape)).argmax(1),
        X + 2 * RNG.normal(size=X.shape),
        (X + RNG.normal(size=X.shape)).clip(-1, 1),
    ],
)
def test_a_trace_of_sampled_actions_is_accepted(imported, actions):
    assert "as a policy that samples may" in imported(LONE, actions).model.imported.understood[2]


def test_actions_that_are_words_name_the_outputs_that_take_them(imported):
    names = ["up", "down", "left", "right"]
    assert imported(LONE, np.array(names)[X.argmax(1)]).model.actions == names


def test_ml_agents_inputs_samplers_mask_and_both_kinds_of_action(imported):
    text = """(float[n,1] obs_0, float[n,3] obs_1, float[n,3] action_masks) =>
        (float[1] version_number, float[n,1] continuous_actions, int64[n,1] discrete_actions,
         float[n,1] deterministic_continuous_actions, int64[n,1] deterministic_discrete_actions) {
        version_number = Identity(one) noise = RandomNormalLike(obs_0)
        continuous_actions = Add(obs_0, noise) deterministic_continuous_actions = Identity(obs_0)
        barred = Sub(one, action_masks) cost = Mul(barred, big) scores = Sub(obs_1, cost)
        odds = Softmax(scores) logs = Log(odds) discrete_actions = Multinomial<dtype=7>(logs)
        deterministic_discrete_actions = ArgMax<axis=1>(odds)}"""
    by_name = {"obs_1": X[:, 1:], "obs_0": X[:, :1]}
    for states in (X, by_name):
        policy = imported(text, states=states, one=[1.0], big=1e8)
        assert play(policy) == approx(np.c_[X[:6, 0], X[:6, 1:].argmax(1)])
        assert policy.model.concepts == policy.model.imported.observation_keys == ["obs_0", "obs_1"]
    allowed = np.array([[True, True, False, True]])
    step = Games(policy).show(np.array([[1.0, 2, 3, 4]]), allowed).step().decision()
    assert step.logits == approx([1, 2, -1e8, 4])


def test_stable_baselines_unnamed_action_value_and_log_probability(imported):
    text = """(float[1,4] raw) => (int64[1] a, float[1,1] b, float[1] c) {
        hidden = Neg(raw) input = Abs(raw)
        total = ReduceLogSumExp(input, last) logs = Sub(input, total) odds = Softmax(logs)
        a = ArgMax<axis=1, keepdims=0>(odds) b = MatMul(hidden, w)
        c = ReduceMax<keepdims=0>(logs, last)}"""
    policy = imported(text, last=[1], w=np.ones((4, 1)))
    step = Games(policy).show(np.array([[1.0, -2, 3, 4]])).step().decision()
    assert (step.logits.tolist(), step.value) == ([1, 2, 3, 4], -6)
    assert not policy.model.imported.notes  # its batch is lifted


@pytest.mark.parametrize(
    "names", [("h_in", "c_in", "c_out", "h_out"), ("state_in_0", "state_in_1", "b", "a")]
)
def test_an_lstms_states_are_paired_whatever_their_order_and_names(imported, names):
    h, c, next_c, next_h = names
    text = f"""(float[1,4] obs, float[1,1,2] {h}, float[1,1,2] {c}, float[1] seq_lens) =>
        (float[1,2] mu, float[1,2] log_std, float[1,1,2] {next_c}, float[1,1,2] {next_h}) {{
        x = Unsqueeze(obs, first) y, {next_h}, {next_c} = LSTM<hidden_size=2>(x, w, r, , , {h}, {c})
        mu = Squeeze({next_h}, first) log_std = Neg(mu)}}"""
    w, r = RNG.normal(size=(1, 8, 4)), RNG.normal(size=(1, 8, 2))
    hidden, cell, expected = np.zeros(2), np.zeros(2), []
    for state in X[:6]:
        sums = (w[0] @ state + r[0] @ hidden).reshape(4, 2)
        enter, leave, keep, _ = 1 / (1 + np.exp(-sums))
        cell = keep * cell + enter * np.tanh(sums[3])
        expected.append(hidden := leave * np.tanh(cell))
    policy = imported(text, w=w, r=r, first=[0])
    assert play(policy) == approx(np.array(expected), abs=1e-5) and not policy.model.imported.notes


def test_a_file_that_reshapes_for_one_row_still_runs_many_at_once(imported):
    text = """(float[1,4] obs) => (float[1,4] actions) {
        steps = Reshape(obs, sequence) twice = Add(steps, steps) actions = Reshape(twice, row)}"""
    policy = imported(text, 2 * X, sequence=[1, 1, 4], row=[1, 4])
    assert play(policy) == approx(2 * X[:6]) and not policy.model.imported.notes


def test_terms_name_and_group_the_features_and_a_group_opens(imported):
    options = {"states": RNG.normal(size=(20, 7)), "w": np.eye(7, 2)}
    model = imported(ROBOT, settings={"terms": TERMS}, **options).model
    assert (model.concepts, model.actions) == (["the command", "joint velocities"], ["hip", "knee"])
    assert model.imported.features[3].label == "joint_vel_rel[hip][t-1]"
    opened = {"terms": TERMS, "open_groups": ["joint velocities"]}
    model = imported(ROBOT, settings=opened, **options).model
    assert model.concepts == ["the command", "joint_vel_rel[hip]", "joint_vel_rel[knee]"]
    assert [feature.concept for feature in model.imported.features] == [0, 0, 0, 1, 2, 1, 2]
    metadata = {"observation_names": "joint_pos,actions,command", "joint_names": "hip,knee"}
    model = imported(ROBOT, metadata=metadata, **options).model
    assert model.concepts == ["joint positions", "the last action", "the command"]
    with pytest.raises(InvalidInputError, match="hold 9 values, but the policy takes 7"):
        imported(ROBOT, settings={"terms": TERMS.replace(b"h: 2", b"h: 3")}, **options)


def test_a_grid_of_over_2000_values_votes_by_tiles(imported):
    text = """(float[n,2,40,40] grid) => (float[n,2] logits) {
        flat = Flatten(grid) logits = MatMul(flat, w)}"""
    w, states = np.zeros((2, 40, 40, 2)), np.zeros((4, 2, 40, 40))
    w[1, 7, 12, 0] = 1
    policy = imported(text, states=states, w=w.reshape(-1, 2))
    votes = Games(policy).show(np.ones((1, 3200))).step().decision().concept_votes
    assert votes.shape == (64, 2) and votes.sum() == votes.max() == 1
    assert policy.model.concepts[votes[:, 0].argmax()] == "grid at rows 5-9, columns 10-14"
    with pytest.raises(InvalidInputError, match=r"shape \[40, 40, 2\], but the input 'grid' takes"):
        imported(text, states=np.moveaxis(states, 1, 3), w=w.reshape(-1, 2))


def test_weights_are_gathered_from_the_models_own_folder_only(tmp_path):
    (tmp_path / "own").mkdir()
    path = write_policy(tmp_path / "own/p.onnx", ROBOT, w=np.eye(7, 2))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    (weights,) = onnx.load_from_string(read_onnx(path)).graph.initializer
    assert (onnx.numpy_helper.to_array(weights) == np.eye(7, 2)).all()
    (tmp_path / "own/w.bin").rename(tmp_path / "w.bin")
    with pytest.raises(PolicyLensError, match=r"'w\.bin', which is missing"):
        read_onnx(path)
    (tmp_path / "own/w.bin").symlink_to(tmp_path / "w.bin")
    with pytest.raises(PolicyLensError, match="outside its folder"):
        read_onnx(path)
