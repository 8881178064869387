"""Parquet, with flat, list or struct columns."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from policylens_server.traces.formats import arrow
from policylens_server.traces.limits import check_size
from policylens_server.traces.table import Table


def read(path: Path) -> Table:
    with pa.OSFile(str(path)) as file:
        return arrow.tabulate(load(file), lambda step: f"index {step}")


def load(file: pa.NativeFile) -> pa.Table:
    """Checks the sizes that the footer declares before it unpacks anything."""
    footer = pq.read_metadata(file)
    check_size(footer.num_rows, footer.num_columns)
    values = size = 0
    coded: set[str] = set()
    uncoded: set[str] = set()
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for i in range(footer.num_columns):
            chunk, column = group.column(i), footer.schema.column(i)
            values += chunk.num_values
            size += max(chunk.total_uncompressed_size, chunk.num_values * max(column.length, 8))
            if column.physical_type == "BYTE_ARRAY":
                is_delta = any(encoding.startswith("DELTA") for encoding in chunk.encodings)
                (uncoded if is_delta else coded).add(column.path)
    check_size(cells=values, unpacked_bytes=size)
    # Text stays coded: one long text repeated on every row is small only in that form.
    parquet = pq.ParquetFile(file, metadata=footer, read_dictionary=sorted(coded - uncoded))
    # Group by group, since Arrow cannot join coded text within lists as it reads.
    groups = [parquet.read_row_group(i, use_threads=False) for i in range(footer.num_row_groups)]
    return pa.concat_tables(groups) if groups else parquet.read()
