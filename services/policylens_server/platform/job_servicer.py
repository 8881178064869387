"""JobService."""

import asyncio
from collections.abc import AsyncIterator

from google.protobuf.empty_pb2 import Empty

from policylens.v1 import jobs_pb2 as api
from policylens.v1.jobs_pb2_grpc import JobServiceServicer
from policylens_server.platform.jobs import Jobs, has_ended
from policylens_server.platform.shelf import page
from policylens_server.platform.worker import HEARTBEAT_SECONDS


class JobServicer(JobServiceServicer):
    def __init__(self, jobs: Jobs) -> None:
        self.jobs, self.id = jobs, jobs.shelf.id

    def GetJob(self, request: api.GetJobRequest, context: object) -> api.Job:
        return self.jobs.get(self.id(request.name))

    def ListJobs(self, request: api.ListJobsRequest, context: object) -> api.ListJobsResponse:
        ids = self.jobs.shelf.ids()
        jobs, token = page(ids, self.jobs.get, request.page_size, request.page_token)
        return api.ListJobsResponse(jobs=jobs, next_page_token=token)

    async def WatchJob(
        self, request: api.WatchJobRequest, context: object
    ) -> AsyncIterator[api.Job]:
        identifier = self.id(request.name)
        with self.jobs.messenger.subscribe(self.jobs.shelf.name(identifier)) as news:
            job = await asyncio.to_thread(self.jobs.get, identifier)
            yield job
            while not has_ended(job):
                try:
                    # After this much silence, the store has caught up with the last notice.
                    async with asyncio.timeout(1.5 * HEARTBEAT_SECONDS):
                        latest = api.Job.FromString(await news.get())
                except TimeoutError:
                    latest = await asyncio.to_thread(self.jobs.get, identifier)
                if latest != job:
                    job = latest
                    yield job

    def CancelJob(self, request: api.CancelJobRequest, context: object) -> api.Job:
        return self.jobs.cancel(self.id(request.name))

    def DeleteJob(self, request: api.DeleteJobRequest, context: object) -> Empty:
        self.jobs.delete(self.id(request.name))
        return Empty()
