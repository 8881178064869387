"""Works on nested tuples of arrays, such as memories and decisions, whose first axis is games."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

Nest = TypeVar("Nest")


def each_array(function: Callable[..., Any], first: Nest, *others: Nest) -> Nest:
    """Calls `function` on the arrays that stand at the same spot in each. None stays None."""
    nests: list[Any] = [first, *others]
    if not isinstance(first, tuple):
        return first if first is None else function(*nests)
    results = [each_array(function, *members) for members in zip(*nests, strict=True)]
    return getattr(first, "_make", tuple)(results)  # type: ignore[return-value]


def arrays_in(nest: Any) -> list[Any]:
    arrays: list[Any] = []
    each_array(arrays.append, nest)
    return arrays


def take(nest: Nest, games: Any) -> Nest:
    """It has a recursion of its own, since it runs for each stream of each batch."""
    if not isinstance(nest, tuple):
        return nest if nest is None else nest[games]  # type: ignore[index]
    members = [take(member, games) for member in nest]
    return getattr(nest, "_make", tuple)(members)  # type: ignore[return-value]


def put(nest: Nest, games: Any, source: Nest) -> None:
    each_array(lambda array, rows: array.__setitem__(games, rows), nest, source)


def join(nests: Sequence[Nest]) -> Nest:
    return each_array(lambda *arrays: np.concatenate(arrays), *nests)


def repeat(nest: Nest, count: int) -> Nest:
    """One game's arrays, as those of `count` games. They are views, and take no more memory."""
    return each_array(lambda array: np.broadcast_to(array, (count, *array.shape[1:])), nest)


def zeros_view(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """It stands for a shape and a type, and takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def is_traced(array: Any) -> bool:
    """Whether it has no values, since a step is being made into a GPU's graph."""
    return not isinstance(array, np.ndarray)
