"""Rows that are stored as they come, in files that are never changed.

Small parts are merged as they pile up, so n rows take about log n files, and each row is written
about log n times. A part starts with the last row of the one before, which may have changed since.
"""

import io
import re
import secrets
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.float64]


class RowRange(NamedTuple):
    start: int
    stop: int
    file: str


def parts_in(files: Iterable[str]) -> list[RowRange]:
    matches = (re.fullmatch(r"rows-(\d+)-(\d+)-\w+\.npy", file) for file in files)
    return sorted(RowRange(int(match[1]), int(match[2]), match[0]) for match in matches if match)


def plan_part(files: Iterable[str], count: int) -> tuple[RowRange, list[str]]:
    """The part that brings `files` up to `count` rows, and those of their parts that stay."""
    kept = parts_in(files)
    start = kept[-1].stop - 1 if kept else 0
    while kept and kept[-1].stop - kept[-1].start <= 2 * (count - start):
        start = kept.pop().start
    part = RowRange(start, count, f"rows-{start}-{count}-{secrets.token_hex(4)}.npy")
    return part, [one.file for one in kept]


def to_bytes(rows: Rows) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, rows, allow_pickle=False)
    return buffer.getvalue()


def joined(contents: Mapping[str, bytes]) -> Rows:
    """`contents` are the files of one manifest."""
    *earlier, last = (np.load(io.BytesIO(contents[part.file])) for part in parts_in(contents))
    return np.concatenate([*(rows[:-1] for rows in earlier), last])
