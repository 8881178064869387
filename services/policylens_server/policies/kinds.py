"""The one place that asks what kind a model is."""

import logging
from collections.abc import Callable

from policylens.v1.models_pb2 import Model
from policylens_server import npz
from policylens_server.models.contract import (
    CONCEPT_GRAPH,
    GRAPH,
    PLAIN_GRAPH,
    SPLITTING,
    STATES,
    reads_frames,
)
from policylens_server.policies.device.untraceable import UntraceableError
from policylens_server.policies.frames import FramePolicy
from policylens_server.policies.network import Network
from policylens_server.policies.pixels import PixelPolicy
from policylens_server.policies.policy import Policy
from policylens_server.policies.sct.policy import BaselinePolicy, SctPolicy
from policylens_server.policies.sessions import Runtime
from policylens_server.policies.vector import VectorPolicy

log = logging.getLogger(__name__)


def open_policy(model: Model, read: Callable[[str], bytes], runtime: Runtime) -> Policy:
    """`read` gives one of the model's files."""
    try:
        return _open(model, read, runtime)
    except UntraceableError as error:
        log.warning("%s runs on the CPU, since %s", model.name, error)
        return _open(model, read, runtime.on_cpu)


def _open(model: Model, read: Callable[[str], bytes], runtime: Runtime) -> Policy:
    if not model.HasField("imported"):
        return open_sct(model, read(GRAPH), runtime)
    network = Network(
        read(PLAIN_GRAPH if model.imported.rewritten else GRAPH), model.imported, runtime
    )
    if reads_frames(model):
        finder = open_sct(model.imported.concept_model, read(CONCEPT_GRAPH), runtime)
        return PixelPolicy(model, network, finder, runtime)
    backgrounds = npz.unpack(read(STATES))["backgrounds"]
    return VectorPolicy(model, network, backgrounds, runtime)


def open_sct(model: Model, graph: bytes, runtime: Runtime) -> FramePolicy:
    kind = SctPolicy if model.architecture in SPLITTING else BaselinePolicy
    return kind(model, graph, runtime)
