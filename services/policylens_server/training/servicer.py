"""TrainingService."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

from google.protobuf.empty_pb2 import Empty

from policylens.v1 import training_pb2 as api
from policylens.v1.jobs_pb2 import Job
from policylens.v1.training_pb2_grpc import (
    TrainingServiceServicer,
    add_TrainingServiceServicer_to_server,
)
from policylens_server.concepts.coco import read_coco
from policylens_server.errors import InvalidInputError, PreconditionError
from policylens_server.models.registry import CURVE
from policylens_server.render.curve import curve_events, curve_svg, curve_text
from policylens_server.rpc.host import Host
from policylens_server.rpc.transfer import receive
from policylens_server.storage.annotation_sets import AnnotationSets
from policylens_server.training import curves
from policylens_server.training.checkpoints import Checkpoints
from policylens_server.training.plans import make_plan
from policylens_server.training.runner import train


def mount(host: Host) -> None:
    host.mount(add_TrainingServiceServicer_to_server, TrainingServicer(host), api.DESCRIPTOR)
    host.employ(Job.KIND_TRAINING, partial(train, host), host.settings.training_workers)


class TrainingServicer(TrainingServiceServicer):
    def __init__(self, host: Host) -> None:
        self.host, self.jobs = host, host.jobs
        self.annotations = AnnotationSets(host.store)

    def CreateModel(self, request: api.CreateModelRequest, context: object) -> Job:
        plan, config = make_plan(self.host, request)
        description = f"{plan.model_id}: {config.steps:,} steps of {config.environment.id}"
        return self.jobs.submit(Job.KIND_TRAINING, description, plan, request.request_id)

    def ResumeTraining(self, request: api.ResumeTrainingRequest, context: object) -> Job:
        identifier = self.jobs.collection.id(request.job)
        job = self.jobs.get(identifier)
        if job.kind != Job.KIND_TRAINING or job.state not in (
            Job.STATE_CANCELLED,
            Job.STATE_FAILED,
        ):
            raise PreconditionError(f"{job.name} is not a cancelled or failed training job")
        plan = api.TrainingPlan.FromString(self.jobs.collection.read(identifier, "request"))
        plan.resumed_jobs.insert(0, identifier)
        return self.jobs.submit(Job.KIND_TRAINING, job.description, plan, request.request_id)

    def RenderCurve(
        self, request: api.RenderCurveRequest, context: object
    ) -> api.RenderCurveResponse:
        if request.name.startswith("jobs/"):
            identifier = self.jobs.collection.id(request.name)
            self.jobs.get(identifier)
            checkpoint = Checkpoints(self.host.store, identifier).latest()
            if checkpoint is None:
                raise PreconditionError(f"{request.name} has no checkpoint yet, and so no curve")
            curve = checkpoint.curve
        else:
            model = self.host.models.get(request.name)
            curve = curves.from_csv(self.host.models.read(model, CURVE))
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
            return await asyncio.to_thread(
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
