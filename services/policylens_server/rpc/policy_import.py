"""Registers a policy that a call imports."""

import shutil
from pathlib import Path

from policylens.v1.models_pb2 import ImportPolicyRequest, Model
from policylens_server.errors import InvalidInputError, LimitError, PreconditionError
from policylens_server.models.contract import CONCEPT_GRAPH, CONFIG, GRAPH, reads_frames
from policylens_server.models.registry import ModelRegistry
from policylens_server.models.upload import MAX_MODEL_BYTES
from policylens_server.policies.importing import describe
from policylens_server.rpc.trace_input import checksum_of, read_trace_input
from policylens_server.scratch import needing_room


def read_policy(request: ImportPolicyRequest, upload: Path) -> bytes:
    """The ONNX file with which an upload starts."""
    size = request.size_bytes - request.states_bytes
    if size <= 0 or request.states_bytes < 0:
        raise InvalidInputError("states_bytes must leave some of size_bytes for the ONNX file")
    if size > MAX_MODEL_BYTES:
        raise LimitError(f"the ONNX file has {size:,} bytes; the limit is {MAX_MODEL_BYTES:,}")
    with upload.open("rb") as file:
        return file.read(size)


def import_policy(models: ModelRegistry, request: ImportPolicyRequest, upload: Path) -> Model:
    settings, graph = request.settings, read_policy(request, upload)
    if settings.HasField("states"):
        models.check_name(request.model_id, "")
        states = upload.with_name("states")
        with needing_room("keep the upload"), upload.open("rb") as both, states.open("wb") as file:
            both.seek(len(graph))
            shutil.copyfileobj(both, file)
        trace = read_trace_input(
            models.store, settings.states, states, describe.values_taken(graph)
        )
        model, files = describe.describe_feature_policy(graph, settings, trace)
        model.imported.states_checksum = checksum_of(models.store, settings.states, states)
    elif settings.HasField("concept_model"):
        concepts, files = _concepts_of(models, settings.concept_model)
        models.check_name(request.model_id, concepts.environment.id)
        model, graphs = describe.describe_frame_policy(graph, settings, concepts)
        files |= graphs
        describe.attach_concepts(model, concepts)
    else:
        raise InvalidInputError(
            "give states for a policy on feature vectors, or a concept model for one on frames; "
            "TrainingService.TrainConcepts takes a config"
        )
    model.request_id = request.request_id
    return models.register(request.model_id, model, files)


def _concepts_of(models: ModelRegistry, name: str) -> tuple[Model, dict[str, bytes]]:
    """An SCT, and copies of its files: the import must outlive it."""
    model = models.get(name)
    concepts = model.imported.concept_model if model.HasField("imported") else model
    if not reads_frames(model) or concepts.architecture != "sparse":
        raise PreconditionError(f"{model.name} finds no concepts in frames: use a `sparse` model")
    files = {CONCEPT_GRAPH: models.read(model, GRAPH if concepts is model else CONCEPT_GRAPH)}
    if CONFIG in model.files:  # its colour rules label an audit's frames
        files[CONFIG] = models.read(model, CONFIG)
    return concepts, files
