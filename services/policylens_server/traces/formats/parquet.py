"""Parquet, with flat, list or struct columns."""

import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from policylens_server.traces.formats import arrow, rllib
from policylens_server.traces.formats.arrays import too_wide
from policylens_server.traces.limits import check_size, most_columns
from policylens_server.traces.table import Column, Pictures, Table, Unreadable

_WITHIN_LISTS = re.compile(r"(\.list\.\w+)+$")


def read(path: Path) -> Table:
    with pa.OSFile(str(path)) as file:
        steps, pictures = load(file)
    table = arrow.tabulate(steps, lambda step: f"index {step}")
    return rllib.without_bookkeeping(replace(table, columns=[*table.columns, *pictures]))


def load(file: pa.NativeFile) -> tuple[pa.Table, list[Column]]:
    """What can be features, and the images, which are never unpacked.

    It checks the sizes that the footer declares before it unpacks anything.
    """
    footer = pq.read_metadata(file)
    check_size(footer.num_rows, footer.num_columns)
    groups = list(map(footer.row_group, range(footer.num_row_groups)))
    leaves = [
        (footer.schema.column(i), [group.column(i) for group in groups])
        for i in range(footer.num_columns)
    ]
    pictures = dict(filter(None, (_picture(*leaf, footer.num_rows) for leaf in leaves)))
    wanted = [leaf for leaf in leaves if not pictures.keys() & _names_of(leaf[0])]
    values = size = 0
    coded = []
    for column, chunks in wanted:
        for chunk in chunks:
            values += chunk.num_values
            size += max(chunk.total_uncompressed_size, chunk.num_values * max(column.length, 8))
        is_delta = any(name.startswith("DELTA") for chunk in chunks for name in chunk.encodings)
        if column.physical_type == "BYTE_ARRAY" and not is_delta:
            coded.append(column.path)
    check_size(cells=values, unpacked_bytes=size)
    # Text stays coded: one long text repeated on every row is small only in that form.
    parquet = pq.ParquetFile(file, metadata=footer, read_dictionary=coded)
    paths = [column.path for column, _ in wanted] if pictures else None
    # Group by group, since Arrow cannot join coded text within lists as it reads.
    tables = [parquet.read_row_group(i, paths, use_threads=False) for i in range(len(groups))]
    left_out = [Column(name, flaw, name.partition(".")[0]) for name, flaw in pictures.items()]
    return pa.concat_tables(tables) if tables else parquet.read(), left_out


def _picture(
    column: pq.ColumnSchema, chunks: list[pq.ColumnChunkMetaData], rows: int
) -> tuple[str, Unreadable] | None:
    """Its name, if it holds encoded files or too many values a step."""
    name = _WITHIN_LISTS.sub("", column.path)
    if column.physical_type == "BYTE_ARRAY" and column.logical_type.type == "NONE":
        return name.removesuffix(".bytes"), Pictures()  # Hugging Face's have `bytes` and `path`
    width = sum(chunk.num_values for chunk in chunks) // max(rows, 1)
    if width > most_columns():
        is_grid = column.max_repetition_level > 1 or column.converted_type == "UINT_8"
        return name, too_wide(width, is_grid)
    return None


def _names_of(column: pq.ColumnSchema) -> set[str]:
    name = _WITHIN_LISTS.sub("", column.path)
    return {name, name.removesuffix(".bytes"), name.removesuffix(".path")}
