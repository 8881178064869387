"""Writes named columns as CSV, TSV or NPZ."""

import csv
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SUFFIXES = (".csv", ".tsv", ".npz")
# Holds JSON about the observation space, in its first cell. Any reader leaves `info` columns out.
SPACES = "info.spaces"
_FORMULA_STARTS = ("=", "+", "-", "@", "'")


def write_table(path: Path, columns: Mapping[str, NDArray[Any]]) -> None:
    """The file appears whole, or not at all."""
    columns = {name: _narrow(cells) for name, cells in columns.items()}
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    if path.suffix.lower() == ".npz":
        _write_npz(partial, columns)
    else:
        _write_text(partial, columns, "\t" if path.suffix.lower() == ".tsv" else ",")
    partial.replace(path)


def _narrow(cells: NDArray[Any]) -> NDArray[Any]:
    """The smallest type that loses nothing, so that 3 is not written 3.0, nor 0.1 0.10000000149."""
    if cells.dtype.kind == "f":
        for kind in (np.int32, np.float32):
            with np.errstate(all="ignore"):
                narrow = cells.astype(kind)
            if np.array_equal(narrow, cells):
                return narrow
    return cells


def _write_npz(path: Path, columns: Mapping[str, NDArray[Any]]) -> None:
    steps = np.empty(len(columns["episode"]), [(name, c.dtype) for name, c in columns.items()])
    for name, cells in columns.items():
        steps[name] = cells
    # NumPy warns that names beyond Latin-1 need version 1.17 to read.
    with path.open("wb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        np.savez_compressed(file, steps=steps)


def _write_text(path: Path, columns: Mapping[str, NDArray[Any]], separator: str) -> None:
    def spelt(cells: NDArray[Any]) -> Iterable[str]:
        if cells.dtype.kind != "U":
            return map(str, cells)
        # The apostrophe keeps a spreadsheet from running the text; our reader takes it off.
        words = (str(word).strip() for word in cells)
        return (f"'{word}" if word.startswith(_FORMULA_STARTS) else word for word in words)

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(columns)
        writer.writerows(zip(*map(spelt, columns.values()), strict=True))
