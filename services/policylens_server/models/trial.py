"""The process that `model_check` starts. It prints the Model in a sound file, or else the cause."""

import resource
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from google.protobuf import json_format
from google.protobuf.message import DecodeError

from policylens.frames import MAX_HISTORY
from policylens.patches import SIDE, Grid
from policylens.v1.models_pb2 import Model
from policylens_server.configs.schema import MAX_CONCEPTS
from policylens_server.envs.atari import describe
from policylens_server.errors import InvalidInputError, RefusedError
from policylens_server.explain.objects import Decision
from policylens_server.models.contract import METADATA, SPLITTING, split
from policylens_server.models.upload import REFUSED

MAX_MEMORY_BYTES = 4 * 2**30


def try_model(graph: bytes) -> Model:
    try:
        parsed = onnx.load_from_string(graph)
    except DecodeError:
        raise InvalidInputError("the file is not an ONNX model") from None
    model = _read_description(parsed)
    _check_graph(parsed)
    try:
        _check_outputs(graph, model)
    except RefusedError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise InvalidInputError(f"the model does not run: {error}") from None
    return model


def _check_graph(parsed: onnx.ModelProto) -> None:
    graph = parsed.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    if parsed.functions or any(one.HasField("g") or one.graphs for one in attributes):
        raise InvalidInputError("the model has loops, branches or functions, which are not served")
    if tuple(output.name for output in graph.output) != Decision._fields:
        raise InvalidInputError(f"the model's outputs are not {', '.join(Decision._fields)}")
    sparse = [*graph.sparse_initializer, *(one.sparse_tensor for one in attributes)]
    tensors = [*graph.initializer, *(one.t for one in attributes)]
    tensors += [part for one in sparse for part in (one.values, one.indices)]
    if any(tensor.external_data or tensor.data_location for tensor in tensors):
        raise InvalidInputError("the model refers to other files: its weights must be inside it")


def _read_description(parsed: onnx.ModelProto) -> Model:
    text = {entry.key: entry.value for entry in parsed.metadata_props}.get(METADATA)
    if text is None:
        raise InvalidInputError(f"the model has no {METADATA!r} metadata: was it exported here?")
    try:
        model = json_format.Parse(text, Model(), ignore_unknown_fields=True)
    except json_format.ParseError as error:
        raise InvalidInputError(f"the model's metadata: {error}") from None
    game = describe(model.environment.id)
    grid = Grid(game.height)
    sound = {
        "actions": tuple(model.actions) == game.actions,
        "actionLabels": len(model.action_labels) in (0, len(game.actions)),
        "concepts": 0 < len(set(model.concepts)) == len(model.concepts) <= MAX_CONCEPTS,
        "anchor": model.anchor in ("", *model.concepts),
        "history": 0 < model.history <= MAX_HISTORY,
        "environment": model.environment.frame_skip >= (2 if model.environment.pool_frames else 1)
        and 0 <= model.environment.sticky_actions <= 1,
        "frame size": (model.frame_height, model.frame_width) == (grid.height, grid.width),
        "grid": (model.patch_size, model.rows, model.columns) == (SIDE, grid.rows, grid.columns),
        "background": len(model.background) == 3 * grid.height,
    }
    for field, holds in sound.items():
        if not holds:
            raise InvalidInputError(f"the model's metadata is wrong in its {field}")
    for field in ("name", "version", "job", "bundled", "request_id"):  # the registry's to give
        model.ClearField(field)  # type: ignore[arg-type]
    return model


def _check_outputs(graph: bytes, model: Model) -> None:
    grid, count = Grid(model.frame_height), 3
    shape = (count, model.history, grid.height, grid.width, 3)
    frames = np.zeros(shape, np.uint8) + np.frombuffer(model.background, np.uint8).reshape(-1, 1, 3)
    frames[1:, :, 60:180:3] = np.random.default_rng(0).integers(
        256, size=(count - 1, 1, 40, 160, 3)
    )
    decision = Decision(*_run(graph, frames=frames))
    keep, actions, concepts = model.keep, len(model.actions), len(model.concepts)
    shapes = {
        **dict.fromkeys(("logits", "bias"), (actions,)),
        **dict.fromkeys(("places", "gates"), (model.history, keep)),
        **dict.fromkeys(("centres", "motions"), (keep, 2)),
        "value": (),
        "attention": (keep, concepts),
        "votes": (keep, actions),
        "concept_votes": (concepts, actions),
        "shares": (keep,),
    }
    for name, output in decision._asdict().items():
        kind = np.int64 if name == "places" else np.float32
        if output.shape != (count, *shapes[name]) or output.dtype != kind:
            raise InvalidInputError(f"the model's {name} do not fit its metadata")
        if not np.isfinite(output).all():
            raise InvalidInputError(f"the model's {name} are not finite")
    if not ((decision.places >= 0) & (decision.places < grid.size)).all():
        raise InvalidInputError("the model's places are off the grid")
    kept_votes = decision.votes * (decision.gates[:, -1, :, None] > 0)
    if not np.allclose(decision.bias + kept_votes.sum(1), decision.logits, 1e-3, 1e-3):
        raise InvalidInputError("the model's logits are not its bias plus its votes")
    if model.architecture in SPLITTING:
        encode, decide = split(graph)
        patches = grid.view(grid.pad(frames.reshape(-1, *shape[2:]))).reshape(-1, SIDE, SIDE, 3)
        places = np.arange(len(patches)) % grid.size
        (tokens,) = _run(encode, patches=patches, patch_places=places)
        if not np.allclose(_run(decide, tokens=tokens)[0], decision.logits, 1e-3, 1e-3):
            raise InvalidInputError("the model's halves do not give what the whole gives")


def _run(graph: bytes, **inputs: np.ndarray) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return list(session.run(None, inputs))


def main() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    try:
        sys.stdout.buffer.write(try_model(Path(sys.argv[1]).read_bytes()).SerializeToString())
    except RefusedError as error:
        sys.stdout.buffer.write(str(error).encode())
        raise SystemExit(REFUSED) from None


if __name__ == "__main__":
    main()
