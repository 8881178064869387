"""Takes jobs from a queue, and holds a lease on each while it runs."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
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
from policylens_server.threads import ThreadPool

log = logging.getLogger(__name__)
HEARTBEAT_SECONDS = 2.0
MEASURE_SECONDS = 5
GLANCE_SECONDS = 0.01  # the wait for the broker when more jobs may be pending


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

    def report_share(self, done: float, stage: str) -> None:
        """Reports progress from 0 to 1."""
        self.report(Progress(stage=stage, done=round(100 * done), total=100))

    def check_current(self) -> None:
        """Call it before storing a result."""
        if not self.is_current():
            raise PreconditionError("the job was cancelled, or another worker has taken it over")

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
        with self._holding:  # or a late heartbeat could renew a lease that was given up
            if not self._handed_back:
                self.jobs.renew(self.id, self.number, lease)
                self._handed_back = not seconds
        return True


# Does the job and returns the name of what it made. It may be cancelled, or run again after a
# crash, so it keys what it stores by the job's id. It must not block the event loop.
Runner = Callable[[Attempt], Coroutine[Any, Any, str]]


def in_threads(work: Callable[[Attempt], str], workers: int) -> Runner:
    """A runner for work that blocks. Its threads are its own, so no call waits behind a job."""
    threads = ThreadPool(workers)
    return lambda attempt: threads.run(work, attempt)


class Worker:
    def __init__(self, jobs: Jobs, kind: Kind, runner: Runner, shared: bool) -> None:
        """A shared worker takes the store's oldest free job, and the broker only wakes it. Any
        other takes only the jobs that its own broker gives it, and those that it has adopted.
        """
        self.jobs, self.kind, self.runner, self.shared = jobs, kind, runner, shared
        self.queue, self.lease_seconds = queue_of(kind), jobs.settings.lease_seconds
        self.beat_seconds = min(HEARTBEAT_SECONDS, self.lease_seconds / 4)
        self._created: dict[str, int] = {}  # of each pending job, in nanoseconds
        self._adopted: set[str] = set()

    def adopt_pending(self) -> None:
        """Will take up the jobs that are unfinished now, once no other worker holds them."""
        self._adopted = set(self.jobs.pending(self.kind))

    async def run(self) -> None:
        seconds = GLANCE_SECONDS
        while True:
            queued = await self.jobs.broker.dequeue(self.queue, seconds)
            seconds = self.beat_seconds
            try:
                if await self._take(queued):
                    seconds = GLANCE_SECONDS
            except UnavailableError:  # logged by the store; the lease will run out
                continue
            except Exception:  # one job must not take the server down
                log.exception("a %s worker failed", self.queue)

    async def _take(self, queued: str | None) -> bool:
        """Whether it found a job."""
        claiming = asyncio.create_task(asyncio.to_thread(self._claim_any, queued))
        try:
            if attempt := await asyncio.shield(claiming):
                await asyncio.create_task(self._watched_work(attempt))  # with its own log tag
        except asyncio.CancelledError:  # at shutdown, let another worker start at once
            with suppress(RefusedError):
                if attempt := await claiming:
                    await asyncio.to_thread(attempt.hold, 0)
            raise
        return attempt is not None

    def _claim_any(self, queued: str | None) -> Attempt | None:
        for identifier in self._oldest_first() if self.shared else self._own(queued):
            with _skipping_unreadable(identifier):
                if attempt := self._claim(identifier):
                    return attempt
        return None

    def _own(self, queued: str | None) -> Iterator[str]:
        if queued:  # first, since the broker gives it only once
            yield queued
        if self._adopted:
            yield from filter(self._adopted.__contains__, self._oldest_first())

    def _oldest_first(self) -> list[str]:
        pending = self.jobs.pending(self.kind)
        self._created = {key: self._created[key] for key in pending if key in self._created}
        for identifier in set(pending) - set(self._created):
            with _skipping_unreadable(identifier):
                job = self.jobs.collection.get(identifier)
                self._created[identifier] = job.create_time.ToNanoseconds()
        return sorted(self._created, key=self._created.__getitem__)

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
        except (Exception, asyncio.CancelledError) as error:  # the runner's own, not a shutdown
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


@contextmanager
def _skipping_unreadable(identifier: str) -> Iterator[None]:
    try:
        yield
    except NotFoundError:  # still being submitted, or its submission failed halfway
        pass
    except UnavailableError:
        raise
    except RefusedError as error:  # one damaged job must not hold up the rest
        log.error("cannot take up job %s: %s", identifier, error)
