"""Calls of JobService."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import grpc

from policylens._connection import Connection, all_pages
from policylens._progress import given_or_shown, job_progress
from policylens.v1 import jobs_pb2 as api
from policylens_common.errors import PolicyLensError

OnProgress = Callable[[api.Job], None]
RECONNECT_SECONDS = 120  # how long `wait` goes on trying a server that it has lost


def get_job(client: Connection, name: str) -> api.Job:
    """A job, with its state and progress.

    Args:
        name: `jobs/{id}`, or its id.

    Example:
        >>> client.get_job(job.name).progress.stage
    """
    return client._jobs.GetJob(api.GetJobRequest(name=name))


def list_jobs(client: Connection) -> list[api.Job]:
    """Every job that this key may see, oldest first.

    Example:
        >>> [job.description for job in client.list_jobs()]
    """
    jobs = all_pages(client._jobs.ListJobs, api.ListJobsRequest(), "jobs")
    return sorted(jobs, key=lambda job: job.create_time.ToNanoseconds())


def watch_job(client: Connection, name: str) -> Iterator[api.Job]:
    """A job, now and at each change until it ends. Stopping leaves it running.

    Args:
        name: `jobs/{id}`, or its id.

    Example:
        >>> for news in client.watch_job(job.name):
        ...     print(news.progress.done)
    """
    return client._jobs.WatchJob(api.WatchJobRequest(name=name))


def wait(client: Connection, name: str, on_progress: OnProgress | None = None) -> str:
    """Waits for a job. Returns the name of what it made, or raises its failure.

    An interrupt leaves a server's job running, but cancels that of a `local()` client.

    Args:
        name: `jobs/{id}`, or its id.
        on_progress: Gets the job at each change.

    Example:
        >>> summary = client.get_summary(client.wait(client.start_summary(frame).name))
    """
    if client._private:  # nobody else could watch or stop it
        return finish(client, name, on_progress)
    return _result(client, name, on_progress)


def finish(client: Connection, name: str, on_progress: OnProgress | None) -> str:
    """As `wait`, for a call that started the job itself: an interrupt cancels it."""
    try:
        return _result(client, name, on_progress)
    except KeyboardInterrupt:
        with suppress(PolicyLensError):
            cancel_job(client, name)
        raise


def cancel_job(client: Connection, name: str) -> api.Job:
    """Stops a job, unless it has ended, and returns it. Its last checkpoint stays.

    Args:
        name: `jobs/{id}`, or its id.

    Example:
        >>> client.cancel_job(job.name)
    """
    return client._jobs.CancelJob(api.CancelJobRequest(name=name))


def delete_job(client: Connection, name: str) -> None:
    """Deletes an ended job and its checkpoints. What it made stays.

    Args:
        name: `jobs/{id}`, or its id.

    Example:
        >>> client.delete_job(job.name)
    """
    client._jobs.DeleteJob(api.DeleteJobRequest(name=name))


def _result(client: Connection, name: str, on_progress: OnProgress | None) -> str:
    with given_or_shown(on_progress, job_progress) as tell:
        for job in _follow(client, name):
            if tell:
                tell(job)
    if job.state != job.STATE_SUCCEEDED:
        raise PolicyLensError.from_status(job.error)
    return job.result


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
            is_lost = error.code == grpc.StatusCode.UNAVAILABLE and not client._private
            if not is_lost or time.monotonic() > deadline:
                raise
            time.sleep(0.5)
