"""JobService. A caller reaches only the kinds of job that its scopes could create."""

import asyncio
from collections.abc import AsyncIterator

from google.protobuf.empty_pb2 import Empty

from policylens.v1 import jobs_pb2 as api
from policylens.v1.jobs_pb2_grpc import JobServiceServicer
from policylens_server.errors import UnavailableError
from policylens_server.jobs.records import Jobs, has_ended
from policylens_server.jobs.worker import HEARTBEAT_SECONDS
from policylens_server.rpc.access import CALLER
from policylens_server.rpc.scopes import ADMIN, SUMMARIZE, TRAIN
from policylens_server.storage.pages import page

SCOPE_OF_KIND = {
    api.Job.KIND_TRAINING: TRAIN,
    api.Job.KIND_SUMMARY: SUMMARIZE,
    api.Job.KIND_DIAGNOSIS: SUMMARIZE,
    api.Job.KIND_COMPARISON: SUMMARIZE,
    api.Job.KIND_CHECK: SUMMARIZE,
}


class JobServicer(JobServiceServicer):
    def __init__(self, jobs: Jobs, stopping: asyncio.Event) -> None:
        self.jobs, self.stopping = jobs, stopping

    def GetJob(self, request: api.GetJobRequest, context: object) -> api.Job:
        return self.jobs.get(self._allowed(request.name))

    def ListJobs(self, request: api.ListJobsRequest, context: object) -> api.ListJobsResponse:
        ids = self.jobs.collection.ids()
        jobs, token = page(ids, self.jobs.get, request.page_size, request.page_token)
        visible = [job for job in jobs if CALLER.get().may(_scope(job))]
        return api.ListJobsResponse(jobs=visible, next_page_token=token)

    async def WatchJob(
        self, request: api.WatchJobRequest, context: object
    ) -> AsyncIterator[api.Job]:
        identifier = await asyncio.to_thread(self._allowed, request.name)
        with self.jobs.broker.subscribe(self.jobs.collection.name(identifier)) as news:
            job = await asyncio.to_thread(self.jobs.get, identifier)
            yield job
            while not has_ended(job):
                if self.stopping.is_set():  # a job can outlast any grace period
                    raise UnavailableError("this server is stopping; the job goes on without it")
                try:
                    # With no notice for this long, read the store, which is up to date by then.
                    async with asyncio.timeout(1.5 * HEARTBEAT_SECONDS):
                        latest = api.Job.FromString(await news.get())
                except TimeoutError:
                    latest = await asyncio.to_thread(self.jobs.get, identifier)
                if latest != job:
                    job = latest
                    yield job

    def CancelJob(self, request: api.CancelJobRequest, context: object) -> api.Job:
        return self.jobs.cancel(self._allowed(request.name))

    def DeleteJob(self, request: api.DeleteJobRequest, context: object) -> Empty:
        self.jobs.delete(self._allowed(request.name))
        return Empty()

    def _allowed(self, name: str) -> str:
        """The job's id."""
        identifier, caller = self.jobs.collection.id(name), CALLER.get()
        if not caller.may(ADMIN):  # an admin skips this, and so can delete a damaged job
            caller.require(_scope(self.jobs.collection.get(identifier)))
        return identifier


def _scope(job: api.Job) -> str:
    return SCOPE_OF_KIND.get(job.kind, ADMIN)
