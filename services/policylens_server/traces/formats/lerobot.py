"""A LeRobot data set's folder, zipped: Parquet files of steps, and the names of their values."""

import re
import zipfile
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pydantic_core import from_json

from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.traces.formats import arrow, parquet
from policylens_server.traces.limits import MAX_LINE_BYTES, check_size
from policylens_server.traces.table import Column, Table, listing, quote

INFO = "meta/info.json"
STATE, ACTION = "observation.state", "action"


def read(archive: zipfile.ZipFile, folder: str) -> Table:
    """`folder` starts the names of its members."""
    data = re.compile(re.escape(folder) + r"data/(.*/)?[^./][^/]*\.parquet")
    members = sorted(filter(data.fullmatch, archive.namelist()))
    if not members:
        raise InvalidInputError(f"it has {INFO}, but no Parquet file under data/")
    tables, size = [], 0
    for member in members:
        check_size(unpacked_bytes=archive.getinfo(member).file_size)
        table, pictures = parquet.load(pa.BufferReader(archive.read(member)))
        tables.append(table)
        size += table.nbytes
        check_size(unpacked_bytes=size)
        if differ := set(table.column_names) ^ set(tables[0].column_names):
            raise InvalidInputError(f"{quote(member)} differs from the first in {listing(differ)}")
    steps = pa.concat_tables(tables, promote_options="permissive")
    if ACTION in steps.column_names:  # these are the same action in other terms
        steps = steps.drop_columns([n for n in steps.column_names if n.startswith(f"{ACTION}.")])
    joined = arrow.tabulate(steps, lambda step: f"index {step}")
    columns = _named(list(joined.columns), _features(archive, folder + INFO))
    return replace(joined, columns=columns + pictures)


def _features(archive: zipfile.ZipFile, member: str) -> dict[str, Any]:
    if archive.getinfo(member).file_size > MAX_LINE_BYTES:
        raise LimitError(f"its {INFO} is over {MAX_LINE_BYTES:,} bytes, the limit")
    try:
        info = from_json(archive.read(member).decode("utf-8-sig"))
    except ValueError as error:
        raise InvalidInputError(f"its {INFO} is not JSON: {error}") from None
    features = info.get("features") if isinstance(info, dict) else None
    return features if isinstance(features, dict) else {}


def _named(columns: list[Column], features: dict[str, Any]) -> list[Column]:
    """`observation.state_0` becomes `observation.NAME`, and `action_0` becomes `action.NAME`."""
    widths: dict[str, list[str]] = {}
    for column in columns:
        widths.setdefault(column.name.rpartition("_")[0], []).append(column.name)
    renamed: dict[str, str] = {}
    for key, parts in widths.items():
        names = _names(features.get(key))
        if len(set(names)) == len(names) == len(parts) and key.startswith((ACTION, "observation")):
            prefix = "observation" if key == STATE else key
            renamed |= {part: f"{prefix}.{name}" for part, name in zip(parts, names, strict=True)}
    return [replace(column, name=renamed.get(column.name, column.name)) for column in columns]


def _names(feature: Any) -> list[str]:
    """They come as a list, as lists by kind (`{"motors": [...]}`), or as each name's index."""
    names = feature.get("names") if isinstance(feature, dict) else None
    if isinstance(names, dict) and all(isinstance(index, int) for index in names.values()):
        names = sorted(names, key=names.__getitem__)
    elif isinstance(names, dict):
        names = [name for group in names.values() if isinstance(group, list) for name in group]
    return list(map(str, names)) if isinstance(names, list) else []
