"""TrainingService."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from google.protobuf.empty_pb2 import Empty

from policylens.v1 import training_pb2 as api
from policylens.v1.jobs_pb2 import Job, Progress
from policylens.v1.models_pb2 import ImportPolicyRequest
from policylens.v1.training_pb2_grpc import (
    TrainingServiceServicer,
    add_TrainingServiceServicer_to_server,
)
from policylens_server.child import MAX_CHILDREN
from policylens_server.concepts.coco import read_coco
from policylens_server.errors import InvalidInputError, PreconditionError
from policylens_server.models.contract import CURVE
from policylens_server.models.upload import MAX_MODEL_BYTES
from policylens_server.render.curve import curve_events, curve_svg, curve_text
from policylens_server.rpc.host import Host
from policylens_server.rpc.transfer import receive
from policylens_server.storage.annotation_sets import AnnotationSets
from policylens_server.storage.concept_reports import ConceptReports
from policylens_server.threads import ThreadPool
from policylens_server.training import curves
from policylens_server.training.checkpoints import (
    Checkpoints,
    starting_checkpoint,
    sweep_checkpoints,
)
from policylens_server.training.concept_tasks import plan_task, run_task
from policylens_server.training.concepts import plan_concepts
from policylens_server.training.memory import check_memory
from policylens_server.training.plans import make_plan
from policylens_server.training.runner import train
from policylens_server.training.saver import wait_for_last_checkpoint

UPLOAD_THREADS = 2  # each may hold all the frames of an annotation set
CONCEPT_TASKS = 2  # at a time; the rest wait


def mount(host: Host) -> None:
    host.mount(add_TrainingServiceServicer_to_server, TrainingServicer(host), api.DESCRIPTOR)
    host.add_sweep(partial(sweep_checkpoints, host.jobs))
    host.add_workers(Job.KIND_TRAINING, partial(train, host), host.settings.training_workers)


class TrainingServicer(TrainingServiceServicer):
    def __init__(self, host: Host) -> None:
        self.host, self.jobs = host, host.jobs
        self.annotations, self.imports = AnnotationSets(host.store), ThreadPool(MAX_CHILDREN)
        self.uploads = ThreadPool(UPLOAD_THREADS)
        self.concept_tasks, self.concepts = ThreadPool(CONCEPT_TASKS), ConceptReports(host.store)

    def CreateModel(self, request: api.CreateModelRequest, context: object) -> Job:
        plan, config = make_plan(self.host, request)
        check_memory(self.host.settings, config, plan.model)
        description = f"{plan.model_id}: {config.steps:,} steps of {config.environment.id}"
        asked = request.SerializeToString(deterministic=True)
        return self.jobs.submit(Job.KIND_TRAINING, description, plan, request.request_id, asked)

    async def FindConcepts(
        self, request: api.FindConceptsRequest, context: object
    ) -> AsyncIterator[api.FindConceptsResponse]:
        news, loop = asyncio.Queue[Progress | None](), asyncio.get_running_loop()

        def tell(done: float, stage: str) -> None:
            progress = Progress(stage=stage, done=round(100 * done), total=100)
            loop.call_soon_threadsafe(news.put_nowait, progress)

        task = await self.imports.run(plan_task, self.host, request)
        work = asyncio.create_task(self.concept_tasks.run(run_task, task, tell))
        work.add_done_callback(lambda _: news.put_nowait(None))
        try:
            while (progress := await news.get()) is not None:
                yield api.FindConceptsResponse(progress=progress)
            if request.keep:
                await asyncio.to_thread(self.concepts.keep, work.result())
            yield api.FindConceptsResponse(report=work.result())
        finally:
            work.cancel()

    def GetConceptReport(
        self, request: api.GetConceptReportRequest, context: object
    ) -> api.ConceptReport:
        return self.concepts.whole(request.name)

    def ListConceptReports(
        self, request: api.ListConceptReportsRequest, context: object
    ) -> api.ListConceptReportsResponse:
        found, token = self.concepts.page(request.page_size, request.page_token)
        return api.ListConceptReportsResponse(concept_reports=found, next_page_token=token)

    def DeleteConceptReport(
        self, request: api.DeleteConceptReportRequest, context: object
    ) -> Empty:
        self.concepts.delete(self.concepts.id(request.name))
        return Empty()

    def SaveConceptDraft(self, request: api.SaveConceptDraftRequest, context: object) -> Empty:
        self.concepts.save_draft(request.name, request.draft)
        return Empty()

    async def TrainConcepts(
        self, request_iterator: AsyncIterator[ImportPolicyRequest], context: object
    ) -> Job:
        def submit(request: ImportPolicyRequest, upload: Path) -> Job:
            plan = plan_concepts(self.host, request, upload)
            description = f"{plan.model_id}: the concepts of {plan.model.environment.id}"
            return self.jobs.submit(Job.KIND_TRAINING, description, plan, request.request_id)

        async with receive(request_iterator, MAX_MODEL_BYTES) as (first, path):
            return await self.imports.run(submit, first, path)

    def ResumeTraining(self, request: api.ResumeTrainingRequest, context: object) -> Job:
        identifier = self.jobs.collection.id(request.job)
        job = self.jobs.get(identifier)
        if job.kind != Job.KIND_TRAINING or job.state not in (
            Job.STATE_CANCELLED,
            Job.STATE_FAILED,
        ):
            raise PreconditionError(f"{job.name} is not a cancelled or failed training job")
        wait_for_last_checkpoint(self.jobs, job)
        if version := Checkpoints(self.host.store, identifier).registered_version():
            raise PreconditionError(f"{job.name} had finished, and registered version {version}")
        plan = api.TrainingPlan.FromString(self.jobs.collection.read(identifier, "request"))
        checkpoint = starting_checkpoint(self.jobs, identifier, plan)
        plan.resumed_jobs[:] = [identifier, *plan.resumed_jobs] if checkpoint else []

        def hand_over(new_job: str) -> None:
            self.jobs.record_resumption(identifier, new_job)
            if checkpoint:  # a copy, so that the old job can be deleted
                Checkpoints(self.host.store, new_job).save(0, checkpoint)

        asked = f"resume {identifier}".encode()
        return self.jobs.submit(
            job.kind, job.description, plan, request.request_id, asked, hand_over
        )

    def RenderCurve(
        self, request: api.RenderCurveRequest, context: object
    ) -> api.RenderCurveResponse:
        if request.name.startswith("jobs/"):
            identifier = self.jobs.collection.id(request.name)
            self.jobs.get(identifier)
            curve = Checkpoints(self.host.store, identifier).curve()
            if not curve:
                raise PreconditionError(
                    f"{request.name} has no checkpoint of its play yet, and so no curve"
                )
        else:
            _, (text,) = self.host.models.load(request.name, CURVE)
            curve = curves.from_csv(text)
        formats = {
            request.FORMAT_UNSPECIFIED: curves.to_csv,
            request.FORMAT_CSV: curves.to_csv,
            request.FORMAT_SVG: curve_svg,
            request.FORMAT_TEXT: curve_text,
            request.FORMAT_TENSORBOARD: curve_events,
        }
        if request.format not in formats:
            raise InvalidInputError(f"there is no format {request.format}")
        return api.RenderCurveResponse(content=formats[request.format](curve))

    async def UploadAnnotationSet(
        self, request_iterator: AsyncIterator[api.UploadAnnotationSetRequest], context: object
    ) -> api.AnnotationSet:
        async with receive(request_iterator, self.host.settings.max_upload_bytes) as (first, path):
            return await self.uploads.run(
                lambda: self.annotations.add(read_coco(path), first.request_id)
            )

    def GetAnnotationSet(
        self, request: api.GetAnnotationSetRequest, context: object
    ) -> api.AnnotationSet:
        return self.annotations.collection.get(self.annotations.collection.id(request.name))

    def ListAnnotationSets(
        self, request: api.ListAnnotationSetsRequest, context: object
    ) -> api.ListAnnotationSetsResponse:
        found, token = self.annotations.collection.page(request.page_size, request.page_token)
        return api.ListAnnotationSetsResponse(annotation_sets=found, next_page_token=token)

    def DeleteAnnotationSet(
        self, request: api.DeleteAnnotationSetRequest, context: object
    ) -> Empty:
        self.annotations.collection.delete(self.annotations.collection.id(request.name))
        return Empty()
