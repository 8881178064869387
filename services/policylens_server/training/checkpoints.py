"""A training job's checkpoints. They live under the job, and are deleted with it."""

import logging
from contextlib import suppress
from dataclasses import dataclass

from google.protobuf.wrappers_pb2 import Int64Value

from policylens.v1.jobs_pb2 import Job
from policylens.v1.training_pb2 import TrainingPlan
from policylens_server.cancellation import check_cancelled
from policylens_server.errors import CorruptDataError, NotFoundError, PreconditionError
from policylens_server.jobs.records import Jobs
from policylens_server.models.contract import CONFIG, CURVE
from policylens_server.storage.collection import Collection
from policylens_server.storage.store import Store
from policylens_server.training import curves

log = logging.getLogger(__name__)
STATE = "state.safetensors"
# What replaces the checkpoints once the model is registered. It has the model's version, where a
# checkpoint has its steps, and only the curve. Its id sorts after theirs.
FINAL = "final"


@dataclass(frozen=True)
class Checkpoint:
    steps: int
    state: bytes
    curve: curves.Curve
    config: str = ""  # if the job found its own concepts, since another search may find others


class Checkpoints:
    def __init__(self, store: Store, job: str) -> None:
        self.collection = Collection(store, f"jobs/{job}/checkpoints", "checkpoint", Int64Value)

    def exist(self) -> bool:
        return bool(self.collection.ids())

    def latest(self) -> Checkpoint | None:
        if found := self._newest_with(CONFIG, STATE, CURVE) or self._newest_with(STATE, CURVE):
            steps, (*config, state, curve) = found
            return Checkpoint(steps, state, curves.from_csv(curve), b"".join(config).decode())
        return None

    def curve(self) -> curves.Curve | None:
        found = self._newest_with(CURVE)
        return curves.from_csv(found[1][0]) if found else None

    def save(self, attempt: int, checkpoint: Checkpoint) -> None:
        # Ids sort by attempt first, so a worker that has lost the job cannot displace the
        # checkpoints of the one that took it over.
        identifier = f"{attempt:06}-{checkpoint.steps:012}"
        contents = {STATE: checkpoint.state, CURVE: curves.to_csv(checkpoint.curve)}
        if checkpoint.config:
            contents[CONFIG] = checkpoint.config.encode()
        self.collection.create(identifier, Int64Value(value=checkpoint.steps), contents)
        self._keep_newest(2)  # in case the newest is damaged

    def finish(self, version: int, curve: curves.Curve) -> None:
        """Drops all but the curve, since the registered model has the weights."""
        self.collection.create(FINAL, Int64Value(value=version), {CURVE: curves.to_csv(curve)})
        self._keep_newest(1)

    def registered_version(self) -> int:
        """0 until `finish`."""
        with suppress(NotFoundError):
            return self.collection.get(FINAL).value
        return 0

    def _keep_newest(self, count: int) -> None:
        for older in self.collection.ids()[:-count]:
            with suppress(NotFoundError):
                self.collection.delete(older)

    def _newest_with(self, *files: str) -> tuple[int, list[bytes]] | None:
        tried: set[str] = set()
        while untried := set(self.collection.ids()) - tried:
            tried.add(identifier := max(untried))
            try:
                contents = [self.collection.read(identifier, file) for file in files]
                return self.collection.get(identifier).value, contents
            except NotFoundError:  # it lacks the file, or a newer one has replaced it
                continue
            except CorruptDataError as error:
                log.error("passing over a checkpoint: %s", error)
        return None


def starting_checkpoint(jobs: Jobs, job: str, plan: TrainingPlan) -> Checkpoint | None:
    """The job's latest, or else that of a job which it resumes. None if there never was one."""
    damaged = False
    for identifier in (job, *plan.resumed_jobs):
        checkpoints = Checkpoints(jobs.store, identifier)
        if checkpoint := checkpoints.latest():
            return checkpoint
        damaged |= checkpoints.exist()
        try:
            jobs.collection.get(identifier)
        except NotFoundError:
            raise PreconditionError(
                f"job {identifier} has been deleted with its checkpoints, so the run cannot go on"
            ) from None
    if damaged:
        raise CorruptDataError(f"every checkpoint of job {job} is damaged in the store")
    return None


def sweep_checkpoints(jobs: Jobs) -> None:
    """Drops those of jobs that succeeded: a crash can leave them, and version 0.1.0 kept them."""
    for identifier in jobs.collection.ids():
        check_cancelled()
        checkpoints = Checkpoints(jobs.store, identifier)
        if checkpoints.collection.ids() in ([], [FINAL]):
            continue
        with suppress(NotFoundError, CorruptDataError, PreconditionError):
            job = jobs.get(identifier)
            if job.state == Job.STATE_SUCCEEDED and (curve := checkpoints.curve()):
                checkpoints.finish(int(job.result.partition("@")[2]), curve)
