"""An ONNX graph without its sampling noise, and what depends on what in it."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

# These move or repeat their first input's numbers, and change none.
LAYOUT = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Expand")
SHAPE_ONLY = ("Shape", "Size")  # they read none of their input's numbers
NORMAL, UNIFORM = ("RandomNormal", "RandomNormalLike"), ("RandomUniform", "RandomUniformLike")


class Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        """Changes `model`, so that each random draw gives its middle or its likeliest value."""
        self.model, nodes = model, model.graph.node
        self.noise = {node.output[0] for node in nodes if node.op_type in NORMAL + UNIFORM}
        self.draws = {node.output[0] for node in nodes if node.op_type == "Multinomial"}
        if self.noise or self.draws:
            silent = [new for node in nodes for new in _without_noise(node)]
            model.graph.ClearField("node")
            model.graph.node.extend(silent)
        self.outputs = [entry.name for entry in model.graph.output]
        self._makers = {name: node for node in model.graph.node for name in node.output if name}

    def maker(self, tensor: str) -> NodeProto:
        """An input or a weight gets a node with no operator."""
        return self._makers.get(tensor) or NodeProto()

    def ancestors(self, *tensors: str, by_shape: bool = False) -> set[str]:
        """The tensors, and all whose numbers they depend on. `by_shape` counts shapes too."""
        found, waiting = set(tensors), list(tensors)
        while waiting:
            node = self.maker(waiting.pop())
            if by_shape or node.op_type not in SHAPE_ONLY:
                new = set(_reads(node)) - found
                found |= new
                waiting += new
        return found - {""}

    def origins(self, tensor: str) -> list[str]:
        """The tensors of which it is only an arrangement, in order."""
        while (node := self.maker(tensor)).op_type in LAYOUT:
            tensor = node.input[0]
        if node.op_type == "Concat":
            return [origin for part in node.input for origin in self.origins(part)]
        return [tensor]


def _reads(node: NodeProto) -> Iterator[str]:
    """A branch or a loop also reads tensors of the graph around it."""
    yield from node.input
    for attribute in node.attribute:
        yield from (entry.name for entry in attribute.g.output)
        for inner in attribute.g.node:
            yield from _reads(inner)


def _without_noise(node: NodeProto) -> list[NodeProto]:
    if node.op_type not in (*NORMAL, *UNIFORM, "Multinomial"):
        return [node]
    given = {one.name: helper.get_attribute_value(one) for one in node.attribute}
    between = [f"{node.output[0]}/silenced"]
    if node.op_type == "Multinomial":
        kind = given.get("dtype", onnx.TensorProto.INT32)
        return [
            helper.make_node("ArgMax", node.input, between, axis=1),
            helper.make_node("Cast", between, node.output, to=kind),
        ]
    middle = given.get("mean", 0)
    if node.op_type in UNIFORM:
        middle = (given.get("low", 0) + given.get("high", 1)) / 2
    dtype = helper.tensor_dtype_to_np_dtype(given.get("dtype", onnx.TensorProto.FLOAT))
    value = numpy_helper.from_array(np.full(given.get("shape", 1), middle, dtype))
    if "shape" in given:
        return [helper.make_node("Constant", [], node.output, value=value)]
    return [
        helper.make_node("Shape", node.input, between),
        helper.make_node("ConstantOfShape", between, node.output, value=value),
    ]
