"""Calls of JobService."""

import time
from collections.abc import Callable, Iterator

import grpc

from policylens._connection import Connection, all_pages
from policylens.v1 import jobs_pb2 as api
from policylens_common.errors import PolicyLensError

OnProgress = Callable[[api.Job], None]
RECONNECT_SECONDS = 120  # how long `wait` goes on trying a server that it has lost


def get_job(client: Connection, name: str) -> api.Job:
    """The job `name`, which is `jobs/{id}` or its id, with its state and progress."""
    return client._jobs.GetJob(api.GetJobRequest(name=name))


def list_jobs(client: Connection) -> list[api.Job]:
    """Every job that this key may see, oldest first."""
    jobs = all_pages(client._jobs.ListJobs, api.ListJobsRequest(), "jobs")
    return sorted(jobs, key=lambda job: job.create_time.ToNanoseconds())


def watch_job(client: Connection, name: str) -> Iterator[api.Job]:
    """The job `name`, now and at each change until it ends. Stopping leaves it running."""
    return client._jobs.WatchJob(api.WatchJobRequest(name=name))


def wait(client: Connection, name: str, on_progress: OnProgress | None = None) -> str:
    """Waits for the job `name`. Returns the name of what it made, or raises its failure.

    `on_progress` gets the job at each change.
    """
    for job in _follow(client, name):
        if on_progress:
            on_progress(job)
    if job.state != job.STATE_SUCCEEDED:
        raise PolicyLensError.from_status(job.error)
    return job.result


def cancel_job(client: Connection, name: str) -> api.Job:
    """Stops the job `name`, unless it has ended, and returns it. Its last checkpoint stays."""
    return client._jobs.CancelJob(api.CancelJobRequest(name=name))


def delete_job(client: Connection, name: str) -> None:
    """Deletes the ended job `name` and its checkpoints. What it made stays."""
    client._jobs.DeleteJob(api.DeleteJobRequest(name=name))


def _follow(client: Connection, name: str) -> Iterator[api.Job]:
    """A job outlives a server's restart, so the watch does too."""
    deadline, reached = 0.0, False
    while True:
        try:
            for job in watch_job(client, name):
                reached = True
                yield job
            return
        except PolicyLensError as error:
            if reached:
                deadline, reached = time.monotonic() + RECONNECT_SECONDS, False
            if error.code != grpc.StatusCode.UNAVAILABLE or time.monotonic() > deadline:
                raise
            time.sleep(0.5)
