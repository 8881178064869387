"""Edits an ONNX graph by the names of its tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import NodeProto, ValueInfoProto, helper, numpy_helper


class Graph:
    def __init__(self, serialized: bytes) -> None:
        self._model = onnx.load_from_string(serialized)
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


def port(name: str, *shape: int | str, kind: int = onnx.TensorProto.FLOAT) -> ValueInfoProto:
    """An input, with the batch's axis before `shape`."""
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])
