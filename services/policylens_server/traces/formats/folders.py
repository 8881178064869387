"""A data set's folder, zipped. Minari's has one HDF5 file, or a file per episode."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from policylens_server.errors import InvalidInputError
from policylens_server.traces.formats import arrow, hdf5, lerobot, minari, parquet
from policylens_server.traces.formats.packed import unpacked
from policylens_server.traces.limits import check_size
from policylens_server.traces.table import Column, Table, listing

_MAIN_FILE = re.compile(r"(|.*/)main_data\.hdf5")
_EPISODE_FILE = re.compile(r"(|.*/)(\d{1,9})/part-0\.(arrow|parquet)")
_INFO_FILE = re.compile(f"(|.*/){re.escape(lerobot.INFO)}")


def read(path: Path) -> Table:
    with zipfile.ZipFile(path) as archive:
        kinds = _MAIN_FILE, _EPISODE_FILE, _INFO_FILE
        found = [m for name in archive.namelist() for kind in kinds if (m := kind.fullmatch(name))]
        if not found:
            raise InvalidInputError(
                "a folder or zip must be a Minari data set, which has data/main_data.hdf5, or "
                f"a LeRobot one, which has {lerobot.INFO}; give any other trace as the file itself"
            )
        if len(folders := sorted({match[1] for match in found})) > 1:
            raise InvalidInputError(f"it holds several data sets; give one of {listing(folders)}")
        if any(match.re is _INFO_FILE for match in found):
            return lerobot.read(archive, folders[0])
        minari.check_count(len(found))
        check_size(unpacked_bytes=sum(archive.getinfo(match[0]).file_size for match in found))
        if main := [match[0] for match in found if match.re is _MAIN_FILE]:
            with unpacked(archive.open(main[0])) as file:
                return hdf5.read(file)
        return _join(archive, {int(match[2]): match[0] for match in found})


def _join(archive: zipfile.ZipFile, members: dict[int, str]) -> Table:
    tables, size = {}, 0
    for number, member in sorted(members.items()):
        data = pa.py_buffer(archive.read(member))
        if member.endswith("arrow"):
            table, pictures = _load_arrow(data), list[Column]()
        else:
            table, pictures = parquet.load(pa.BufferReader(data))
        size += table.nbytes
        check_size(table.num_rows, unpacked_bytes=size)
        # The last row holds only the last observation.
        kept = [name for name in table.column_names if name != "infos"]
        tables[number] = table.select(kept).slice(0, max(table.num_rows - 1, 0))
    joined = arrow.tabulate(pa.concat_tables(tables.values()), lambda step: f"index {step}")
    columns = [
        Column(minari.rename(column.name), column.cells, minari.rename(column.source))
        for column in [*joined.columns, *pictures]
        if column.source != "infos"
    ]
    lengths = {number: table.num_rows for number, table in tables.items()}
    return minari.with_episodes(replace(joined, columns=columns), lengths)


def _load_arrow(data: pa.Buffer) -> pa.Table:
    table = pa.ipc.open_file(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
    table.validate(full=True)  # Arrow takes these files on trust
    return table
