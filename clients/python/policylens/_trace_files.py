"""The files that a Recorder writes. It adds rows as text, and an NPZ file is packed at the end."""

import csv
import os
import warnings
import zipfile
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from policylens_common.recordings import SPACES, is_cut_short

SUFFIXES = (".csv", ".tsv", ".npz")
_FORMULA_STARTS = ("=", "+", "-", "@", "'")
_MAX_NPZ_HEADER = 10**6


class RowWriter:
    """Writes rows to `file` in the format that `path` names."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._rows = csv.writer(file, delimiter=_separator(path))
        self._exact = is_npz(path)  # so that packing gives back the very numbers

    def write(self, cells: Iterable[float | str]) -> None:
        self._rows.writerow(map(self._spelt, cells))

    def _spelt(self, cell: float | str) -> str:
        """3 is not written 3.0, nor a float32 0.1 as 0.10000000149."""
        if isinstance(cell, str):
            word = " ".join(cell.strip().splitlines())
            # The apostrophe keeps a spreadsheet from running the text. Our reader takes it off.
            return f"'{word}" if word.startswith(_FORMULA_STARTS) else word
        number = float(cell)
        if number.is_integer() and abs(number) < 2**53:
            return str(int(number))
        if not self._exact and array("f", [number])[0] == number:
            return str(np.float32(number))
        return repr(number)


def is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def open_text(path: Path, mode: str = "r") -> Any:
    return path.open(mode, encoding="utf-8", newline="")


def header_of(path: Path) -> list[str]:
    """The names of its columns; none if no Recorder could have written it."""
    if zipfile.is_zipfile(path):
        with np.load(path, max_header_size=_MAX_NPZ_HEADER) as arrays:
            names = arrays["steps"].dtype.names if "steps" in arrays else None
            return [*(names or ()), *([SPACES] if SPACES in arrays else [])]
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        return next(csv.reader(file, delimiter=_separator(path)), [])


def reopen(path: Path) -> int:
    """Makes a finished or abandoned file ready for more rows. Returns its next episode's number."""
    if zipfile.is_zipfile(path):
        _unpack(path)
    with path.open("r+b") as file:
        (last,) = deque(file, maxlen=1)
        if is_cut_short(last, header_of(path), _separator(path)):
            file.truncate(file.tell() - len(last))
        elif not last.endswith(b"\n"):
            file.write(b"\n")
    return int(_episodes(path).max(initial=-1)) + 1


def finish(path: Path, first_row: Mapping[str, float | str]) -> None:
    """Numbers the episodes from 0, with each one's rows together. Packs an NPZ file."""
    episodes = _episodes(path)
    _, numbers = np.unique(episodes, return_inverse=True)
    if not np.array_equal(np.sort(numbers), episodes):
        with open_text(path) as file:
            header, *lines = filter(str.strip, file)
        with _replacing(path) as new, open_text(new, "w") as file:
            file.write(header)
            for row in np.argsort(numbers, kind="stable"):
                _, separator, rest = lines[row].partition(_separator(path))
                file.write(f"{numbers[row]}{separator}{rest}")
    if is_npz(path):
        _pack(path, first_row)


def _episodes(path: Path) -> NDArray[np.int64]:
    """Each row's episode."""
    separator = _separator(path)
    with open_text(path) as file:
        next(file)
        return np.fromiter((int(line.split(separator, 1)[0]) for line in file if line.strip()), int)


def _pack(path: Path, first_row: Mapping[str, float | str]) -> None:
    """`first_row` tells which columns are text."""
    kinds = [(name, object if isinstance(cell, str) else float) for name, cell in first_row.items()]
    with open_text(path) as file:
        rows = np.loadtxt(file, kinds, None, ",", skiprows=1, quotechar='"', ndmin=1)
    columns = {name: _narrowest(rows[name]) for name in first_row if name != SPACES}
    steps = np.rec.fromarrays(list(columns.values()), [(n, c.dtype) for n, c in columns.items()])
    note: dict[str, Any] = {SPACES: rows[SPACES][0]} if SPACES in first_row else {}
    # NumPy warns that names beyond Latin-1 need its version 1.17 to read.
    with _replacing(path) as new, new.open("wb") as packed, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        np.savez_compressed(packed, steps=steps, **note)


def _unpack(path: Path) -> None:
    header = header_of(path)
    with np.load(path, max_header_size=_MAX_NPZ_HEADER) as arrays:
        steps, note = arrays["steps"], [str(arrays[SPACES])] if SPACES in arrays else []
    with _replacing(path) as new, open_text(new, "w") as file:
        writer = RowWriter(file, path)
        writer.write(header)
        for step in steps:
            writer.write([*step.item(), *note])
            note = [""] * len(note)


def _narrowest(cells: NDArray[Any]) -> NDArray[Any]:
    """In the smallest type that loses nothing."""
    if cells.dtype == object:
        return np.array([word.removeprefix("'") for word in cells])
    for kind in (np.int32, np.float32):
        with np.errstate(all="ignore"):
            narrow = cells.astype(kind)
        if np.array_equal(narrow, cells):
            return narrow
    return cells


def _separator(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A new file that takes the place of `path` only once it is whole."""
    new = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield new
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)
