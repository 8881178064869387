"""What becomes of checkpoints, and which runs fit in memory. No job here is run."""

import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
from harness import refused, serving
from tiny import tiny_yaml

import policylens
from policylens.v1.jobs_pb2 import Job
from policylens.v1.training_pb2 import TrainingPlan
from policylens_server.errors import PreconditionError
from policylens_server.jobs.records import Jobs
from policylens_server.jobs.worker import Attempt
from policylens_server.settings import Settings
from policylens_server.storage.store import Store
from policylens_server.training.checkpoints import (
    Checkpoint,
    Checkpoints,
    starting_checkpoint,
    sweep_checkpoints,
)
from policylens_server.training.saver import Saver

SAVED = Checkpoint(16, b"weights", [{"steps": 16, "seconds": 1}])


@pytest.fixture(scope="module")
def client(store):
    settings = {"store": store, "training_workers": 0, "max_training_bytes": 8 * 2**30}
    with serving("training", **settings) as server, policylens.Client(server.address) as client:
        yield client


@pytest.fixture
def cancelled(client, store):
    """The id of a job that saved a checkpoint."""
    job = Path(client.cancel_job(client.train("pong").name).name).name
    Checkpoints(Store(store), job).save(1, SAVED)
    return job


def test_a_resumed_job_has_its_own_copy_of_the_checkpoint(client, store, cancelled):
    resumed = client.resume_training(cancelled, request_id="once").name
    assert client.resume_training(cancelled, request_id="once").name == resumed
    assert client.get_job(cancelled).resumed_as == resumed
    with refused("FAILED_PRECONDITION", f"resumed already, as {resumed}"):
        client.resume_training(cancelled)
    client.delete_job(client.cancel_job(resumed).name)
    resumed = client.resume_training(cancelled).name
    client.delete_job(cancelled)
    assert Checkpoints(Store(store), Path(resumed).name).latest() == SAVED


def test_a_run_whose_checkpoint_is_lost_does_not_start_again_in_silence(client, store, cancelled):
    next((store / "jobs" / cancelled).rglob("*.safetensors")).write_bytes(b"damaged")
    with refused("DATA_LOSS", "every checkpoint"):
        client.resume_training(cancelled)
    # The first release only named the job that it resumed.
    jobs, queued = Jobs(Store(store), Mock(), Settings()), Path(client.train("pong").name).name
    with pytest.raises(PreconditionError, match="deleted with its checkpoints"):
        starting_checkpoint(jobs, queued, TrainingPlan(resumed_jobs=["gone"]))


def test_the_sweep_leaves_a_finished_job_only_its_curve(client, store, cancelled):
    released = Path(__file__).parents[1] / "project/stores/0.1.0/store/jobs"
    shutil.copytree(released, store / "jobs", dirs_exist_ok=True)
    finished = next(released.glob("*/checkpoints")).parent.name
    curve = client.curve(f"jobs/{finished}")
    sweep_checkpoints(Jobs(Store(store), Mock(), Settings()))
    assert not list((store / "jobs" / finished).rglob("*.safetensors"))
    assert client.curve(f"jobs/{finished}") == curve
    assert Checkpoints(Store(store), cancelled).latest() == SAVED


def test_a_request_id_is_refused_for_another_run(client):
    job = client.train("pong", request_id="run").name
    assert client.train("pong", request_id="run").name == job
    with refused("ALREADY_EXISTS", "request_id"):
        client.train("pong", seed=1, request_id="run")


@pytest.mark.parametrize(
    "config",
    [
        tiny_yaml("cnn", ppo={"environments": 512, "horizon": 512}),  # 30 GB of stacked frames
        tiny_yaml("paper", ppo={"environments": 512, "horizon": 64}),
        tiny_yaml("unguided", ppo={"environments": 512, "horizon": 512}),
        tiny_yaml(ppo={"environments": 64}, processes=64),
    ],
    ids=["cnn", "paper", "unguided", "processes"],
)
def test_a_run_that_cannot_fit_in_memory_is_refused(client, config):
    with refused("RESOURCE_EXHAUSTED", r"at least [\d.]+ GiB of memory, and the limit is 8.0"):
        client.train(config=config)


def test_a_worker_saves_for_a_cancelled_job_but_not_for_one_that_was_taken_over_or_deleted(
    client, store
):
    jobs, job = Jobs(Store(store), Mock(), Settings()), Path(client.train("pong").name).name
    checkpoints = Checkpoints(Store(store), job)

    def stop_with_a_checkpoint(attempt):
        saver = Saver(
            Attempt(jobs, Job(name=f"jobs/{job}", attempts=attempt), b""), checkpoints, 60
        )
        saver.offer(SAVED, urgent=False)
        assert not checkpoints.exist()
        saver.close()

    assert jobs.claim(job, 1) and jobs.claim(job, 2)
    client.cancel_job(job)
    stop_with_a_checkpoint(attempt=1)
    assert not checkpoints.exist() and jobs.lease(job, 2).expires
    stop_with_a_checkpoint(attempt=2)
    assert checkpoints.latest() == SAVED and not jobs.lease(job, 2).expires
    client.delete_job(job)
    stop_with_a_checkpoint(attempt=2)
    assert not list((store / "jobs").glob(f"{job}/**/*.*"))
