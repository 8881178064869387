"""Takes jobs from a queue, and holds a lease on each while it runs."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from google.protobuf import json_format

from policylens.v1.jobs_pb2 import Job, Progress
from policylens_server.errors import (
    CorruptDataError,
    NotFoundError,
    PreconditionError,
    RefusedError,
    UnavailableError,
)
from policylens_server.jobs.records import Jobs, Kind, Lease, has_ended, queue_of
from policylens_server.statuses import status_of
from policylens_server.telemetry import logs, metrics

log = logging.getLogger(__name__)
HEARTBEAT_SECONDS = 2.0
MEASURE_SECONDS = 5
ABANDONED_SECONDS = 600  # a place in the queue that has had no job for this long never will


class Attempt:
    """One worker's turn at a job."""

    def __init__(self, jobs: Jobs, job: Job, request: bytes) -> None:
        self.jobs, self.job, self.request = jobs, job, request
        self.id, self.number = jobs.collection.id(job.name), job.attempts
        self.progress = job.progress
        self._holding, self._handed_back = threading.Lock(), False

    def report(self, progress: Progress) -> None:
        """Tells the job's watchers. Any thread may call it."""
        self.progress = progress
        news = Job()
        news.CopyFrom(self.job)
        news.progress.CopyFrom(progress)
        self.jobs.broker.publish(news.name, news.SerializeToString())

    def is_current(self) -> bool:
        """False once the job is cancelled, or another worker has taken it over."""
        try:
            job = self.jobs.get(self.id)
        except NotFoundError:
            return False
        return job.attempts == self.number and not has_ended(job)

    def hold(self, seconds: float) -> bool:
        """Extends the lease, or with 0 hands the job back. False if the job is no longer ours."""
        if not self.is_current():
            log.info("%s: no longer this worker's", self.job.name)
            return False
        lease = Lease(seconds and time.time() + seconds, json_format.MessageToDict(self.progress))
        with self._holding:  # a heartbeat still in its thread must not undo a handing back
            if not self._handed_back:
                self.jobs.renew(self.id, self.number, lease)
                self._handed_back = not seconds
        return True


# Does the job and returns the name of what it made. It may be cancelled, or run again after a
# crash, so it keys what it stores by the job's id. It must not block the event loop.
Runner = Callable[[Attempt], Coroutine[Any, Any, str]]


class Worker:
    def __init__(self, jobs: Jobs, kind: Kind, runner: Runner, adopts: bool) -> None:
        """With `adopts`, it also runs the jobs that the queue has lost or a worker has left."""
        self.jobs, self.kind, self.runner, self.adopts = jobs, kind, runner, adopts
        self.queue, self.lease_seconds = queue_of(kind), jobs.settings.lease_seconds
        self.beat_seconds = min(HEARTBEAT_SECONDS, self.lease_seconds / 4)
        self._missed: dict[str, float] = {}  # when each was first found to have no job

    async def run(self) -> None:
        while True:
            queued = await self.jobs.broker.dequeue(self.queue, self.beat_seconds)
            try:
                await self._take(queued)
            except UnavailableError:  # logged by the store; the lease will run out
                continue
            except Exception:  # one job must not take the server down
                log.exception("a %s worker failed", self.queue)

    async def _take(self, queued: str | None) -> None:
        claiming = asyncio.create_task(asyncio.to_thread(self._claim_any, queued))
        try:
            if attempt := await asyncio.shield(claiming):
                await asyncio.create_task(self._watched_work(attempt))  # with its own log tag
        except asyncio.CancelledError:  # at shutdown, let another worker start at once
            with suppress(RefusedError):
                if attempt := await claiming:
                    await asyncio.to_thread(attempt.hold, 0)
            raise

    def _claim_any(self, queued: str | None) -> Attempt | None:
        left = self.jobs.pending(self.kind) if self.adopts and not queued else []
        self._missed = {key: self._missed[key] for key in left if key in self._missed}
        for identifier in [queued] if queued else left:
            try:
                if attempt := self._claim(identifier):
                    return attempt
            except NotFoundError:  # still being submitted, or its submission failed halfway
                first = self._missed.setdefault(identifier, time.monotonic())
                if time.monotonic() > first + ABANDONED_SECONDS:
                    self.jobs.forget(self.kind, identifier)
            except UnavailableError:
                raise
            except RefusedError as error:  # one damaged job must not hold up the rest
                log.error("cannot take up job %s: %s", identifier, error)
        return None

    def _claim(self, identifier: str) -> Attempt | None:
        job = self.jobs.get(identifier)
        if has_ended(job):
            self.jobs.forget(self.kind, identifier)
        if job.state != Job.STATE_QUEUED:
            return None
        lost = sum(self.jobs.lease(identifier, n + 1).expires > 0 for n in range(job.attempts))
        try:
            if lost >= self.jobs.settings.max_attempts:
                raise PreconditionError(f"{lost} workers died while running this job")
            request = self.jobs.collection.read(identifier, "request")
        except (PreconditionError, CorruptDataError) as error:
            self.jobs.end(identifier, Job(state=Job.STATE_FAILED, error=status_of(error)))
            return None
        job.state, job.attempts = Job.STATE_RUNNING, job.attempts + 1
        return (
            Attempt(self.jobs, job, request) if self.jobs.claim(identifier, job.attempts) else None
        )

    async def _watched_work(self, attempt: Attempt) -> None:
        logs.tag(job_id=attempt.id)
        log.info("%s: attempt %d", attempt.job.name, attempt.number)
        metrics.RUNNING_JOBS.add(1, self.queue)
        try:
            await self._work(attempt)
        finally:
            metrics.RUNNING_JOBS.add(-1, self.queue)
            metrics.JOB_PROGRESS.remove(self.queue, attempt.id)

    async def _work(self, attempt: Attempt) -> None:
        attempt.report(attempt.progress)
        work = asyncio.create_task(self.runner(attempt))
        try:
            while not (await asyncio.wait([work], timeout=self.beat_seconds))[0]:
                done = attempt.progress.done / (attempt.progress.total or 1)
                metrics.JOB_PROGRESS.set(done, self.queue, attempt.id)
                with suppress(UnavailableError):  # a short outage must not stop the work
                    if not await asyncio.to_thread(attempt.hold, self.lease_seconds):
                        return
        finally:
            if work.cancel():
                await asyncio.wait([work])
        try:
            outcome = Job(state=Job.STATE_SUCCEEDED, result=work.result())
        except UnavailableError:
            raise
        except Exception as error:
            outcome = Job(state=Job.STATE_FAILED, error=status_of(error))
        if await asyncio.to_thread(attempt.hold, self.lease_seconds):
            job = await asyncio.to_thread(self.jobs.end, attempt.id, outcome)
            state = Job.State.Name(job.state).removeprefix("STATE_").lower()
            metrics.JOBS_ENDED.add(1, self.queue, state)
            log.info("%s %s: %s", job.name, state, job.result or job.error.message)


async def measure_queue(jobs: Jobs, kind: Kind) -> None:
    metrics.RUNNING_JOBS.add(0, queue_of(kind))
    while True:
        with suppress(UnavailableError):
            pending = await asyncio.to_thread(jobs.pending, kind)
            metrics.PENDING_JOBS.set(len(pending), queue_of(kind))
        await asyncio.sleep(MEASURE_SECONDS)
