"""Turns NumPy code into an ONNX graph, so that a step is written once for the CPU and a GPU.

The code is called with `Traced` arrays, which note what is done to them. They offer only what the
steps use. NumPy itself works out each result's shape and type, on zeros.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from policylens_server.policies.arrays import zeros_view
from policylens_server.policies.device.graph import Graph
from policylens_server.policies.graph_builder import onnx_type

OPERATORS: dict[Any, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.matmul: "MatMul",
    np.sqrt: "Sqrt",
    np.rint: "Round",
    np.isnan: "IsNaN",
}
Axes = int | tuple[int, ...]


class Traced(NDArrayOperatorsMixin):
    """Unlike an array, it never shares its values with another."""

    def __init__(self, graph: Graph, name: str, like: Any) -> None:
        self.graph, self.name = graph, name
        self.shape, self.dtype, self.ndim, self.size = like.shape, like.dtype, like.ndim, like.size

    @staticmethod
    def input(graph: Graph, like: NDArray[Any]) -> "Traced":
        return Traced(graph, graph.input(like.shape, like.dtype), like)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __bool__(self) -> bool:
        raise TypeError("a traced step cannot branch on its values")

    def __array__(self, *_: Any, **__: Any) -> NDArray[Any]:
        raise TypeError("a traced array has no values")

    def any(self) -> bool:
        """Some may be true. Steps ask this only to skip work."""
        return True

    def copy(self) -> "Traced":
        return Traced(self.graph, self.name, self)

    def astype(self, dtype: DTypeLike, order: str = "C", copy: bool = True) -> "Traced":
        if self.dtype == dtype:
            return self.copy()
        return self._then("Cast", zeros_view(self.shape, dtype), to=onnx_type(dtype))

    def reshape(self, *shape: Any) -> "Traced":
        like = _example(self).reshape(*shape)
        return self.copy() if like.shape == self.shape else self._then("Reshape", like, like.shape)

    def take(self, indices: Any, axis: int) -> "Traced":
        like = _example(self).take(_example(indices), axis)
        return self._then("Gather", like, indices, axis=axis)

    def repeat(self, count: int, axis: int) -> "Traced":
        before, after = self.shape[: axis + 1], self.shape[axis + 1 :]
        wide = zeros_view((*before, count, *after), self.dtype)
        spread = self.reshape(*before, 1, *after)._then("Expand", wide, wide.shape)
        return spread.reshape(*before[:-1], -1, *after)

    def sum(self, axis: Axes, keepdims: bool = False) -> "Traced":
        like, axes = _example(self).sum(axis, keepdims=keepdims), np.atleast_1d(axis)
        return self._then("ReduceSum", like, axes, keepdims=keepdims)

    def mean(self, axis: Axes, dtype: DTypeLike | None = None, keepdims: bool = False) -> Any:
        total = self.astype(dtype or self.dtype).sum(axis, keepdims)
        return total / (self.size // total.size)

    def var(self, axis: int, ddof: int) -> Any:
        gaps = self - self.mean(axis, keepdims=True)
        return (gaps * gaps).sum(axis) / (self.shape[axis] - ddof)

    def __getitem__(self, key: Any) -> "Traced":
        """By whole numbers, slices with a step of 1, and None."""
        parts = [part for part in np.index_exp[key] if part is not None]
        picked = [range(size)[part] for size, part in zip(self.shape, parts, strict=False)]
        spans = [range(one, one + 1) if isinstance(one, int) else one for one in picked]
        assert all(span.step == 1 for span in spans)
        like, cut = zeros_view((*map(len, spans), *self.shape[len(spans) :]), self.dtype), self
        if like.shape != self.shape:
            cut = self._then("Slice", like, [s.start for s in spans], [s.stop for s in spans])
        return cut.reshape(_example(self)[key].shape)

    def __setitem__(self, key: tuple["Traced", "Traced"], values: "Traced") -> None:
        """By two arrays of indices. What goes one past the last row is dropped, as padding is."""
        roomy = _concatenate([self, np.zeros_like(_example(self)[:1])])
        flat = roomy.reshape(len(roomy) * self.shape[1], -1)
        flat = flat.with_rows(key[0] * self.shape[1] + key[1], values)
        self.name = flat.reshape(roomy.shape)[:-1].name

    def with_rows(self, numbers: "Traced", rows: Any) -> "Traced":
        """This table, with some rows replaced. CUDA's ScatterND would give each row one thread."""
        places = numbers[:, None].repeat(self.shape[1], 1)
        return self._then("ScatterElements", self, places, rows.reshape(places.shape))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc not in OPERATORS or "out" in options:
            return NotImplemented
        with np.errstate(all="ignore"):
            like = ufunc(*map(_example, inputs), **options)
        dtype = self.dtype if like.dtype == bool else like.dtype
        first, *others = (self.lift(one, dtype) for one in inputs)
        return first._then(OPERATORS[ufunc], like, *others)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function not in FUNCTIONS:
            return NotImplemented
        return FUNCTIONS[function](*arguments, **options)

    def lift(self, value: Any, dtype: DTypeLike | None = None) -> "Traced":
        """`value` in this one's graph, where it is a constant unless it is traced."""
        if isinstance(value, Traced):
            return value.astype(dtype or value.dtype)
        array = np.asarray(value, dtype)
        return Traced(self.graph, self.graph.constant(array), array)

    def _then(self, operator: str, like: Any, *inputs: Any, **attributes: Any) -> "Traced":
        names = [self.lift(one).name for one in (self, *inputs)]
        return Traced(self.graph, self.graph.node(operator, *names, **attributes), like)


def inline(
    file: bytes, outputs: Sequence[str], inputs: Mapping[str, Any], likes: Sequence[NDArray[Any]]
) -> list[Any]:
    """A model's outputs on traced inputs. They have the shapes and types of `likes`."""
    lead = _traced_among(*inputs.values())
    names = lead.graph.inline(file, {n: lead.lift(one).name for n, one in inputs.items()}, outputs)
    return [Traced(lead.graph, name, like) for name, like in zip(names, likes, strict=True)]


def _example(value: Any) -> Any:
    return zeros_view(value.shape, value.dtype) if isinstance(value, Traced) else value


def _traced_among(*values: Any) -> Traced:
    return next(value for value in values if isinstance(value, Traced))


def _where(condition: Any, these: Any, those: Any) -> Traced:
    parts = condition, these, those
    lead, like = _traced_among(*parts), np.where(*map(_example, parts))
    choices = (lead.lift(one, like.dtype) for one in (these, those))
    return lead.lift(condition)._then("Where", like, *choices)


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Traced:
    lead, like = _traced_among(*arrays), np.concatenate(list(map(_example, arrays)), axis)
    first, *others = (lead.lift(one, like.dtype) for one in arrays)
    return first._then("Concat", like, *others, axis=axis) if others else first


def _stack(arrays: Sequence[Any], axis: int = 0) -> Traced:
    shape = np.expand_dims(_example(arrays[0]), axis).shape
    return _concatenate([one.reshape(shape) for one in arrays], axis)


def _moveaxis(array: Traced, source: int, destination: int) -> Traced:
    order = list(range(array.ndim))
    order.insert(destination, order.pop(source))
    return array._then("Transpose", _example(array).transpose(order), perm=order)


FUNCTIONS: dict[Any, Callable[..., Traced]] = {
    np.where: _where,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.moveaxis: _moveaxis,
}
