"""An ONNX graph under construction."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper


class GraphBuilder:
    """Its methods take and give the names of tensors. A tensor that is given no name gets one."""

    def __init__(self, name: str) -> None:
        self.graph = onnx.GraphProto(name=name)
        self._names = (f"{name}/{number}" for number in count())

    def input(self, shape: Sequence[int | str], dtype: DTypeLike, name: str = "") -> str:
        name = name or next(self._names)
        self.graph.input.append(helper.make_tensor_value_info(name, onnx_type(dtype), shape))
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        name = next(self._names)
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def node(self, operator: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or next(self._names)
        self.graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return name


def onnx_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    """The version of each domain. ONNX's own has two names, and is "" here."""
    return {
        "" if one.domain == "ai.onnx" else one.domain: one.version for one in model.opset_import
    }
