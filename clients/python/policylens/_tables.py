"""A trace as a CSV, TSV or NPZ file, which several Recorders may share."""

import csv
import hashlib
import itertools
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from policylens_common.constants import SPACES

SUFFIXES = (".csv", ".tsv", ".npz")
_FORMULA_STARTS = ("=", "+", "-", "@", "'")

_Columns = Mapping[str, NDArray[Any]]  # `episode` comes first, and counts up from 0


class TraceFile:
    """Replaces the file that was there when it was opened, and adds to any written since."""

    def __init__(self, path: Path, append: bool = False) -> None:
        if path.suffix.lower() not in SUFFIXES:
            raise ValueError(f"the trace's name must end in .csv, .tsv or .npz: {path}")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.appends = path.parent.resolve() / path.name, append
        self._replaces = None if append else _version(self.path)

    def add(self, columns: _Columns, spaces: str = "", *, apart: bool = False) -> None:
        """The steps appear whole, or not at all. Those that are `apart` get a file of their own."""
        path, columns = self.path, {name: _narrow(cells) for name, cells in columns.items()}
        lock = f"policylens-{hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}.lock"
        write = _write_npz if path.suffix.lower() == ".npz" else _write_text
        partial = path.with_name(f".{path.name}.{os.getpid()}.part{path.suffix}")
        with FileLock(Path(tempfile.gettempdir(), lock)):
            earlier = None if _version(path) in (None, self._replaces) else path
            if not apart and write(partial, columns, spaces, earlier):
                partial.replace(path)
                return
            write(partial, columns, spaces, None)
            others = (path.with_stem(f"{path.stem}-{n}") for n in itertools.count(2))
            other = partial.replace(next(other for other in others if not other.exists()))
        cause = "was opened again by a later Recorder" if apart else "has other columns"
        warnings.warn(f"{path} {cause}, so these steps are in {other}", stacklevel=2)


def _version(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _narrow(cells: NDArray[Any]) -> NDArray[Any]:
    """The smallest type that loses nothing, so that 3 is not written 3.0, nor 0.1 0.10000000149."""
    if cells.dtype.kind == "f":
        for kind in (np.int32, np.float32):
            with np.errstate(all="ignore"):
                narrow = cells.astype(kind)
            if np.array_equal(narrow, cells):
                return narrow
    return cells


def _write_npz(path: Path, columns: _Columns, spaces: str, earlier: Path | None) -> bool:
    """False if the steps of `earlier`, which go first, have other columns."""
    steps = np.empty(len(columns["episode"]), [(name, c.dtype) for name, c in columns.items()])
    for name, cells in columns.items():
        steps[name] = cells
    if earlier:
        with np.load(earlier, max_header_size=10**6) as arrays:
            before = arrays.get("steps")
        if before is None or before.dtype.names != steps.dtype.names:
            return False
        steps["episode"] += int(before["episode"].max()) + 1
        steps = np.concatenate([before, steps])
    note: dict[str, Any] = {SPACES: spaces} if spaces else {}
    # NumPy warns that names beyond Latin-1 need version 1.17 to read.
    with path.open("wb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        np.savez_compressed(file, steps=steps, **note)
    return True


def _write_text(path: Path, columns: _Columns, spaces: str, earlier: Path | None) -> bool:
    """False if the steps of `earlier`, which go first, have other columns."""
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    header = [*columns, SPACES] if spaces else list(columns)
    if earlier:
        with earlier.open(encoding="utf-8", newline="") as file:
            rows = csv.reader(file, delimiter=separator)
            if next(rows, None) != header:
                return False
            last = max((int(row[0]) for row in rows if row), default=-1)
        columns = {**columns, "episode": columns["episode"] + last + 1}
        shutil.copyfile(earlier, path)
    cells = list(map(_spelt, columns.values()))
    if spaces:
        cells.append(itertools.chain([spaces], itertools.repeat("")))
    with path.open("a" if earlier else "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        if not earlier:
            writer.writerow(header)
        writer.writerows(zip(*cells, strict=False))
    return True


def _spelt(cells: NDArray[Any]) -> Iterable[str]:
    if cells.dtype.kind != "U":
        return map(str, cells)
    # The apostrophe keeps a spreadsheet from running the text; our reader takes it off.
    words = (str(word).strip() for word in cells)
    return (f"'{word}" if word.startswith(_FORMULA_STARTS) else word for word in words)
