"""Opens the engine that a model needs."""

import io
from collections.abc import Callable

import numpy as np

from policylens.v1.models_pb2 import Model
from policylens_server.explain.imported.engine import subsets_of
from policylens_server.explain.imported.features import FeatureEngine
from policylens_server.explain.imported.frames import FrameEngine
from policylens_server.models.contract import CONCEPT_GRAPH, GRAPH, STATES, reads_frames
from policylens_server.runtime.engine import Engine, open_sct
from policylens_server.runtime.policy import OnnxPolicy
from policylens_server.runtime.sessions import Runtime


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
