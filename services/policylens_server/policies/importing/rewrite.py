"""Rewrites an exported file into the plain form, which is all that `Network` knows.

It takes the observation, each state `X` and any `action_mask`. It gives the scores, any `value`,
and each `next_X`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from policylens_server.models.graph_names import prefixed
from policylens_server.policies.importing.exported import SETTINGS, ExportedFile
from policylens_server.policies.importing.graph import Graph
from policylens_server.policies.importing.heads import SWITCHES
from policylens_server.policies.importing.readings import Reading
from policylens_server.policies.network import Port

OWN = "file/"  # before each of the file's own names, so that none clashes with ours
FLOAT = "float32"


def switch_logits(count: int) -> np.ndarray:
    """[count, 2 × count]: turns each switch's logit into the pair (0, logit)."""
    return np.kron(np.eye(count, dtype=FLOAT), np.array([0, 1], FLOAT))


def rewrite(file: ExportedFile, reading: Reading) -> bytes:
    model = prefixed(file.graph.model, OWN)
    plain = _Builder(model)
    observation = _add_observation(plain, file)
    for number, port in enumerate(file.states):
        shape = [file.batch or -1 if size < 0 else size for size in port.shape]
        plain.add("Identity", plain.take(f"state_{number}", port.dtype, shape), to=OWN + port.name)
    if file.mask:
        count = reading.amounts + sum(reading.choices)
        mask = plain.take("action_mask", "bool", [file.batch or -1, count])
        _feed(
            plain, file, file.mask, plain.columns(plain.cast(mask, FLOAT), reading.amounts, count)
        )
    for port in file.ignored:
        _add_filler(plain, port, observation)
    before = plain.finish_nodes()

    plain.give("scores", FLOAT, _add_scores(plain, file, reading))
    if file.value:
        plain.give("value", FLOAT, plain.cast(OWN + file.value, FLOAT))
    for number, (port, output) in enumerate(file.states.items()):
        plain.give(f"next_state_{number}", port.dtype, OWN + output)
    return plain.build([*before, *model.graph.node, *plain.finish_nodes()])


def _add_observation(plain: "_Builder", file: ExportedFile) -> str:
    ports, batch = file.observations, file.batch or -1
    if file.reads_frames:
        frames = plain.take("observation", ports[0].dtype, [batch, *ports[0].shape[1:]])
        return plain.add("Identity", frames, to=OWN + ports[0].name)
    dtype = np.result_type(*(port.dtype for port in ports), FLOAT).name
    sizes = [file.size(port) for port in ports]
    state, start = plain.take("observation", dtype, [batch, sum(sizes)]), 0
    for port, size in zip(ports, sizes, strict=True):
        _feed(plain, file, port, plain.columns(state, start, start + size) if ports[1:] else state)
        start += size
    return state


def _feed(plain: "_Builder", file: ExportedFile, port: Port, rows: str) -> None:
    shape = [-1] * file.is_batched(port) + list(file.row_shape(port))
    shaped = plain.add("Reshape", rows, plain.constant(shape, "int64"))
    plain.add("Identity", plain.cast(shaped, port.dtype), to=OWN + port.name)


def _add_filler(plain: "_Builder", port: Port, observation: str) -> None:
    """A graph may read the shape of an input whose numbers mean nothing."""
    shape = plain.constant(np.abs(port.shape), "int64")
    if port.shape[:1] == (-1,):
        rows = plain.add("Gather", plain.add("Shape", observation), plain.constant([0], "int64"))
        shape = plain.add("Concat", rows, plain.constant(np.abs(port.shape[1:]), "int64"), axis=0)
    value = numpy_helper.from_array(np.full(1, SETTINGS.get(port.name, 0), port.dtype))
    plain.add("ConstantOfShape", shape, to=OWN + port.name, value=value)


def _add_scores(plain: "_Builder", file: ExportedFile, reading: Reading) -> str:
    parts = []
    for head in file.heads:
        size = file.head_size(head.tensor)
        part = plain.cast(OWN + head.tensor, FLOAT)
        part = plain.add("Reshape", part, plain.constant([-1, size], "int64"))
        if head.kind == SWITCHES:
            part = plain.add("MatMul", part, plain.constant(switch_logits(size), FLOAT))
        parts.append(part)
    scores = plain.add("Concat", *parts, axis=1) if parts[1:] else parts[0]
    if not (reading.bounds or reading.has_deviations):
        return scores
    amounts = plain.columns(scores, 0, reading.amounts)
    if bounds := reading.bounds:
        amounts = plain.add("Tanh", amounts) if bounds.squashes else amounts
        for operator, operand in zip(("Max", "Min", "Mul", "Add"), bounds[:4], strict=True):
            amounts = plain.add(operator, amounts, plain.constant(operand, FLOAT))
    if not reading.choices:
        return amounts
    end = reading.first_choice + sum(reading.choices)
    return plain.add("Concat", amounts, plain.columns(scores, reading.first_choice, end), axis=1)


class _Builder:
    """Adds nodes to a model, in its own version of the operators."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._count = model, 0
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        versions = [one.version for one in model.opset_import if one.domain in ("", "ai.onnx")]
        self._opset = max(versions, default=0)

    def take(self, name: str, dtype: str, shape: Sequence[int]) -> str:
        sizes = ["batch" if size < 0 else size for size in shape]
        self._inputs.append(helper.make_tensor_value_info(name, _onnx_type(dtype), sizes))
        return name

    def give(self, name: str, dtype: str, tensor: str) -> None:
        self.add("Identity", tensor, to=name)
        self._outputs.append(helper.make_tensor_value_info(name, _onnx_type(dtype), None))

    def add(self, operator: str, *inputs: str, to: str = "", **attributes: Any) -> str:
        output = to or self._new_name()
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, value: ArrayLike, dtype: str) -> str:
        name = self._new_name()
        self._model.graph.initializer.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def cast(self, tensor: str, dtype: str) -> str:
        output = self._new_name()
        self._nodes.append(helper.make_node("Cast", [tensor], [output], to=_onnx_type(dtype)))
        return output

    def columns(self, tensor: str, start: int, stop: int) -> str:
        if self._opset < 10:
            return self.add("Slice", tensor, starts=[start], ends=[stop], axes=[1])
        return self.add("Slice", tensor, *(self.constant([n], "int64") for n in (start, stop, 1)))

    def finish_nodes(self) -> list[onnx.NodeProto]:
        nodes, self._nodes = self._nodes, []
        return nodes

    def build(self, nodes: list[onnx.NodeProto]) -> bytes:
        """Without what the outputs do not need."""
        model, weights = self._model, self._model.graph.initializer
        whole = helper.make_model(helper.make_graph(nodes, "whole", [], []))
        needed = Graph(whole).ancestors(*(entry.name for entry in self._outputs), by_shape=True)
        graph = helper.make_graph(
            [node for node in nodes if needed.intersection(node.output)],
            "plain",
            self._inputs,
            self._outputs,
            [tensor for tensor in weights if tensor.name in needed],
            sparse_initializer=model.graph.sparse_initializer,
        )
        plain = helper.make_model(
            graph,
            opset_imports=model.opset_import,
            functions=model.functions,
            ir_version=max(model.ir_version, 4),  # from which a weight need not be an input
        )
        serialized: bytes = plain.SerializeToString()
        return serialized

    def _new_name(self) -> str:
        self._count += 1
        return f"plain/{self._count}"


def _onnx_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
