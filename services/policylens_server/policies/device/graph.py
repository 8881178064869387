"""A step's graph, in which every shape is known."""

from collections.abc import Mapping, Sequence

import onnx
from onnx import helper

from policylens_server.models.graph_names import prefixed
from policylens_server.policies.device.untraceable import UntraceableError
from policylens_server.policies.graph_builder import GraphBuilder, opsets_of

OLDEST_OPSET, OLDEST_IR = 13, 7  # the operators that tracing adds have kept their form since


class Graph(GraphBuilder):
    def __init__(self) -> None:
        super().__init__("step")
        self._ir_version, self._opsets = OLDEST_IR, {"": OLDEST_OPSET}
        self._functions: list[onnx.FunctionProto] = []

    def output(self, name: str) -> None:
        self.graph.output.add(name=name)

    def inline(self, file: bytes, inputs: Mapping[str, str], outputs: Sequence[str]) -> list[str]:
        """Adds a whole model. `inputs` gives our tensor for each of its inputs."""
        model, prefix = _with_recent_opset(onnx.load_from_string(file)), f"{next(self._names)}/"
        part = prefixed(model, prefix).graph
        for theirs, ours in inputs.items():
            self.node("Identity", ours, name=prefix + theirs)
        self.graph.node.extend(part.node)
        self.graph.initializer.extend(part.initializer)
        self.graph.sparse_initializer.extend(part.sparse_initializer)
        self._functions += [one for one in model.functions if one not in self._functions]
        self._ir_version = max(self._ir_version, model.ir_version)
        self._opsets |= opsets_of(model)
        return [prefix + name for name in outputs]

    def serialize(self) -> bytes:
        serialized: bytes = helper.make_model(
            self.graph,
            opset_imports=[helper.make_opsetid(*opset) for opset in self._opsets.items()],
            functions=self._functions,
            ir_version=self._ir_version,
        ).SerializeToString()
        return serialized


def _with_recent_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    if (version := opsets_of(model).get("", OLDEST_OPSET)) >= OLDEST_OPSET:
        return model
    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET)
    except Exception as error:  # ONNX's errors share no other base
        raise UntraceableError(f"its opset, {version}, cannot be raised: {error}") from None
