"""Tries an uploaded model on made-up frames. It runs in the child that upload.py starts."""

import numpy as np

from policylens.v1.models_pb2 import Model
from policylens_server.envs.registry import describe
from policylens_server.errors import InvalidInputError, RefusedError
from policylens_server.models.contract import OUTPUTS, SPLITTING, check_outputs, grid_of, split
from policylens_server.models.description import check_description, from_metadata
from policylens_server.models.graph_checks import parse_graph
from policylens_server.policies.sessions import Runtime, Session


def try_model(graph: bytes) -> bytes:
    """The Model in a sound file, serialized."""
    parsed = parse_graph(graph)
    model = from_metadata({entry.key: entry.value for entry in parsed.metadata_props})
    check_description(model, describe(model.environment))
    if tuple(output.name for output in parsed.graph.output) != OUTPUTS:
        raise InvalidInputError(f"the model's outputs are not {', '.join(OUTPUTS)}")
    try:
        _check_decisions(graph, model)
    except RefusedError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise InvalidInputError(f"the model does not run: {error}") from None
    return model.SerializeToString()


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
    return list(Session(graph, Runtime()).session.run(None, inputs))
