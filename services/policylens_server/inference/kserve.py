"""The Open Inference Protocol (KServe V2), so that existing tools can call a model."""

import asyncio
import math
from importlib.metadata import version

import numpy as np

from policylens.explanation import Explanation
from policylens.kserve import open_inference_pb2 as api
from policylens.kserve.open_inference_pb2_grpc import GRPCInferenceServiceServicer
from policylens.patches import Pixels
from policylens.v1.inference_pb2 import ExplainOptions
from policylens.v1.models_pb2 import Model
from policylens_server.errors import InvalidInputError, LimitError, NotFoundError
from policylens_server.inference.capacity import Capacity
from policylens_server.inference.episode import explain_once
from policylens_server.inference.model_cache import ModelCache

MAX_BATCH = 256


class KServeServicer(GRPCInferenceServiceServicer):
    def __init__(self, cache: ModelCache, capacity: Capacity) -> None:
        self.cache, self.capacity = cache, capacity

    async def ServerLive(self, request: object, context: object) -> api.ServerLiveResponse:
        return api.ServerLiveResponse(live=True)

    async def ServerReady(self, request: object, context: object) -> api.ServerReadyResponse:
        return api.ServerReadyResponse(ready=True)

    def ServerMetadata(self, request: object, context: object) -> api.ServerMetadataResponse:
        return api.ServerMetadataResponse(name="policylens", version=version("policylens"))

    async def ModelReady(
        self, request: api.ModelReadyRequest, context: object
    ) -> api.ModelReadyResponse:
        try:
            await self.cache.get(_name(request.name, request.version))
        except NotFoundError:
            return api.ModelReadyResponse(ready=False)
        return api.ModelReadyResponse(ready=True)

    async def ModelMetadata(
        self, request: api.ModelMetadataRequest, context: object
    ) -> api.ModelMetadataResponse:
        engine = (await self.cache.get(_name(request.name, request.version))).engine
        model, platform = engine.model, f"onnxruntime_{engine.source.device}"
        reply = api.ModelMetadataResponse(
            name=request.name, versions=[str(model.version)], platform=platform
        )
        reply.inputs.add(name="frames", datatype="UINT8", shape=[-1, -1, *_frame_shape(model)])
        for name, shape in _output_shapes(model).items():
            reply.outputs.add(name=name, datatype=_datatype(name), shape=[-1, *shape])
        return reply

    async def ModelInfer(
        self, request: api.ModelInferRequest, context: object
    ) -> api.ModelInferResponse:
        with self.capacity:
            batcher = await self.cache.get(_name(request.model_name, request.model_version))
            model, shapes = batcher.engine.model, _output_shapes(batcher.engine.model)
            wanted = dict.fromkeys(output.name for output in request.outputs) or shapes
            if unknown := wanted.keys() - shapes.keys():
                raise InvalidInputError(
                    f"there is no output {min(unknown)!r}: use {', '.join(shapes)}"
                )
            games = _read_frames(request, model)[:, -model.history :]
            messages = await asyncio.gather(
                *(explain_once(batcher, list(frames), ExplainOptions()) for frames in games)
            )
        reply = api.ModelInferResponse(
            model_name=request.model_name, model_version=str(model.version), id=request.id
        )
        for name in wanted:  # each is the SDK's attribute of the same name
            values = [getattr(Explanation(message), name) for message in messages]
            reply.outputs.add(
                name=name, datatype=_datatype(name), shape=[len(games), *shapes[name]]
            )
            reply.raw_output_contents.append(
                np.array(values, "<i8" if name == "action" else "<f4").tobytes()
            )
        return reply


def _name(model: str, pinned_version: str) -> str:
    return f"{model}@{pinned_version}" if pinned_version else model


def _datatype(output: str) -> str:
    return "INT64" if output == "action" else "FP32"


def _frame_shape(model: Model) -> list[int]:
    return [model.frame_height, model.frame_width, 3]


def _output_shapes(model: Model) -> dict[str, list[int]]:
    actions, concepts, grid = len(model.actions), len(model.concepts), [model.rows, model.columns]
    return {
        "action": [],
        "value": [],
        "logits": [actions],
        "bias": [actions],
        "concept_votes": [concepts, actions],
        "mask": grid,
        "attention": [*grid, concepts],
        "votes": [*grid, actions],
    }


def _read_frames(request: api.ModelInferRequest, model: Model) -> Pixels:
    described = [(entry.name, entry.datatype, entry.shape[2:]) for entry in request.inputs]
    if described != [("frames", "UINT8", _frame_shape(model))] or min(request.inputs[0].shape) < 1:
        raise InvalidInputError(
            "expected one input, `frames`, of UINT8 with shape [batch, frames, "
            f"{model.frame_height}, {model.frame_width}, 3]"
        )
    shape, contents = request.inputs[0].shape, request.inputs[0].contents.uint_contents
    if shape[0] > MAX_BATCH:
        raise LimitError(f"the batch is {shape[0]:,}; the limit is {MAX_BATCH}")
    if request.raw_input_contents:
        values = np.frombuffer(request.raw_input_contents[0], np.uint8)
    else:
        values = np.array(contents, np.uint32)
    if len(values) != math.prod(shape) or values.max() > 255:
        raise InvalidInputError(f"`frames` does not hold {list(shape)} values from 0 to 255")
    return values.astype(np.uint8, copy=False).reshape(shape)
