"""Finds whether a plain file can run many rows at once, and records how it must be run."""

from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from policylens.v1.models_pb2 import ImportedPolicy
from policylens_server.errors import InvalidInputError
from policylens_server.policies.network import Network
from policylens_server.policies.sessions import Runtime


def settle_batching(
    graph: bytes, about: ImportedPolicy, probes: NDArray[Any]
) -> tuple[bytes, Network]:
    """Votes need many rows, so they run together wherever that gives the same outputs."""
    network = _open(graph, about)
    for port in network.states:
        if -1 in np.delete(port.shape, network.batch_axis(port)):
            raise InvalidInputError(f"expected fixed sizes besides the batch's; found {port}")
    fixed = max(network.observation.shape[0], 0)
    about.batch_size = fixed or 1
    alone = _open(graph, about)
    expected = _scores(alone, probes)
    together = ImportedPolicy(batch_lifted=bool(fixed))
    for loosen in (bytes, _with_free_reshapes):
        with suppress(InvalidInputError):
            network = _open(loosened := loosen(graph), together)
            found = _scores(network, probes)
            if found.shape == expected.shape and np.allclose(found, expected, 1e-5, 5e-5, True):
                about.batch_size, about.batch_lifted = 0, together.batch_lifted
                return loosened, network
    about.notes.append(
        f"The file runs rightly only {about.batch_size} at a time, which makes votes slow. Export "
        "it with a dynamic batch axis to speed them up."
    )
    return graph, alone


def _with_free_reshapes(graph: bytes) -> bytes:
    """For a batch that is not the first axis, as after an LSTM, or that has no axis at all."""
    model = onnx.load_from_string(graph)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Reshape" and (tensor := weights.get(node.input[-1])) and tensor.dims:
            shape = onnx.numpy_helper.to_array(tensor).tolist()
            if -1 not in shape:
                ones = len(list(takewhile(lambda size: size == 1, shape[:-1])))
                free = np.array([1] * (ones - 1) + [-1] + shape[ones:])
                tensor.CopyFrom(onnx.numpy_helper.from_array(free, tensor.name))
    return bytes(model.SerializeToString())


def all_allowed(network: Network, rows: int) -> NDArray[np.bool_] | None:
    return np.ones((rows, network.mask.shape[-1]), np.bool_) if network.mask else None


def _open(graph: bytes, about: ImportedPolicy) -> Network:
    try:
        return Network(graph, about, Runtime())
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise InvalidInputError(f"the model does not load: {error}") from None


def _scores(network: Network, probes: NDArray[Any]) -> NDArray[Any]:
    """After two steps, so that recurrent state counts."""
    state, allowed = network.initial_state(len(probes)), all_allowed(network, len(probes))
    try:
        state = network.run(probes[::-1], state, allowed).state
        return network.run(probes, state, allowed).scores
    except ValueError:  # the outputs cannot be cut into rows
        raise InvalidInputError(
            "expected a row in each output for each row of the input; found otherwise"
        ) from None
