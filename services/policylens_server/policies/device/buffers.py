"""Device memory whose address never changes, as a CUDA graph needs."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnxruntime import IOBinding, OrtValue

from policylens_server.errors import LimitError

ALIGNMENT = 256  # as CUDA's own allocations have, which its kernels count on
FIRST_POOL_BYTES = 2**26
MOST_CELLS = 2**31  # in one table, since ONNX Runtime's CUDA kernels count them in 32 bits


class Parcel:
    """Tensors that lie end to end in one buffer, so that one transfer moves them all."""

    def __init__(self, tensors: Mapping[str, Any], device: str) -> None:
        """`tensors` has a shape and a type for each name."""
        self._device, formats = device, [np.dtype((it.dtype, it.shape)) for it in tensors.values()]
        *starts, size = np.cumsum([0, *(-(-f.itemsize // ALIGNMENT) * ALIGNMENT for f in formats)])
        self._layout = np.dtype(
            {"names": list(tensors), "formats": formats, "offsets": starts, "itemsize": size}
        )
        self._buffer = OrtValue.ortvalue_from_shape_and_type([size], np.uint8, device)

    @cached_property
    def _staged(self) -> NDArray[np.uint8]:
        return np.zeros(self._layout.itemsize, np.uint8)

    def bind(self, bind: Any) -> None:
        """With `IOBinding.bind_input` or `bind_output`."""
        for name, (kind, start, *_) in (self._layout.fields or {}).items():
            bind(name, self._device, 0, kind.base, kind.shape, self._buffer.data_ptr() + start)

    def staged(self) -> list[NDArray[Any]]:
        """To be filled for `upload`."""
        return self._tensors(self._staged)

    def upload(self) -> None:
        self._buffer.update_inplace(self._staged)  # it returns once the device has them

    def download(self) -> list[NDArray[Any]]:
        """On the CPU these are the buffer itself, so copy what must outlast the next run."""
        return self._tensors(self._buffer.numpy())

    def _tensors(self, data: NDArray[np.uint8]) -> list[NDArray[Any]]:
        record = data.view(self._layout)
        return [record[name][0] for name in self._layout.names or ()]


class Row:
    """Stands for one game's memory in a `Pool`, which is free again once nothing holds this."""

    __slots__ = ("_free", "nbytes", "number")

    def __init__(self, number: int, nbytes: int, free: list[int]) -> None:
        self.number, self.nbytes, self._free = number, nbytes, free

    def __del__(self) -> None:
        self._free.append(self.number)


class Pool:
    """Games' memories: a table for each of their arrays, with a row for each game and step.

    A step writes only new rows, so any that a caller still holds stay as they were.
    """

    def __init__(self, start: list[NDArray[Any]], device: str) -> None:
        """`start` has the arrays of one game that has seen nothing."""
        self._device, self._row_bytes = device, sum(array.nbytes for array in start)
        self._free, self.size = [0], 1
        self._upload([array.reshape(1, -1) for array in start])
        self.start = self.take(1)
        self._grow(FIRST_POOL_BYTES // max(self._row_bytes, 2**12) + 1)
        self.spare = self.take(1)  # to which padding is written

    def take(self, count: int) -> NDArray[np.object_]:
        if count > len(self._free):
            self._grow(max(self.size, count))
        rows = (Row(self._free.pop(), self._row_bytes, self._free) for _ in range(count))
        return np.fromiter(rows, object, count)

    def _grow(self, more: int) -> None:
        if any((self.size + more) * table.shape()[1] >= MOST_CELLS for table in self._tables):
            raise LimitError(f"the GPU holds all that it can of this model's games: {self.size:,}")
        self._upload([np.pad(table.numpy(), [(0, more), (0, 0)]) for table in self._tables])
        self._free += range(self.size, self.size + more)
        self.size += more

    def bind(self, binding: IOBinding, inputs: list[str], outputs: list[str]) -> None:
        """Both to one table. ScatterElements then writes its rows in place, and copies no other."""
        for before, after, table in zip(inputs, outputs, self._tables, strict=True):
            binding.bind_ortvalue_input(before, table)
            binding.bind_ortvalue_output(after, table)

    def _upload(self, tables: list[NDArray[Any]]) -> None:
        self._tables = [OrtValue.ortvalue_from_numpy(one.copy(), self._device) for one in tables]


def row_numbers(rows: NDArray[np.object_]) -> NDArray[np.int32]:
    return np.array([row.number for row in rows], np.int32)
