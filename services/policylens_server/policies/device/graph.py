"""An ONNX graph under construction, in which every shape is known."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from policylens_server.models.graph_names import prefixed
from policylens_server.policies.device.untraceable import UntraceableError

OLDEST_OPSET, OLDEST_IR = 13, 7  # the operators that tracing adds have kept their form since


class Graph:
    """Its methods take and give the names of tensors."""

    def __init__(self) -> None:
        self._model = onnx.ModelProto(ir_version=OLDEST_IR, graph=onnx.GraphProto(name="step"))
        self._opsets = {"": OLDEST_OPSET}
        self._names = (f"t{number}" for number in count())

    def input(self, shape: Sequence[int | str], dtype: DTypeLike) -> str:
        name = next(self._names)
        self._model.graph.input.append(helper.make_tensor_value_info(name, onnx_type(dtype), shape))
        return name

    def output(self, name: str) -> None:
        self._model.graph.output.add(name=name)

    def constant(self, value: ArrayLike) -> str:
        name = next(self._names)
        self._model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = next(self._names)
        self._model.graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def inline(self, file: bytes, inputs: Mapping[str, str], outputs: Sequence[str]) -> list[str]:
        """Adds a whole model. `inputs` gives our tensor for each of its inputs."""
        model, prefix = _with_recent_opset(onnx.load_from_string(file)), f"{next(self._names)}/"
        part, whole = prefixed(model, prefix).graph, self._model.graph
        for theirs, ours in inputs.items():
            whole.node.append(helper.make_node("Identity", [ours], [prefix + theirs]))
        whole.node.extend(part.node)
        whole.initializer.extend(part.initializer)
        whole.sparse_initializer.extend(part.sparse_initializer)
        self._model.functions.extend(f for f in model.functions if f not in self._model.functions)
        self._model.ir_version = max(self._model.ir_version, model.ir_version)
        self._opsets |= _opsets(model)
        return [prefix + name for name in outputs]

    def serialize(self) -> bytes:
        self._model.opset_import.extend(helper.make_opsetid(*it) for it in self._opsets.items())
        serialized: bytes = self._model.SerializeToString()
        return serialized


def onnx_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _opsets(model: onnx.ModelProto) -> dict[str, int]:
    return {
        "" if one.domain == "ai.onnx" else one.domain: one.version for one in model.opset_import
    }


def _with_recent_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    if (version := _opsets(model).get("", OLDEST_OPSET)) >= OLDEST_OPSET:
        return model
    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET)
    except Exception as error:  # ONNX's errors share no other base
        raise UntraceableError(f"its opset, {version}, cannot be raised: {error}") from None
