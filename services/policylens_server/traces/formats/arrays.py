"""A table from named arrays, which is what NPZ and HDF5 files hold."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from policylens_common.recordings import SPACES
from policylens_server.errors import InvalidInputError
from policylens_server.traces.columns import OBSERVATIONS, ROLES, STACKED
from policylens_server.traces.limits import check_size, most_columns
from policylens_server.traces.table import (
    Column,
    Pictures,
    Table,
    Text,
    Unreadable,
    named,
    plain,
    quote,
    spread,
    texts,
)

_NAME_LISTS = ("feature_names", "action_names")


@dataclass(frozen=True)
class Array:
    """Declared but not yet unpacked, so that its size can be checked first."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], NDArray[Any]]
    flaw: Unreadable | None = None  # why it must never be loaded

    @classmethod
    def of(cls, array: NDArray[Any]) -> Self:
        return cls(array.shape, array.dtype, lambda: array)

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def tabulate(arrays: Mapping[str, Array]) -> Table:
    flawed = [named(name, array.flaw) for name, array in arrays.items() if array.flaw]
    arrays = {name: array for name, array in arrays.items() if not array.flaw}
    lists = {name: arrays[name] for name in (*_NAME_LISTS, SPACES) if name in arrays}
    arrays = {name: array for name, array in arrays.items() if array.shape and name not in lists}
    for column in flawed:
        needed = plain(column.name) in map(plain, (*OBSERVATIONS, *ROLES["action"], *_NAME_LISTS))
        if isinstance(column.cells, Unreadable) and (needed or not arrays):
            raise InvalidInputError(f"array {quote(column.name)} {column.cells.reason}")
    if not arrays:
        raise InvalidInputError("it holds no arrays")
    for array in lists.values():
        check_size(columns=math.prod(array.shape))
    actions = next((a for name, a in arrays.items() if plain(name) in ROLES["action"]), None)
    steps = actions.shape[0] if actions else max(array.shape[0] for array in arrays.values())

    unreadable = {name: _flaw(name, array, steps, actions) for name, array in arrays.items()}
    wanted = [array for name, array in arrays.items() if not unreadable[name]]
    check_size(
        steps,
        sum(a.width for a in wanted),
        unpacked_bytes=sum(a.bytes for a in [*wanted, *lists.values()]),
    )
    columns = flawed
    for name, array in arrays.items():
        if flaw := unreadable[name]:
            columns.append(Column(name, flaw, name.partition(".")[0]))
        elif fields := array.dtype.names:  # a record array, as from DataFrame.to_records()
            check_size(
                steps,
                len(columns) + sum(math.prod(array.dtype[f].shape) for f in fields) * array.width,
            )
            records = array.load()
            prefix = f"{name}." if len(arrays) > 1 else ""
            for field in records.dtype.names or ():
                columns += spread(prefix + field, records[field])
        elif array.width == 0:
            columns.append(named(name, Unreadable("is empty")))
        else:
            columns += spread(name, array.load())
    if SPACES in lists:
        columns.append(Column(SPACES, Text(texts(lists[SPACES].load()), np.zeros(steps, np.int8))))
    feature_names, action_names = (
        texts(lists[n].load()) if n in lists else () for n in _NAME_LISTS
    )
    return Table(columns, steps, lambda step: f"index {step}", feature_names, action_names)


def _flaw(name: str, array: Array, steps: int, actions: Array | None) -> Unreadable | None:
    if array.shape[0] != steps:
        return Unreadable(f"has {array.shape[0]:,} rows, but there are {steps:,} steps")
    if array.width > most_columns():
        return too_wide(array.width, is_grid=len(array.shape) > 2)
    stacked = actions and len(array.shape) > 2 and actions.shape[1:2] == array.shape[1:2] != (1,)
    if stacked and plain(name) in OBSERVATIONS:
        return Unreadable(f"has the shape {array.shape}, {STACKED}")
    return None


def too_wide(width: int, is_grid: bool) -> Unreadable:
    flaw = Pictures if is_grid else Unreadable
    return flaw(
        f"has {width:,} values a step, and the limit is {most_columns():,}; a summary needs "
        "features that mean something alone, not pixels"
    )
