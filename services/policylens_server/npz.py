"""Named arrays as the bytes of an NPZ file, to store or to pass between processes."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray


def pack(arrays: Mapping[str, Any], compressed: bool = False) -> bytes:
    """Bytes go in as an array, whose `tobytes` gives them back."""
    file, save = io.BytesIO(), np.savez_compressed if compressed else np.savez
    raw = {name: np.frombuffer(one, np.uint8) for name, one in arrays.items() if type(one) is bytes}
    save(file, allow_pickle=False, **{**arrays, **raw})
    return file.getvalue()


def unpack(data: bytes) -> Mapping[str, NDArray[Any]]:
    arrays: Mapping[str, NDArray[Any]] = np.load(io.BytesIO(data))
    return arrays
