"""Tries an uploaded model on made-up frames. It runs in the child that upload.py starts."""

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError

from policylens.v1.models_pb2 import Model
from policylens_server.envs.atari import resolve
from policylens_server.errors import InvalidInputError, RefusedError
from policylens_server.models.contract import OUTPUTS, SPLITTING, check_outputs, grid_of, split
from policylens_server.models.description import check_description, from_metadata


def try_model(graph: bytes) -> bytes:
    """The Model in a sound file, serialized."""
    try:
        parsed = onnx.load_from_string(graph)
    except DecodeError:
        raise InvalidInputError("the file is not an ONNX model") from None
    model = from_metadata({entry.key: entry.value for entry in parsed.metadata_props})
    check_description(model, resolve(model.environment.id))
    _check_graph(parsed)
    try:
        _check_decisions(graph, model)
    except RefusedError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise InvalidInputError(f"the model does not run: {error}") from None
    return model.SerializeToString()


def _check_graph(parsed: onnx.ModelProto) -> None:
    graph = parsed.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    if parsed.functions or any(one.HasField("g") or one.graphs for one in attributes):
        raise InvalidInputError("the model has loops, branches or functions, which are not served")
    if tuple(output.name for output in graph.output) != OUTPUTS:
        raise InvalidInputError(f"the model's outputs are not {', '.join(OUTPUTS)}")
    sparse = [*graph.sparse_initializer, *(one.sparse_tensor for one in attributes)]
    tensors = [*graph.initializer, *(one.t for one in attributes)]
    tensors += [part for one in sparse for part in (one.values, one.indices)]
    if any(tensor.external_data or tensor.data_location for tensor in tensors):
        raise InvalidInputError("the model refers to other files: its weights must be inside it")


def _check_decisions(graph: bytes, model: Model) -> None:
    grid, count = grid_of(model), 3
    shape = (count, model.history, grid.height, grid.width, 3)
    frames = np.zeros(shape, np.uint8) + np.frombuffer(model.background, np.uint8).reshape(-1, 1, 3)
    stripes = frames[1:, :, grid.height // 4 :: 3]  # the first history stays empty
    stripes[:] = np.random.default_rng(0).integers(256, size=(count - 1, 1, *stripes.shape[2:]))
    outputs = _run(graph, frames=frames)
    check_outputs(model, outputs, count)
    if model.architecture in SPLITTING:
        encode, decide = split(graph)
        padded = grid.pad(frames.reshape(-1, *shape[2:]))
        patches = grid.view(padded).reshape(-1, grid.side, grid.side, 3)
        places = np.arange(len(patches)) % grid.size
        (tokens,) = _run(encode, patches=patches, patch_places=places)
        if not np.allclose(_run(decide, tokens=tokens)[0], outputs[0], 1e-3, 1e-3):
            raise InvalidInputError("the model's halves do not give what the whole gives")


def _run(graph: bytes, **inputs: np.ndarray) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return list(session.run(None, inputs))
