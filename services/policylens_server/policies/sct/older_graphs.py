"""Finds the parts of slot_graphs.py in a file from before 0.3.0, which does not name them.

Those files never change, so their nodes can be recognised by their operators.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from policylens.v1.models_pb2 import Model
from policylens_server.models.contract import grid_of
from policylens_server.policies.sct.slot_graphs import DECIDE_OUTPUTS, SLOTS, SlotGraphs, row_shape


def recognise_parts(decide: onnx.ModelProto, model: Model) -> SlotGraphs:
    """Raises if the graph is not laid out as those releases exported it."""
    graph, concepts = _Graph(decide), len(model.concepts)
    (ranking,) = graph.of_kind("TopK")
    tokens, strongest = (node.output[0] for node in graph.of_kind("GatherElements"))
    # A history's frames lie in turn along the batch, and a strided slice picks out one of them.
    slices = [
        node
        for node in graph.of_kind("Slice")
        if list(map(graph.constant, node.input[3:])) == [[0], [model.history]]
    ]
    found = list(dict.fromkeys([graph.makers["gates"].input[0], *(s.input[0] for s in slices)]))
    reads = [(graph.constant(node.input[1])[0], found.index(node.input[0])) for node in slices]
    _free_slots(graph, model)
    _use_products(graph, concepts, len(model.actions))

    indices = [_input(name, [SLOTS], TensorProto.INT64) for name in (strongest, ranking.output[1])]
    find = graph.between([_input(tokens, [SLOTS, 4 + concepts]), *indices], found)
    inputs = [
        _input(node.output[0], row_shape(find.graph.output[output]))
        for node, (_, output) in zip(slices, reads, strict=True)
    ]
    return SlotGraphs(find, graph.between(inputs, DECIDE_OUTPUTS), reads)


def _free_slots(graph: "_Graph", model: Model) -> None:
    """Wherever a shape has the batch's size or K, takes it from `shares`, which is [n, slots]."""
    batch, slots = graph.add("Shape", "shares", end=1), graph.add("Shape", "shares", start=1)
    tokens_each = graph.add_constant([model.history * grid_of(model).size])
    for node in graph.of_kind("Shape"):
        if node.input[0] == "tokens":
            graph.add("Mul", batch, tokens_each, output=node.output[0])
    for node in graph.of_kind("Reshape", "Expand"):
        if shape := graph.constant(node.input[1]):
            sizes = [graph.add_constant([size]) for size in shape]
        else:
            sizes = list(graph.makers[node.input[1]].input)
        if len(sizes) > 2 and graph.constant(sizes[1]) == [model.keep]:
            node.input[1] = graph.add("Concat", sizes[0], slots, *sizes[2:], axis=0)


def _use_products(graph: "_Graph", concepts: int, actions: int) -> None:
    """ONNX Runtime is slow to square, and to sum over a short axis in the middle."""
    for node in graph.of_kind("Pow"):
        if graph.constant(node.input[1]) == 2:
            graph.add("Mul", node.input[0], node.input[0], output=node.output[0])
    flat = graph.add("Reshape", graph.makers["votes"].input[0], graph.add_constant([0, 0, -1]))
    summing = np.tile(np.eye(actions, dtype=np.float32), (concepts, 1))
    graph.add("MatMul", flat, graph.add_constant(summing), output="votes")


def _input(name: str, shape: Sequence[int | str], kind: int = TensorProto.FLOAT) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])


class _Graph:
    """Edits an ONNX graph by the names of its tensors."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self.nodes = list(self._model.graph.node)
        self.makers = {name: node for node in self.nodes for name in node.output}
        self.weights = {tensor.name: tensor for tensor in self._model.graph.initializer}

    def of_kind(self, *kinds: str) -> list[NodeProto]:
        return [node for node in self.nodes if node.op_type in kinds]

    def constant(self, name: str) -> Any:
        """As nested lists; None if the tensor is computed."""
        return numpy_helper.to_array(self.weights[name]).tolist() if name in self.weights else None

    def add_constant(self, value: ArrayLike) -> str:
        name = f"constant {len(self.weights)}"
        self.weights[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def add(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        """Gives the new node's output. It replaces any other maker of `output`."""
        output = output or f"added {len(self.makers)}"
        self.makers[output] = helper.make_node(kind, inputs, [output], **attributes)
        return output

    def between(self, inputs: Sequence[ValueInfoProto], outputs: Sequence[str]) -> onnx.ModelProto:
        """Only what leads from `inputs` to `outputs`, with its shapes worked out."""
        part = helper.make_graph(
            [], "part", inputs, [ValueInfoProto(name=name) for name in outputs]
        )
        known = {"", *(entry.name for entry in inputs)}

        def need(name: str) -> None:
            if name in known:
                return
            if name in self.weights:
                known.add(name)
                part.initializer.append(self.weights[name])
                return
            node = self.makers[name]
            known.update(node.output)
            for source in node.input:
                need(source)
            part.node.append(node)

        for name in outputs:
            need(name)
        model = helper.make_model(
            part, ir_version=self._model.ir_version, opset_imports=self._model.opset_import
        )
        return onnx.shape_inference.infer_shapes(model, data_prop=True)
