"""Inputs that are a grid or a camera's picture: where each of their values lies."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from policylens.v1.models_pb2 import PolicyInput
from policylens_common.patches import Indices


class GridInput(NamedTuple):
    name: str
    columns: Indices  # [height, width, channels]: each value's place in a state


def squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def channels_first(shape: Sequence[int]) -> bool:
    """Of three axes. The odd one out holds the channels, or else the shorter end."""
    first, middle, last = shape
    if (first == middle) != (middle == last):
        return middle == last
    return first <= last


def grids_of(inputs: Sequence[PolicyInput]) -> Iterator[GridInput]:
    start = 0
    for one in inputs:
        shape = tuple(one.shape)
        columns = start + np.arange(math.prod(shape)).reshape(shape)
        start += columns.size
        if len(shape) == 3 and channels_first(shape):
            columns = np.moveaxis(columns, 0, -1)
        if len(shape) in (2, 3) and min(columns.shape[:2]) > 2:
            yield GridInput(one.name, np.atleast_3d(columns))
