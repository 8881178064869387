"""Columns from Arrow arrays, which is what the CSV, Parquet and JSON parsers give."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from policylens_server.traces.formats.arrays import too_wide
from policylens_server.traces.limits import MAX_NESTING, check_size, most_columns
from policylens_server.traces.table import (
    Cells,
    Column,
    Table,
    Text,
    Times,
    Unreadable,
    named,
    used,
)


def tabulate(table: pa.Table, place: Callable[[int], str]) -> Table:
    check_size(table.num_rows, table.num_columns)
    columns: list[Column] = []
    for name, array in zip(table.column_names, table.columns, strict=True):
        if table.num_rows:
            columns += to_columns(name.strip(), array.combine_chunks(), place)
            check_size(table.num_rows, len(columns))
    return Table(columns, table.num_rows, place)


def to_columns(
    name: str, array: pa.Array, place: Callable[[int], str], depth: int = 0
) -> list[Column]:
    """A list gives `name_0`, `name_1` and so on; a record gives `name.field`."""
    if isinstance(array, pa.ExtensionArray):  # such as a tensor, which is stored as a list
        array = array.storage
    kind = array.type
    source = name.partition(".")[0]
    if depth > MAX_NESTING:
        return [Column(name, Unreadable(f"is nested more than {MAX_NESTING} deep"), source)]
    if pa.types.is_struct(kind):
        check_size(len(array), kind.num_fields)
        fields = zip(kind.names, array.flatten(), strict=True)
        return [
            c for key, part in fields for c in to_columns(f"{name}.{key}", part, place, depth + 1)
        ]
    if not _is_list(kind):
        return [named(name, _cells(array))]

    width, depth_of_lists = 1, 0
    while _is_list(array.type):
        depth_of_lists += 1
        lengths = np.nan_to_num(to_numpy(pc.list_value_length(array)))
        if (odd := lengths != lengths[:1]).any():
            flaw = (
                f"has a list of {lengths[odd][0]:.0f} at {place(int(odd.argmax()) // width)}, "
                f"but of {lengths[0]:.0f} at {place(0)}; each row must be one step"
            )
            return [Column(name, Unreadable(flaw), source)]
        width *= int(lengths[:1].sum())
        if width > most_columns():
            return [Column(name, too_wide(width, is_grid=depth_of_lists > 1), source)]
        array = array.flatten()
        check_size(cells=len(array))
    cells = _cells(array)
    if isinstance(cells, Unreadable) or not width:
        return [Column(name, cells if width else Unreadable("holds empty lists"), source)]
    return [Column(f"{name}_{i}", _every(cells, i, width), source) for i in range(width)]


def to_numpy(array: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Arrow's own `to_numpy` imports pandas where it is installed, which is slow."""
    if isinstance(array, pa.ChunkedArray):
        chunks = [to_numpy(chunk) for chunk in array.chunks]
        return np.concatenate(chunks) if chunks else np.zeros(0)
    if not len(array):
        return np.zeros(0, np.intp)
    if pa.types.is_boolean(array.type) and not array.null_count:
        return np.from_dlpack(array.cast(pa.uint8())).view(np.bool_)
    if not array.null_count:
        return np.from_dlpack(array)
    values = np.full(len(array), np.nan)
    values[to_numpy(array.is_valid())] = to_numpy(array.drop_null())
    return values


def to_text(array: pa.Array | pa.ChunkedArray) -> Text:
    if isinstance(array, pa.ChunkedArray):
        array = array.cast(pa.large_string()).combine_chunks()
    encoded = pc.utf8_trim_whitespace(array).dictionary_encode(null_encoding="encode")
    labels = [label or "" for label in encoded.dictionary.to_pylist()]
    return Text(labels, to_numpy(encoded.indices))


def _cells(array: pa.Array) -> Cells:
    kind = array.type
    if pa.types.is_dictionary(kind):
        words = _cells(array.dictionary)
        if not isinstance(words, Text):
            return _cells(array.dictionary_decode())
        # Not decoded: one long text on every row would fill the memory.
        indices = np.nan_to_num(to_numpy(array.indices), nan=len(words.codes)).astype(np.intp)
        labels = [*words.labels, ""]
        return used(Text(labels, np.append(words.codes, len(labels) - 1)[indices]))
    if pa.types.is_null(kind):
        return np.full(len(array), np.nan)
    if pa.types.is_decimal(kind):
        return to_numpy(array.cast(pa.float64()))
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return to_numpy(array)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        array.validate(full=True)  # Parquet does not check that text is UTF-8
        return to_text(array.cast(pa.large_string()))
    is_time = pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)
    flaw = Times if is_time else Unreadable
    return flaw(f"holds {str(kind)[:40]!r}, which is neither numbers nor text; name it in `ignore`")


def _every(cells: NDArray[Any] | Text, start: int, stride: int) -> Cells:
    if isinstance(cells, Text):
        return used(Text(cells.labels, cells.codes[start::stride]))
    return cells[start::stride]


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
