"""When a running job stores its checkpoints: every so often, and once more when it stops."""

import threading
import time
from contextlib import suppress
from dataclasses import replace

from policylens.v1.jobs_pb2 import Job
from policylens_server.errors import NotFoundError
from policylens_server.jobs.records import Jobs
from policylens_server.jobs.worker import HEARTBEAT_SECONDS, Attempt
from policylens_server.training.checkpoints import Checkpoint, Checkpoints

# A worker hears of a cancellation at its next heartbeat, and then has a checkpoint to store.
LONGEST_WAIT_SECONDS = 5 * HEARTBEAT_SECONDS


class Saver:
    def __init__(self, attempt: Attempt, checkpoints: Checkpoints, seconds: float) -> None:
        self._attempt, self._checkpoints, self._seconds = attempt, checkpoints, seconds
        self._due = time.monotonic() + seconds
        self._unsaved: Checkpoint | None = None
        self._lock = threading.Lock()  # a cancelled task's thread may still be in `offer`

    def offer(self, checkpoint: Checkpoint, urgent: bool) -> None:
        with self._lock:
            self._unsaved = checkpoint
            if urgent or time.monotonic() >= self._due:
                self._save()

    def discard(self) -> None:
        self._unsaved = None

    def close(self) -> None:
        """Stores the latest checkpoint. If the job was cancelled, it can then be resumed."""
        jobs, job, attempt = self._attempt.jobs, self._attempt.id, self._attempt.number
        with self._lock, suppress(NotFoundError):
            self._save()
            if jobs.get(job).state == Job.STATE_CANCELLED:
                jobs.renew(job, attempt, replace(jobs.lease(job, attempt), expires=0))

    def _save(self) -> None:
        """Not for a job that was deleted or taken over. A cancelled one is still this worker's."""
        attempt = self._attempt
        with suppress(NotFoundError):
            if self._unsaved and attempt.jobs.get(attempt.id).attempts == attempt.number:
                self._checkpoints.save(attempt.number, self._unsaved)
        self._unsaved, self._due = None, time.monotonic() + self._seconds


def wait_for_last_checkpoint(jobs: Jobs, job: Job) -> None:
    """Until the worker of a job that was just cancelled gives up its lease, or seems to be dead."""
    if job.state != Job.STATE_CANCELLED or not job.attempts:
        return
    deadline, identifier = time.time() + LONGEST_WAIT_SECONDS, jobs.collection.id(job.name)
    while time.time() < min(deadline, jobs.lease(identifier, job.attempts).expires):
        time.sleep(0.1)
