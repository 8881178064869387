"""The Open Inference Protocol (KServe V2), so that existing tools can call a model."""

import asyncio
import math
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens._explanation import Explanation
from policylens.kserve import open_inference_pb2 as api
from policylens.kserve.open_inference_pb2_grpc import GRPCInferenceServiceServicer
from policylens.v1.inference_pb2 import ExplainOptions
from policylens.v1.models_pb2 import Model
from policylens_server.errors import InvalidInputError, LimitError, NotFoundError
from policylens_server.explain.actions import parts_of
from policylens_server.inference.capacity import Capacity
from policylens_server.inference.episode import MAX_REPLAYED, explain_once
from policylens_server.inference.model_cache import ModelCache
from policylens_server.models.contract import grid_of, reads_frames
from policylens_server.policies.screens import screens_of
from policylens_server.policies.states import Observation, State, check_finite

MAX_BATCH = 256
NUMPY_TYPES = {"UINT8": "u1", "INT64": "<i8", "FP32": "<f4", "FP64": "<f8"}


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
        model = (await self.cache.get(_name(request.name, request.version))).engine.model
        reply = api.ModelMetadataResponse(
            name=request.name, versions=[str(model.version)], platform="onnx_onnxv1"
        )
        if reads_frames(model):
            reply.inputs.add(name="frames", datatype="UINT8", shape=[-1, -1, *_frame_shape(model)])
        else:
            steps = [-1] * model.imported.recurrent
            shape = [-1, *steps, len(model.imported.features)]
            reply.inputs.add(name="states", datatype="FP32", shape=shape)
        for name, shape in _output_shapes(model).items():
            reply.outputs.add(name=name, datatype=_datatype(name, model), shape=[-1, *shape])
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
            games = _read_histories(request, model)
            messages = await asyncio.gather(
                *(explain_once(batcher, history, ExplainOptions()) for history in games)
            )
        reply = api.ModelInferResponse(
            model_name=request.model_name, model_version=str(model.version), id=request.id
        )
        for name in wanted:  # each is the SDK's attribute of the same name
            values = [getattr(Explanation(message), name) for message in messages]
            reply.outputs.add(
                name=name, datatype=_datatype(name, model), shape=[len(games), *shapes[name]]
            )
            reply.raw_output_contents.append(
                np.array(values, NUMPY_TYPES[_datatype(name, model)]).tobytes()
            )
        return reply


def _name(model: str, pinned_version: str) -> str:
    return f"{model}@{pinned_version}" if pinned_version else model


def _datatype(output: str, model: Model) -> str:
    return "INT64" if output == "action" and model.imported.outputs != "amounts" else "FP32"


def _frame_shape(model: Model) -> list[int]:
    return [model.frame_height, model.frame_width, 3]


def _output_shapes(model: Model) -> dict[str, list[int]]:
    actions, concepts, grid = len(model.actions), len(model.concepts), [model.rows, model.columns]
    in_parts = model.imported.action_parts or model.imported.outputs == "amounts"
    terms = {
        "action": [len(parts_of(model))] if in_parts else [],
        "value": [],
        "logits": [actions],
        "bias": [actions],
        "concept_votes": [concepts, actions],
    }
    patches = {"mask": grid, "attention": [*grid, concepts], "votes": [*grid, actions]}
    return terms | patches if reads_frames(model) else terms


def _read_histories(request: api.ModelInferRequest, model: Model) -> list[Sequence[Observation]]:
    """What the model reads of each game in the batch."""
    read = MAX_REPLAYED if model.imported.recurrent else model.history
    if (
        batch := max((size for one in request.inputs for size in one.shape[:1]), default=0)
    ) > MAX_BATCH:
        raise LimitError(f"the batch is {batch:,}; the limit is {MAX_BATCH}")
    games = _read_frames(request, model) if reads_frames(model) else _read_states(request, model)
    if model.imported.recurrent and games.shape[1] > read:
        raise LimitError(f"a call can replay {read:,} steps at most")
    if reads_frames(model):
        return [screens_of(frames[-read:], grid_of(model)) for frames in games]
    return [[State(check_finite(state, model)) for state in states[-read:]] for states in games]


def _read_frames(request: api.ModelInferRequest, model: Model) -> NDArray[Any]:
    described = [(entry.name, entry.datatype, entry.shape[2:]) for entry in request.inputs]
    if described != [("frames", "UINT8", _frame_shape(model))] or min(request.inputs[0].shape) < 1:
        raise InvalidInputError(
            "expected one input, `frames`, of UINT8 with shape [batch, frames, "
            f"{model.frame_height}, {model.frame_width}, 3]"
        )
    shape, contents = request.inputs[0].shape, request.inputs[0].contents.uint_contents
    if request.raw_input_contents:
        values = np.frombuffer(request.raw_input_contents[0], np.uint8)
    else:
        values = np.array(contents, np.uint32)
    if len(values) != math.prod(shape) or values.max() > 255:
        raise InvalidInputError(f"`frames` does not hold {list(shape)} values from 0 to 255")
    return values.astype(np.uint8, copy=False).reshape(shape)


def _read_states(request: api.ModelInferRequest, model: Model) -> NDArray[Any]:
    """[batch, steps, features]."""
    features, inputs = len(model.imported.features), request.inputs
    fits = len(inputs) == 1 and inputs[0].datatype in ("FP32", "FP64")
    shape = inputs[0].shape if fits else []
    if len(shape) not in (2, 3) or shape[-1] != features or min(shape) < 1:
        raise InvalidInputError(
            f"expected one input, `states`, of FP32 or FP64 with shape [batch, {features}] or "
            f"[batch, steps, {features}]"
        )
    kind, contents = np.dtype(NUMPY_TYPES[inputs[0].datatype]), inputs[0].contents
    listed = contents.fp32_contents or contents.fp64_contents
    raw = (
        request.raw_input_contents[0]
        if request.raw_input_contents
        else np.array(listed, kind).tobytes()
    )
    if len(raw) != math.prod(shape) * kind.itemsize:
        raise InvalidInputError(f"`states` does not hold {list(shape)} values")
    return np.frombuffer(raw, kind).astype(np.float64).reshape(shape[0], -1, features)
