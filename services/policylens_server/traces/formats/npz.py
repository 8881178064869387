"""NumPy's `.npz`: a zip of arrays."""

import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from policylens_server.errors import InvalidInputError
from policylens_server.traces.formats import imitation, torchrl
from policylens_server.traces.formats.arrays import Array, tabulate
from policylens_server.traces.limits import check_size
from policylens_server.traces.table import Table, Unreadable, quote

_MAX_HEADER = 100_000  # NumPy's default is too small for a record array of many columns
_PICKLED = Unreadable(
    "holds pickled Python objects, which could run code when read; save plain arrays of numbers or "
    "text instead, joining episodes with np.concatenate and giving each key of a dictionary its "
    "own array"
)


def read(path: Path) -> Table:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        entries = archive.infolist()
        check_size(columns=len(members), unpacked_bytes=sum(entry.file_size for entry in entries))
        # Python unpacks the other methods with no bound.
        if {entry.compress_type for entry in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise InvalidInputError("it is not compressed as NumPy does it; save it with np.savez")
        names = [member.removesuffix(".npy").replace("/", ".") for member in members]
        arrays = {n: _declared(archive, m) for n, m in zip(names, members, strict=True)}
        if imitation.fits(arrays):
            return tabulate(imitation.by_step(arrays))
        return tabulate(torchrl.by_step(arrays) if torchrl.fits(arrays) else arrays)


def _declared(archive: zipfile.ZipFile, member: str) -> Array:
    with archive.open(member) as file:
        old = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        shape, _, dtype = read_header(file, max_header_size=_MAX_HEADER)
    if min(shape, default=0) < 0:
        raise InvalidInputError(f"it is damaged: {quote(member)} has a negative length")
    return Array(
        shape, dtype, partial(_load, archive, member), _PICKLED if dtype.hasobject else None
    )


def _load(archive: zipfile.ZipFile, member: str) -> NDArray[Any]:
    with archive.open(member) as file:
        return np.asarray(npy.read_array(file, allow_pickle=False, max_header_size=_MAX_HEADER))
