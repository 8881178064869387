"""Runs an imported policy's file, as `importing/rewrite.py` makes it, on any number of rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import ImportedPolicy
from policylens_server.cancellation import check_cancelled
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import Floats
from policylens_server.policies.arrays import is_traced
from policylens_server.policies.device.untraceable import UntraceableError
from policylens_server.policies.sessions import Runtime, Session

MASK_NAMES = ("action_mask", "action_masks", "mask")
TYPES = {"float": "float32", "double": "float64"}  # where ONNX's name is not NumPy's
NUMBERS = ("float16", "float32", "float64", "uint8", "int32", "int64", "bool")
CPU_ROWS, CPU_CELLS = 512, 2**20  # in one run; past these, activations leave the cache
RecurrentState = tuple[NDArray[Any], ...]  # each [rows, ...]


@dataclass(frozen=True)
class Port:
    """An input or output of a graph. A dimension that is not fixed is -1."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    @staticmethod
    def of(entry: Any) -> "Port":
        kind = entry.type.removeprefix("tensor(").removesuffix(")")
        shape = tuple(size if isinstance(size, int) else -1 for size in entry.shape)
        return Port(entry.name, TYPES.get(kind, kind), shape)

    def __str__(self) -> str:
        sizes = ", ".join("n" if size < 0 else str(size) for size in self.shape)
        return f"{self.name!r}, {self.dtype} [{sizes}]"


class NetworkOutputs(NamedTuple):
    scores: Floats  # [rows, actions]
    values: Floats  # [rows]; NaN without a critic
    state: RecurrentState


class Network:
    def __init__(self, graph: bytes, about: ImportedPolicy, runtime: Runtime) -> None:
        if about.batch_size and runtime.fixed_sizes:
            raise UntraceableError(f"its file takes only batches of {about.batch_size}")
        self._session = Session(lift_batch(graph) if about.batch_lifted else graph, runtime)
        self.file_bytes = len(graph)
        self._batch_size = about.batch_size
        self.observation, *others = map(Port.of, self._session.session.get_inputs())
        self.scores, *rest = map(Port.of, self._session.session.get_outputs())
        names = {port.name for port in rest}
        self.has_value = "value" in names
        self.states = [port for port in others if f"next_{port.name}" in names]
        self.mask = next((port for port in others if port.name in MASK_NAMES), None)
        self._wanted = [self.scores.name, *["value"] * self.has_value]
        self._wanted += [f"next_{port.name}" for port in self.states]

    @property
    def state_size(self) -> int:
        """How many numbers it remembers."""
        return sum(part.size for part in self.initial_state(1))

    def initial_state(self, rows: int) -> RecurrentState:
        return tuple(
            np.zeros((rows, *np.delete(port.shape, self.batch_axis(port))), port.dtype)
            for port in self.states
        )

    def batch_axis(self, port: Port) -> int:
        """Of recurrent state. Torch puts an LSTM's second, after its layers."""
        return batch_axis(port.shape, self.observation.shape[0])

    def run(
        self, observations: NDArray[Any], state: RecurrentState, allowed: NDArray[np.bool_] | None
    ) -> NetworkOutputs:
        """`allowed` is [rows, actions], and is needed only by a graph that has a `mask`."""
        rows = len(observations)
        observations = observations.reshape(rows, *self.observation.shape[1:])
        inputs = [(self.observation, 0, observations)]
        inputs += [(p, self.batch_axis(p), s) for p, s in zip(self.states, state, strict=True)]
        if self.mask:
            assert allowed is not None
            inputs.append((self.mask, 0, allowed))
        cached = max(1, min(CPU_ROWS, CPU_CELLS * rows // observations.size))
        step = self._batch_size or (rows if is_traced(observations) else cached)
        pieces = [self._run_rows(inputs, start, step) for start in range(0, rows, step)]
        scores, *others = (np.concatenate(parts)[:rows] for parts in zip(*pieces, strict=True))
        values = others.pop(0).reshape(rows) if self.has_value else np.full(rows, np.nan)
        scores = scores.reshape(rows, -1).astype(np.float32, copy=False)
        return NetworkOutputs(scores, values.astype(np.float32, copy=False), tuple(others))

    def _run_rows(
        self, inputs: list[tuple[Port, int, NDArray[Any]]], start: int, count: int
    ) -> list[NDArray[Any]]:
        check_cancelled()
        feed = {}
        for port, axis, array in inputs:
            part = array[start : start + count]
            if len(part) < self._batch_size:  # repeated rows fill the batch, and are then dropped
                part = np.resize(part, (count, *part.shape[1:]))
            part = np.moveaxis(part, 0, axis) if axis else part
            feed[port.name] = part.astype(port.dtype, "C", copy=False)
        try:
            outputs = self._session.run_named(self._wanted, feed)
        except UntraceableError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise InvalidInputError(f"the policy fails on this input: {error}") from None
        axes = [0] * (1 + self.has_value) + [axis for _, axis, _ in inputs[1:][: len(self.states)]]
        return [
            np.moveaxis(output, axis, 0) if axis else output.reshape(output.shape or 1)
            for output, axis in zip(outputs, axes, strict=True)
        ]


def batch_axis(shape: tuple[int, ...], batch: int) -> int:
    """The last axis but the last that has the observation's batch size, or else the first."""
    return max((axis for axis, size in enumerate(shape[:-1]) if size == batch), default=0)


def lift_batch(graph: bytes) -> bytes:
    """The graph with its fixed batch size made free. The import checks that it runs the same."""
    import onnx  # slow to import

    model = onnx.load_from_string(graph)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    inputs = [entry for entry in model.graph.input if entry.name not in weights]
    batch = inputs[0].type.tensor_type.shape.dim[0].dim_value
    for entry in inputs:
        dims = entry.type.tensor_type.shape.dim
        sizes = tuple(dim.dim_value for dim in dims)
        dims[0 if entry is inputs[0] else batch_axis(sizes, batch)].dim_param = "batch"
    for entry in model.graph.output:
        entry.type.tensor_type.ClearField("shape")
    model.graph.ClearField("value_info")
    # An exported `flatten` or `view` has the batch size in its shape, where 0 means "as it is".
    weights |= {n.output[0]: n.attribute[0].t for n in model.graph.node if n.op_type == "Constant"}
    for node in model.graph.node:
        if node.op_type == "Reshape" and (tensor := weights.get(node.input[-1])) and tensor.dims:
            shape = onnx.numpy_helper.to_array(tensor).copy()
            if len(shape) and shape[0] in (batch, 0):
                shape[0] = 0
                tensor.CopyFrom(onnx.numpy_helper.from_array(shape, tensor.name))
                node.ClearField("attribute")  # `allowzero` would take the 0 at its word
    lifted: bytes = model.SerializeToString()
    return lifted
