"""Rewrites an exported file into the plain form, which is all that `Network` knows.

It takes the observation, each state `X` and any `action_mask`. It gives the scores, any `value`,
and each `next_X`.
"""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from policylens_server.models.graph_names import prefixed
from policylens_server.policies.graph_builder import GraphBuilder, onnx_type, opsets_of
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
        plain.node(
            "Identity", plain.take(f"state_{number}", port.dtype, shape), name=OWN + port.name
        )
    if file.mask:
        count = reading.amounts + sum(reading.choices)
        mask = plain.take("action_mask", "bool", [file.batch or -1, count])
        _feed(
            plain, file, file.mask, plain.columns(plain.cast(mask, FLOAT), reading.amounts, count)
        )
    for port in file.ignored:
        _add_filler(plain, port, observation)
    plain.graph.node.extend(model.graph.node)

    plain.give("scores", FLOAT, _add_scores(plain, file, reading))
    if file.value:
        plain.give("value", FLOAT, plain.cast(OWN + file.value, FLOAT))
    for number, (port, output) in enumerate(file.states.items()):
        plain.give(f"next_state_{number}", port.dtype, OWN + output)
    return plain.build()


def _add_observation(plain: "_Builder", file: ExportedFile) -> str:
    ports, batch = file.observations, file.batch or -1
    if file.reads_frames:
        frames = plain.take("observation", ports[0].dtype, [batch, *ports[0].shape[1:]])
        return plain.node("Identity", frames, name=OWN + ports[0].name)
    dtype = np.result_type(*(port.dtype for port in ports), FLOAT).name
    sizes = [file.size(port) for port in ports]
    state, start = plain.take("observation", dtype, [batch, sum(sizes)]), 0
    for port, size in zip(ports, sizes, strict=True):
        _feed(plain, file, port, plain.columns(state, start, start + size) if ports[1:] else state)
        start += size
    return state


def _feed(plain: "_Builder", file: ExportedFile, port: Port, rows: str) -> None:
    shape = [-1] * file.is_batched(port) + list(file.row_shape(port))
    shaped = plain.node("Reshape", rows, plain.constant(shape, "int64"))
    plain.node("Identity", plain.cast(shaped, port.dtype), name=OWN + port.name)


def _add_filler(plain: "_Builder", port: Port, observation: str) -> None:
    """A graph may read the shape of an input whose numbers mean nothing."""
    shape = plain.constant(np.abs(port.shape), "int64")
    if port.shape[:1] == (-1,):
        rows = plain.node("Gather", plain.node("Shape", observation), plain.constant([0], "int64"))
        shape = plain.node("Concat", rows, plain.constant(np.abs(port.shape[1:]), "int64"), axis=0)
    value = numpy_helper.from_array(np.full(1, SETTINGS.get(port.name, 0), port.dtype))
    plain.node("ConstantOfShape", shape, name=OWN + port.name, value=value)


def _add_scores(plain: "_Builder", file: ExportedFile, reading: Reading) -> str:
    parts = []
    for head in file.heads:
        size = file.head_size(head.tensor)
        part = plain.cast(OWN + head.tensor, FLOAT)
        part = plain.node("Reshape", part, plain.constant([-1, size], "int64"))
        if head.kind == SWITCHES:
            part = plain.node("MatMul", part, plain.constant(switch_logits(size), FLOAT))
        parts.append(part)
    scores = plain.node("Concat", *parts, axis=1) if parts[1:] else parts[0]
    if not (reading.bounds or reading.has_deviations):
        return scores
    amounts = plain.columns(scores, 0, reading.amounts)
    if bounds := reading.bounds:
        amounts = plain.node("Tanh", amounts) if bounds.squashes else amounts
        for operator, operand in zip(("Max", "Min", "Mul", "Add"), bounds[:4], strict=True):
            amounts = plain.node(operator, amounts, plain.constant(operand, FLOAT))
    if not reading.choices:
        return amounts
    end = reading.first_choice + sum(reading.choices)
    return plain.node("Concat", amounts, plain.columns(scores, reading.first_choice, end), axis=1)


class _Builder(GraphBuilder):
    """Adds nodes around a model's, in its own version of the operators."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__("plain")
        self._model = model

    def take(self, name: str, dtype: str, shape: Sequence[int]) -> str:
        return self.input(["batch" if size < 0 else size for size in shape], dtype, name)

    def give(self, name: str, dtype: str, tensor: str) -> None:
        self.node("Identity", tensor, name=name)
        self.graph.output.append(helper.make_tensor_value_info(name, onnx_type(dtype), None))

    def cast(self, tensor: str, dtype: str) -> str:
        return self.node("Cast", tensor, to=onnx_type(dtype))

    def columns(self, tensor: str, start: int, stop: int) -> str:
        if opsets_of(self._model).get("", 0) < 10:
            return self.node("Slice", tensor, starts=[start], ends=[stop], axes=[1])
        return self.node("Slice", tensor, *(self.constant([n], "int64") for n in (start, stop, 1)))

    def build(self) -> bytes:
        """Without what the outputs do not need."""
        model, ours = self._model, self.graph
        outputs = [entry.name for entry in ours.output]
        needed = Graph(helper.make_model(ours)).ancestors(*outputs, by_shape=True)
        graph = helper.make_graph(
            [node for node in ours.node if needed.intersection(node.output)],
            ours.name,
            ours.input,
            ours.output,
            [one for one in (*model.graph.initializer, *ours.initializer) if one.name in needed],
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
