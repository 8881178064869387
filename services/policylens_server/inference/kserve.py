"""The Open Inference Protocol (KServe V2), so that existing tools can call a model."""

import math
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
from google.protobuf.field_mask_pb2 import FieldMask
from numpy.typing import NDArray

from policylens.kserve import open_inference_pb2 as api
from policylens.kserve.open_inference_pb2_grpc import GRPCInferenceServiceServicer
from policylens.v1.inference_pb2 import ExplainOptions
from policylens_server.errors import InvalidInputError, LimitError, NotFoundError
from policylens_server.inference.answers import Answers, Question
from policylens_server.inference.capacity import Admission
from policylens_server.inference.episode import off_loop_if, steps_to_replay
from policylens_server.inference.model_cache import ModelCache
from policylens_server.policies.games import Games
from policylens_server.policies.policy import Detail, Policy
from policylens_server.policies.reader import Reader

MAX_BATCH = 256
NUMPY_TYPES = {"UINT8": "u1", "INT64": "<i8", "FP32": "<f4", "FP64": "<f8"}
INPUT_TYPES = {"frames": ("UINT8",), "states": ("FP32", "FP64")}
OF_PATCHES = ("mask", "attention", "votes")


class KServeServicer(GRPCInferenceServiceServicer):
    def __init__(self, cache: ModelCache, admission: Admission) -> None:
        self.cache, self.admission = cache, admission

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
        policy = (await self.cache.get(_name(request.name, request.version))).policy
        reply = api.ModelMetadataResponse(
            name=request.name, versions=[str(policy.model.version)], platform="onnx_onnxv1"
        )
        reader = policy.reader(1)
        steps = [-1] if reader.name == "frames" or policy.recurrent else []
        shape = [-1, *steps, *reader.observations.shape[1:]]
        reply.inputs.add(name=reader.name, datatype=INPUT_TYPES[reader.name][0], shape=shape)
        for name, shape in _output_shapes(policy).items():
            reply.outputs.add(name=name, datatype=_datatype(name, policy), shape=[-1, *shape])
        return reply

    async def ModelInfer(
        self, request: api.ModelInferRequest, context: object
    ) -> api.ModelInferResponse:
        with self.admission.calls:
            batcher = await self.cache.get(_name(request.model_name, request.model_version))
            policy, shapes = batcher.policy, _output_shapes(batcher.policy)
            wanted = dict.fromkeys(output.name for output in request.outputs) or shapes
            if unknown := wanted.keys() - shapes.keys():
                raise InvalidInputError(
                    f"there is no output {min(unknown)!r}: use {', '.join(shapes)}"
                )
            fields = FieldMask(paths=["patches" if name in OF_PATCHES else name for name in wanted])
            question = Question(policy, ExplainOptions(read_mask=fields))
            histories = _read_input(request, policy.reader(1))
            first = "first" in request.parameters and request.parameters["first"].bool_param
            steps = histories.swapaxes(0, 1)[-steps_to_replay(policy, histories.shape[1], first) :]
            with self.admission.memory_for(policy, len(histories)):
                games = Games(policy, len(histories))
                for number, observations in enumerate(steps, 1):
                    detail = question.detail if number == len(steps) else Detail.MEMORY
                    await off_loop_if(games.count > 1, partial(games.read_array, observations))
                    await batcher.step(games, detail)
                    games.raise_refusal()
        answers = question.answer(games)
        reply = api.ModelInferResponse(
            model_name=request.model_name, model_version=str(policy.model.version), id=request.id
        )
        for name in wanted:
            datatype = _datatype(name, policy)
            reply.outputs.add(name=name, datatype=datatype, shape=[games.count, *shapes[name]])
            values = _output(name, answers).astype(NUMPY_TYPES[datatype])
            reply.raw_output_contents.append(values.tobytes())
        return reply


def _name(model: str, pinned_version: str) -> str:
    return f"{model}@{pinned_version}" if pinned_version else model


def _datatype(output: str, policy: Policy) -> str:
    return "INT64" if output == "action" and not policy.actions.amounts else "FP32"


def _output_shapes(policy: Policy) -> dict[str, list[int]]:
    model = policy.model
    actions, concepts, grid = len(model.actions), len(model.concepts), [model.rows, model.columns]
    terms = {
        "action": [len(policy.actions.parts)] if policy.actions.is_array else [],
        "value": [],
        "logits": [actions],
        "bias": [actions],
        "concept_votes": [concepts, actions],
    }
    patches = {"mask": grid, "attention": [*grid, concepts], "votes": [*grid, actions]}
    return terms | patches if model.rows else terms


def _output(name: str, answers: Answers) -> NDArray[Any]:
    if name == "action":
        return answers.columns.get("action_parts", answers.chosen)
    if name not in OF_PATCHES:
        return answers.columns[name]
    model, seen = answers.games.policy.model, answers.decisions.seen
    by_slot = seen.gates[:, -1] if name == "mask" else getattr(seen, name)
    dense = np.zeros((len(by_slot), model.rows * model.columns, *by_slot.shape[2:]), np.float32)
    games, slots = seen.gates[:, -1].nonzero()
    dense[games, seen.places[games, -1, slots]] = by_slot[games, slots]
    return dense


def _read_input(request: api.ModelInferRequest, reader: Reader) -> NDArray[Any]:
    """[batch, steps, ...]. States of one step may leave that axis out."""
    name, one, datatypes = reader.name, reader.observations.shape[1:], INPUT_TYPES[reader.name]
    fits = [entry.name for entry in request.inputs] == [name] and request.inputs[
        0
    ].datatype in datatypes
    shape = tuple(request.inputs[0].shape) if fits else ()
    if name == "states" and len(shape) == 2:
        shape = shape[0], 1, shape[1]
    if shape[2:] != one or min(shape) < 1:
        steps = "frames" if name == "frames" else "steps"
        raise InvalidInputError(
            f"expected one input, `{name}`, of {' or '.join(datatypes)} with shape "
            f"[batch, {steps}, {', '.join(map(str, one))}]"
        )
    if shape[0] > MAX_BATCH:
        raise LimitError(f"the batch is {shape[0]:,}; the limit is {MAX_BATCH}")
    kind, contents = np.dtype(NUMPY_TYPES[request.inputs[0].datatype]), request.inputs[0].contents
    if max(contents.uint_contents, default=0) > 255:
        raise InvalidInputError(f"`{name}` does not hold {list(shape)} values from 0 to 255")
    listed = contents.uint_contents or contents.fp32_contents or contents.fp64_contents
    raw = (
        next(iter(request.raw_input_contents), None)
        or np.array(listed, np.float64).astype(kind).data
    )
    if memoryview(raw).nbytes != math.prod(shape) * kind.itemsize:
        raise InvalidInputError(f"`{name}` does not hold {list(shape)} values")
    values = np.frombuffer(raw, kind).astype(reader.observations.dtype, copy=False)
    return values.reshape(shape)
