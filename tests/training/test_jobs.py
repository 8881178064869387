"""Real training jobs, kept tiny. The black box stands in where the architecture does not matter."""

import csv
import io
import json
import os
import sys
from contextlib import ExitStack

import numpy as np
import onnx
import pytest
from footage import footage
from harness import eventually, redis_server, refused, serving
from slots import assert_runs_by_slots
from tiny import tiny_yaml

import policylens
from policylens_server.policies.sct import older_graphs
from policylens_server.storage.store import Store
from policylens_server.training.checkpoints import Checkpoints

pytestmark = pytest.mark.ci
WITHOUT_TORCH = (
    "import sys; sys.modules['torch'] = None; from policylens_cli.main import main; main()"
)


def curve_steps(client, name):
    return [int(row["steps"]) for row in csv.DictReader(io.StringIO(client.curve(name).decode()))]


def checkpointed(client, job):
    """Waits for a checkpoint, and gives its curve."""

    def curve():
        assert not client.get_job(job).error.message
        try:
            return client.curve(job)
        except policylens.PolicyLensError:
            return b""

    return eventually(curve, seconds=200)


@pytest.fixture(scope="module")
def fair(client):
    """The progress of a job that trains `fair`, on another screen and grid than Pong's."""
    config = tiny_yaml(
        environment={"id": "ALE/Carnival-v5"},
        network={"patch_size": 12, "history": 3},  # neither side of the screen is whole patches
        anchor=None,
        predicates=None,
    )
    seen = []
    name = client.wait(client.train(config=config, name="fair", steps=48).name, seen.append)
    assert name == "models/fair@1"
    return seen


def test_another_screen_and_grid_is_served_by_a_process_without_torch(client, store, fair):
    training = [job.progress for job in fair if job.progress.metrics]
    assert [progress.done for progress in training][:3] == [16, 32, 48]
    assert training[0].rate > 0 and training[0].time_left.ToNanoseconds() > 0
    assert {"policy_loss", "approx_kl", "explanation_loss"} <= set(training[0].metrics)

    graph = client.download_model("fair")
    (metadata,) = onnx.load_from_string(graph).metadata_props
    assert json.loads(metadata.value)["environment"]["id"] == "ALE/Carnival-v5"
    assert b"site-packages" not in graph
    launcher = [sys.executable, "-c", WITHOUT_TORCH]
    with (
        serving("inference", "--store", store, launcher=launcher) as server,
        policylens.Client(server.address) as fresh,
        fresh.stream("fair") as stream,
    ):
        frames = footage("carnival")[:4]
        e = list(map(stream.explain, frames))[-1]
        assert e.message == fresh.explain("fair", frames, first=True).message
    assert e.mask.shape == (18, 14)
    np.testing.assert_allclose(e.bias + e.votes.sum((0, 1)), e.logits, atol=1e-4)


def test_a_fresh_export_runs_by_slots_with_no_node_recognised_even_once_uploaded(
    client, fair, tmp_path, monkeypatch
):
    monkeypatch.delattr(older_graphs._Graph, "of_kind")
    (tmp_path / "fair.onnx").write_bytes(client.download_model("fair"))
    copy = client.upload_model(tmp_path / "fair.onnx", name="fair-copy")
    assert_runs_by_slots(copy, client.download_model("fair-copy"))


@pytest.fixture(scope="module")
def eager(tmp_path_factory):
    """A client of a server that saves a checkpoint at every update."""
    store, noise = tmp_path_factory.mktemp("eager"), tmp_path_factory.mktemp("noise")
    # Libraries can print on a trainer's stdout at any time, as with NCCL_DEBUG or MKL_VERBOSE.
    (noise / "sitecustomize.py").write_text("print('a stray line', flush=True)")
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", str(noise), prepend=os.pathsep)
            server = stack.enter_context(serving("--store", store, checkpoint_seconds=0))
        client = stack.enter_context(policylens.Client(server.address))
        client.store = store
        yield client


def test_a_cancelled_job_resumes_from_its_checkpoint_and_its_model_trains_further(eager):
    first = eager.train(config=tiny_yaml("cnn", steps=400), name="box").name
    checkpointed(eager, first)
    assert eager.cancel_job(first).error.message == "the job was cancelled"
    with refused("CANCELLED", "cancelled"):
        eager.wait(first)

    seen, second = [], eager.resume_training(first).name
    eager.delete_job(first)
    assert eager.wait(second, seen.append) == "models/box@1"
    assert not list((eager.store / second).rglob("*.safetensors"))
    assert eager.curve(second) == eager.curve("box")
    assert min(job.progress.done for job in seen if job.progress.stage == "training") > 0
    assert curve_steps(eager, "box") == list(range(16, 401, 16))

    assert eager.wait(eager.train(base_model="box", name="box", steps=32).name) == "models/box@2"
    assert eager.get_model("box").steps == curve_steps(eager, "box")[-1] == 432
    e = eager.explain("box", footage()[:6], reasons=True, overlay=True)
    assert not e.mask.any() and (e.logits == e.bias).all()
    assert e.sentence.endswith(("a black box does not give", "in a near tie"))


def test_a_job_is_saved_after_its_warm_up_and_when_it_is_stopped_or_cancelled(tmp_path):
    def saved(job):
        checkpoint = Checkpoints(Store(tmp_path), job.removeprefix("jobs/")).latest()
        return checkpoint and checkpoint.steps

    def steps_past(client, job, steps):
        """Waits for two more updates, so that the first has been handed over whole."""
        progress = (news.progress for news in client.watch_job(job))
        return next(now.done for now in progress if now.metrics and now.done > steps + 16) - 16

    arguments, never = ("training", "--store", tmp_path), {"checkpoint_seconds": 3600}
    with serving(*arguments, **never) as first, policylens.Client(first.address) as client:
        job = client.train(config=tiny_yaml(steps=10**6)).name
        reached = steps_past(client, job, 0)
        assert saved(job) == 0
        with refused("FAILED_PRECONDITION", "no curve"):
            client.curve(job)
        first.terminate()
        assert first.wait(60) == 0 and saved(job) >= reached

    with serving(*arguments, **never) as second, policylens.Client(second.address) as client:
        reached = steps_past(client, job, saved(job))
        client.cancel_job(job)
        resumed = client.resume_training(job).name  # at once, before its worker has noticed
        assert saved(resumed) >= reached
        client.cancel_job(resumed)


def test_a_run_that_diverges_fails_with_the_cause_and_keeps_its_last_good_checkpoint(eager):
    config = tiny_yaml("cnn", steps=1600, ppo={"learning_rate": 1e30, "minibatches": 1})
    job = eager.train(config=config, name="wild").name
    with refused("FAILED_PRECONDITION", "diverged.*PPO loss.*lower learning_rate"):
        eager.wait(job)
    assert curve_steps(eager, job) == [16]
    with refused("NOT_FOUND", "wild"):
        eager.get_model("wild")


def test_more_processes_than_gpus_are_refused_before_nccl_starts(client, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with refused("FAILED_PRECONDITION", r"each of the 2 process.* finds no GPU"):
        client.wait(client.train(config=tiny_yaml(processes=2, device="cuda"), name="gpus").name)


def test_two_processes_share_one_run(client):
    name = client.wait(client.train(config=tiny_yaml(processes=2), name="pair").name)
    assert curve_steps(client, name) == [16, 32, 48, 64]


@pytest.mark.parametrize("architecture", ["paper", "unguided"])
def test_the_architectures_for_comparison_give_the_same_outputs(client, architecture):
    name = client.wait(client.train(config=tiny_yaml(architecture, steps=16)).name)
    e = client.explain(name, footage()[:2], first=True, reasons=True, overlay=True)
    assert e.attention.shape == (21, 16, 3) and e.mask.any()
    np.testing.assert_allclose(e.bias + e.votes.sum((0, 1)), e.logits, atol=1e-4)


def test_a_job_outlives_its_worker_and_a_wiped_redis_and_registers_one_model(tmp_path):
    import redis

    settings = {"checkpoint_seconds": 0, "lease_seconds": 6}
    with redis_server() as broker:
        arguments = ("training", "--store", tmp_path, "--redis", broker.url)
        with serving(*arguments, **settings) as doomed, policylens.Client(doomed.address) as client:
            job = client.train(config=tiny_yaml("cnn", steps=3200), name="hardy").name
            before = checkpointed(client, job)
            doomed.kill()
        redis.Redis.from_url(broker.url).flushall()
        with serving(*arguments, **settings) as heir, policylens.Client(heir.address) as client:
            seen = []
            assert client.wait(job, seen.append) == "models/hardy@1"
            assert seen[-1].attempts > 1
            # The rows have their seconds, which a run that started again would not repeat.
            assert before and client.curve("hardy")[: len(before)] == before
            assert [m.version for m in client.list_models() if m.name == "models/hardy"] == [1]
            assert curve_steps(client, "hardy") == list(range(16, 3201, 16))
