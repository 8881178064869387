"""Job records. The store has no conditional update, so each key that two processes might write
can be created only once.

jobs/{id}.json            the job as it was submitted
jobs/{id}/attempts/{n}    claimed by one worker, which rewrites it as its lease
jobs/{id}/outcome         success, failure or cancellation: whichever came first
pending/{kind}/{id}       exists until then, so that workers need not read every job
jobs/{id}/resumed         the id of the job that went on from this one
"""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, TypeAlias

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc import code_pb2, status_pb2

from policylens.v1.jobs_pb2 import Job, Progress
from policylens_server.errors import CorruptDataError, LimitError, NotFoundError, PreconditionError
from policylens_server.jobs.broker import Broker
from policylens_server.settings import Settings
from policylens_server.storage.collection import Collection
from policylens_server.storage.store import Store

Kind: TypeAlias = Job.Kind.ValueType


@dataclass(frozen=True)
class Lease:
    expires: float  # seconds since the epoch; 0 once its worker has handed the job back
    progress: dict[str, Any] = field(default_factory=dict)


def queue_of(kind: Kind) -> str:
    return Job.Kind.Name(kind).removeprefix("KIND_").lower()


def has_ended(job: Job) -> bool:
    return job.state not in (Job.STATE_QUEUED, Job.STATE_RUNNING)


class Jobs:
    def __init__(self, store: Store, broker: Broker, settings: Settings) -> None:
        self.store, self.broker, self.settings = store, broker, settings
        self.collection = Collection(store, "jobs", "job", Job)

    def submit(
        self,
        kind: Kind,
        description: str,
        request: Message,
        request_id: str = "",
        asked: bytes | None = None,
        prepare: Callable[[str], None] = lambda identifier: None,
    ) -> Job:
        """Queues `request` for a worker. A retry with the same `request_id` gets the same job.

        `asked` identifies the caller's request, where `request` may differ between retries.
        `prepare` gets the job's id before any worker can see the job.
        """
        queue = queue_of(kind)

        def make_pending(identifier: str) -> None:
            others = set(self.pending(kind)) - {identifier}
            if len(others) >= self.settings.max_queued_jobs:
                raise LimitError(f"{len(others)} {queue} jobs are waiting, which is the limit")
            prepare(identifier)
            self.store.put(f"pending/{queue}/{identifier}", b"")

        job = Job(kind=kind, description=description, state=Job.STATE_QUEUED)
        job.create_time.GetCurrentTime()
        files = {"request": request.SerializeToString()}
        request_id = request_id and f"{queue}/{request_id}"
        job = self.collection.add(job, files, request_id, asked, make_pending)
        identifier = self.collection.id(job.name)
        self.broker.enqueue(queue, identifier)
        with suppress(NotFoundError):  # deleted since
            return self.get(identifier)
        return job

    def get(self, identifier: str) -> Job:
        job = self.collection.get(identifier)
        job.state, job.attempts = Job.STATE_QUEUED, self.attempts(identifier)
        if job.attempts:
            lease = self.lease(identifier, job.attempts)
            json_format.ParseDict(lease.progress, job.progress, ignore_unknown_fields=True)
            if lease.expires > time.time():
                job.state = Job.STATE_RUNNING
        if (outcome := self.store.get(f"jobs/{identifier}/outcome")) is not None:
            with suppress(DecodeError):
                job.MergeFromString(outcome)
            if not has_ended(job):
                raise CorruptDataError(f"the outcome of job {identifier} is damaged in the store")
            if job.kind == Job.KIND_TRAINING and not job.result:
                job.resumed_as = self._resumed_as(identifier)
        elif job.state == Job.STATE_QUEUED:
            self.collection.get(identifier)  # a job that is being deleted has lost its outcome too
        return job

    def record_resumption(self, identifier: str, new_job: str) -> None:
        """Refuses a second, which would train the same model twice."""
        if (earlier := self._resumed_as(identifier)) not in ("", self.collection.name(new_job)):
            raise PreconditionError(f"job {identifier} has been resumed already, as {earlier}")
        self.store.put(f"jobs/{identifier}/resumed", new_job.encode())

    def _resumed_as(self, identifier: str) -> str:
        """Empty if it never was, or if the later job has been deleted."""
        later = (self.store.get(f"jobs/{identifier}/resumed") or b"").decode(errors="replace")
        return f"jobs/{later}" if later and self.store.get(f"jobs/{later}.json") else ""

    def pending(self, kind: Kind) -> list[str]:
        return self.store.names(f"pending/{queue_of(kind)}")

    def attempts(self, identifier: str) -> int:
        return len(self.store.names(f"jobs/{identifier}/attempts"))

    def lease(self, identifier: str, attempt: int) -> Lease:
        """A damaged one has expired."""
        try:
            fields = json.loads(self.store.get(_lease_key(identifier, attempt)) or b"")
            json_format.ParseDict(fields["progress"], Progress(), ignore_unknown_fields=True)
            return Lease(float(fields["expires"]), fields["progress"])
        except (ValueError, KeyError, TypeError, json_format.ParseError):
            return Lease(0)

    def claim(self, identifier: str, attempt: int) -> bool:
        lease = Lease(time.time() + self.settings.lease_seconds)
        return self.store.create(_lease_key(identifier, attempt), _encode(lease))

    def renew(self, identifier: str, attempt: int, lease: Lease) -> None:
        self.store.put(_lease_key(identifier, attempt), _encode(lease))

    def end(self, identifier: str, outcome: Job) -> Job:
        """Records the state, and the result or error, unless the job has ended already."""
        outcome.end_time.GetCurrentTime()
        self.store.create(f"jobs/{identifier}/outcome", outcome.SerializeToString())
        job = self.get(identifier)
        self.forget(job.kind, identifier)
        self.broker.publish(job.name, job.SerializeToString())
        return job

    def forget(self, kind: Kind, identifier: str) -> None:
        self.store.delete(f"pending/{queue_of(kind)}/{identifier}")

    def cancel(self, identifier: str) -> Job:
        self.collection.get(identifier)
        error = status_pb2.Status(code=code_pb2.CANCELLED, message="the job was cancelled")
        return self.end(identifier, Job(state=Job.STATE_CANCELLED, error=error))

    def delete(self, identifier: str) -> None:
        with suppress(CorruptDataError):  # a damaged one cannot be cancelled
            if not has_ended(self.get(identifier)):
                raise PreconditionError(f"job {identifier} has not ended: cancel it first")
        self.collection.delete(identifier)
        self.store.delete_folder(f"jobs/{identifier}")  # no later job has the same id


def _lease_key(identifier: str, attempt: int) -> str:
    return f"jobs/{identifier}/attempts/{attempt}"


def _encode(lease: Lease) -> bytes:
    return json.dumps(asdict(lease)).encode()
