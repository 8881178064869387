"""A GPU's steps, on the CPU: the same graphs, buffers and bindings, in the host's memory."""

import gc
import weakref
from collections import Counter
from unittest.mock import patch

import numpy as np
import onnx
import onnxruntime
import pytest
from footage import BUNDLE, NEWEST, REVISION_1, footage, rally
from policies import ball_watcher, network, write_policy, write_trace
from pytest import approx

from policylens_server.models.registry import key_of
from policylens_server.policies.arrays import arrays_in, take
from policylens_server.policies.device import buffers, steps
from policylens_server.policies.games import Games, step_together
from policylens_server.policies.kinds import open_policy
from policylens_server.policies.network import CPU_ROWS
from policylens_server.policies.policy import Detail
from policylens_server.policies.sct.policy import BaselinePolicy
from policylens_server.policies.sessions import Runtime, Session

AS_A_GPU, RNG = Runtime(fixed_sizes=True), np.random.default_rng(0)
PONG = key_of(NEWEST["pong"])
GRU = """(float[n,4] x, float[1,n,4] h, float[n,4] action_mask) =>
    (float[n,4] logits, float[1,n,4] next_h) {
    sum = Add(x, h) next_h = Tanh(sum) now = Squeeze(next_h, zero)
    logits = Mul(now, action_mask)}"""
GREY = """(float[n,4,84,84] x) => (float[n,6] y) {
    squares = Mul(x, x) means = ReduceMean<keepdims=0>(squares, pixels) y = MatMul(means, w)}"""


def stored(key, store=BUNDLE):
    return lambda runtime: open_policy(store.get(key), lambda file: store.read(key, file), runtime)


@pytest.fixture(scope="module")
def pong():
    return [stored(PONG)(runtime) for runtime in (AS_A_GPU, Runtime())]


@pytest.fixture
def both(client, tmp_path, request):
    """Imports a file, and opens it as a GPU would and as the CPU does."""

    def open_both(path, states=None, **settings):
        if states is not None:
            settings |= {"states": write_trace(tmp_path / "t.csv", states), "outputs": "logits"}
        name = f"m{abs(hash(request.node.name))}"
        model = client.import_policy(path, name, **settings)
        files = {file: client.download_model(name, file) for file in model.files}
        return [open_policy(model, files.get, runtime) for runtime in (AS_A_GPU, Runtime())]

    return open_both


@pytest.fixture
def calls(monkeypatch):
    """Counts all that crosses to or from a device, and each run there."""
    counts = Counter()

    def count(owner, method, label):
        real = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *a, **k: counts.update([label]) or real(*a, **k))

    count(onnxruntime.OrtValue, "update_inplace", "up")
    count(onnxruntime.OrtValue, "ortvalue_from_numpy", "up")
    count(onnxruntime.OrtValue, "numpy", "down")
    count(onnxruntime.IOBinding, "copy_outputs_to_cpu", "down")
    count(onnxruntime.InferenceSession, "run_with_iobinding", "run")
    count(onnxruntime.InferenceSession, "io_binding", "bind")
    return counts


def screens(count, steps=5, game="pong"):
    frames = np.array(footage(game))
    return [frames[(step + np.arange(count)) % len(frames)] for step in range(steps)]


def assert_same(ours, theirs, tolerance=1e-4):
    if theirs.patches:  # what a spare slot holds means nothing
        kept = theirs.seen.gates[:, -1] > 0
        assert_close(ours.seen[:2], theirs.seen[:2], 0)
        assert_close(*(take(one.seen[2:7], kept) for one in (ours, theirs)), 10 * tolerance)
    assert_close(*(one._replace(patches=None) for one in (ours, theirs)), tolerance)


def assert_close(ours, theirs, tolerance):
    for one, other in zip(arrays_in(ours), arrays_in(theirs), strict=True):
        np.testing.assert_allclose(one, other, tolerance, tolerance, strict=True)


def assert_plays_alike(policies, observations, detail=Detail.VOTES, allowed=None):
    """Every other game restarts at the third step."""
    count = len(observations[0])
    ours, theirs = (Games(policy, count) for policy in policies)
    for index, shown in enumerate(observations):
        for games in (ours, theirs):
            games.restart((np.arange(count) % 2 == 0) & (index == 2))
            games.show(shown, allowed).step(detail)
        assert_same(ours.result(), theirs.result())
    return ours, theirs


def shape_operators(policy, folder):
    """Those that are left once ONNX Runtime has folded constants. They would run on the host."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(folder / "folded.onnx")
    onnxruntime.InferenceSession(policy._compiled._runs[1].file, options)
    found = {node.op_type for node in onnx.load(folder / "folded.onnx").graph.node}
    assert "Gather" in found or "MatMul" in found
    return found & {"Shape", "Size", "Range", "ConstantOfShape", "NonZero", "If", "Loop"}


@pytest.mark.parametrize("count", [1, 5, 64, 300])
def test_an_sct_decides_as_on_the_cpu_at_any_batch_size(pong, count):
    assert_plays_alike(pong, screens(count))


def test_so_it_does_when_no_patch_changes_and_when_all_do(pong):
    (still,) = screens(64, 1)
    assert_plays_alike(pong, [still, still, still, still ^ 1, still])


@pytest.mark.ci
@pytest.mark.parametrize("game", [*sorted(set(NEWEST) - {"pong"}), "revision 1"])
def test_so_does_every_other_model_with_no_shape_left_to_work_out(game, tmp_path):
    opener = stored(key_of(NEWEST[game])) if game in NEWEST else stored("kept@1", REVISION_1)
    policies = opener(AS_A_GPU), opener(Runtime())
    assert_plays_alike(policies, screens(3, 11, game if game in NEWEST else "pong"))
    assert not shape_operators(policies[0], tmp_path)


def test_so_does_a_graph_that_runs_whole(pong):
    whole = BaselinePolicy(BUNDLE.get(PONG), BUNDLE.read(PONG, "model.onnx"), AS_A_GPU)
    assert_plays_alike([whole, pong[1]], screens(11))


def test_a_step_is_one_upload_one_run_and_one_download_of_buffers_that_stay_bound(
    pong, calls, tmp_path
):
    for count in (1, 5, 256):
        games = Games(pong[0], count)
        for shown in screens(count, 3):
            calls.clear()
            games.show(shown).step()
            assert calls == {"up": 1, "run": 1, "down": 1}
    assert len(pong[0]._compiled._runs) == 7 and not shape_operators(pong[0], tmp_path)


def test_a_memory_is_left_as_it_was_and_callers_share_a_batch(pong):
    decisions = []
    for policy in pong:
        one, three = Games(policy), Games(policy, 3)
        for shown in screens(4):
            step_together([one.show(shown[:1]), three.show(shown[1:])], Detail.VOTES)
        bookmark, reply = one.bookmark(), one.result()
        for shown in screens(1, 9):
            one.show(shown).step()
        branch = Games(policy, 2, bookmark).show(screens(2, 8)[-1]).step()
        decisions.append([reply, three.result(), branch.result()])
    for ours, theirs in zip(*decisions, strict=True):
        assert_same(ours, theirs)


def test_rows_are_reused_and_the_pool_grows_without_losing_a_memory(both, tmp_path, monkeypatch):
    monkeypatch.setattr(buffers, "FIRST_POOL_BYTES", 2**15)
    states = RNG.normal(size=(40, 4))
    policies = both(write_policy(tmp_path / "p.onnx", GRU, zero=[0]), states)
    pool = policies[0]._compiled._pool
    early = assert_plays_alike(policies, states[:30].reshape(15, 2, 4))
    assert pool.size <= 10
    assert_plays_alike(policies, [states] * 2)
    assert pool.size > 80
    assert_same(*(games.show(states[:2]).step().result() for games in early))
    assert policies[0].game_bytes == policies[1].game_bytes


@pytest.mark.parametrize("kind", ["vector", "sct", pytest.param("pixels", marks=pytest.mark.ci)])
def test_a_model_leaves_the_device_as_soon_as_nothing_holds_it(both, tmp_path, kind):
    shown = np.array(rally()[-1:])
    if kind == "vector":
        policy = both(network(tmp_path / "p.onnx", 3, 2), RNG.normal(size=(40, 3)))[0]
        shown = np.ones((1, 3))
    elif kind == "sct":
        policy = stored(PONG)(AS_A_GPU)
    else:
        policy = both(ball_watcher(tmp_path / "p.onnx"), concepts=PONG)[0]
    logits = Games(policy.actor).show(shown).step().decision().logits
    assert logits.any() and np.isfinite(logits).all()
    held = weakref.ref(policy._compiled._pool)
    gc.disable()
    try:
        del policy
        steps._DEVICE_THREAD.submit(int).result()  # which lets go of its last work
        assert held() is None
    finally:
        gc.enable()


def test_what_runs_on_the_cpu_beside_a_gpu_still_runs_in_pieces(both, tmp_path, pong):
    vector = both(network(tmp_path / "p.onnx", 3, 2), RNG.normal(size=(40, 3)))[0]
    with patch.object(Session, "run_named", autospec=True, side_effect=Session.run_named) as run:
        vector.network.run(np.ones((2 * CPU_ROWS, 3)), (), None)
        assert run.call_count == 2
        pong[0].tokens_of(pong[0].empty.repeat(3, 0))  # 1,008 patches
        assert run.call_count == 4


@pytest.mark.parametrize("features", [4, 14], ids=["exact", "sampled"])
def test_an_imported_policy_uploads_states_and_downloads_votes(both, tmp_path, calls, features):
    states = RNG.normal(size=(60, features))
    policies = both(network(tmp_path / "p.onnx", features, 3, blind=[1]), states)
    hidden = np.where(np.arange(features) == 2, np.nan, states[:5])
    for detail in (Detail.ACTION, Detail.VOTES):
        ours, _ = assert_plays_alike(policies, [states[:5], hidden], detail)
    assert ours.result().concept_votes[:, 1] == approx(0, abs=1e-6)
    calls.clear()
    ours.show(states[5:10]).step()
    assert calls == {"up": 1, "run": 1, "down": 1} and not shape_operators(policies[0], tmp_path)
    run = policies[0]._compiled._runs[0]
    assert sum(one.size for one in (*run._inputs.values(), *run._outputs.values())) < 10 * features


def test_a_recurrent_policy_keeps_its_state_there_and_takes_a_mask(both, tmp_path):
    states = RNG.normal(size=(40, 4))
    policies = both(write_policy(tmp_path / "p.onnx", GRU, zero=[0]), states)
    allowed = ~np.eye(3, 4, dtype=bool)
    games = assert_plays_alike(policies, states[:15].reshape(5, 3, 4), allowed=allowed)
    assert_close(*(one.memory.earlier for one in games), 1e-5)
    assert_plays_alike([policy.actor for policy in policies], states[:15].reshape(5, 3, 4))


@pytest.mark.ci
@pytest.mark.parametrize("kind", ["frame", "recurrent", "grey-stack"])
def test_a_policy_on_frames_paints_its_subsets_there(both, tmp_path, calls, kind):
    path = ball_watcher(tmp_path / "p.onnx", kind == "recurrent")
    if kind == "grey-stack":
        write_policy(path, GREY, pixels=[2, 3], w=100 * RNG.normal(size=(4, 6)))
    policies = both(path, concepts=PONG, unit_pixels=kind == "grey-stack")
    for detail in (Detail.ACTION, Detail.OBJECTS):
        ours, _ = assert_plays_alike(policies, [*screens(2, 3), np.array(rally())], detail)
    assert ours.result().concept_votes.any()
    for shown in screens(2, 20):
        calls.clear()
        ours.show(shown).step()
        assert calls == {"up": 2, "run": 2, "down": 2}  # one of each finds the concepts


def test_a_file_of_an_old_opset_is_raised(both, tmp_path):
    model = onnx.load(path := network(tmp_path / "p.onnx", 3, 2))
    model.opset_import[0].version = 9
    onnx.save(model, path)
    policies = both(path, states := RNG.normal(size=(40, 3)))
    assert policies[0]._compiled
    assert_plays_alike(policies, [states[:3]])


def test_a_file_may_have_a_branch_that_reads_its_weights(both, tmp_path):
    text = """(float[n,3] x) => (float[n,3] y) {y = If(yes) <
        then_branch = a () => (float[n,3] p) {p = Mul(x, w)},
        else_branch = b () => (float[n,3] q) {q = Neg(x)}>}"""
    path = write_policy(tmp_path / "p.onnx", text, yes=True, w=[1.0, 2, 3])
    policies = both(path, states := RNG.normal(size=(40, 3)))
    ours, _ = assert_plays_alike(policies, [states[:3]])
    assert policies[0]._compiled and ours.result().logits == approx(states[:3] * [1, 2, 3], 1e-5)


def test_a_file_that_takes_one_row_at_a_time_stays_on_the_cpu(both, tmp_path, caplog):
    text = "(float[1,3] x) => (float[1,3] y) {sum = ReduceSum(x) y = Mul(x, sum)}"
    policies = both(write_policy(tmp_path / "p.onnx", text), states := RNG.normal(size=(40, 3)))
    assert "runs on the CPU, since its file takes only batches of 1" in caplog.text
    assert_plays_alike(policies, [states[:3]])
