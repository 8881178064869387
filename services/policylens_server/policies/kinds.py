"""Opens the engine that a model needs."""

import io
from collections.abc import Callable

import numpy as np

from policylens.v1.models_pb2 import Model
from policylens_server.models.contract import CONCEPT_GRAPH, GRAPH, STATES, reads_frames
from policylens_server.policies.imported import subsets_of
from policylens_server.policies.network import OnnxPolicy
from policylens_server.policies.pixels import FrameEngine
from policylens_server.policies.sct.policy import Engine, open_sct
from policylens_server.policies.sessions import Runtime
from policylens_server.policies.vector import FeatureEngine


def open_engine(model: Model, read: Callable[[str], bytes], runtime: Runtime) -> Engine:
    """`read` gives one of the model's files."""
    if not model.HasField("imported"):
        return open_sct(model, read(GRAPH), runtime)
    policy, subsets = OnnxPolicy(read(GRAPH), model.imported, runtime), subsets_of(model)
    if reads_frames(model):
        finder = open_sct(model.imported.concept_model, read(CONCEPT_GRAPH), runtime)
        return FrameEngine(model, policy, subsets, finder, runtime)
    backgrounds = np.load(io.BytesIO(read(STATES)))["backgrounds"]
    return FeatureEngine(model, policy, subsets, backgrounds, runtime)
