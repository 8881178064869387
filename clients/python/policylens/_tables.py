"""Tables in memory: a pandas DataFrame, an array, or a dictionary of arrays. pandas is optional."""

import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from policylens_common.errors import invalid
from policylens_common.recordings import SPACES

Arrays = dict[str, NDArray[Any]]
NOT_COLUMNS = ("feature_names", "action_names", SPACES)  # they describe the whole table


class DataFrame(Protocol):
    """pandas' own."""

    def iterrows(self) -> Any: ...


Table = DataFrame | Mapping[str, Any] | NDArray[Any]


def is_frame(given: Any) -> bool:
    return hasattr(given, "iterrows")


def is_table(given: Any) -> bool:
    return is_frame(given) or isinstance(given, Mapping | np.ndarray)


def column_name(key: Any) -> str:
    """The levels of a pandas MultiIndex are joined, as in `obs.speed`."""
    parts = key if isinstance(key, tuple) else [key]
    return ".".join(filter(None, map(str, parts)))


def arrays_of(table: Any) -> Arrays:
    """Its columns, as plain arrays of numbers or text. A bare array is of observations."""
    if isinstance(table, np.ndarray):
        table = {name: table[name] for name in table.dtype.names or ()} or {"obs": table}
    columns = list(table.items())
    if is_frame(table):  # such as `set_index(["episode", "step"])` took out of the columns
        levels = [name for name in table.index.names if name and name not in table.columns]
        columns += [(name, table.index.get_level_values(name)) for name in levels]
    named = [pair for key, cells in columns for pair in _plain(column_name(key), cells)]
    for name, count in Counter(name for name, _ in named).items():
        if count > 1:
            raise invalid(f"the table has {count} columns named {name!r}")
    if not named:
        raise invalid("the table has no columns")
    return dict(named)


def write_table(table: Any, folder: Path) -> Path:
    """As an NPZ file, which the server then reads like any other."""
    arrays = arrays_of(table)
    columns = {name: array for name, array in arrays.items() if name not in NOT_COLUMNS}
    # In an NPZ file a slash nests, but in the name of a record's field it stays: `speed (m/s)`.
    if any("/" in name for name in columns):
        records = np.zeros(
            _length(columns), [(name, a.dtype, a.shape[1:]) for name, a in columns.items()]
        )
        for name, array in columns.items():
            records[name] = array
        arrays = {name: arrays[name] for name in arrays.keys() - columns} | {"steps": records}
    path = folder / f"{'DataFrame' if is_frame(table) else 'arrays'}.npz"
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():  # np.savez has keywords of its own
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, (3, 0), allow_pickle=False)
    return path


def rows_of(states: Any) -> Any:
    """The rows of a DataFrame, or of a dictionary of arrays [rows, ...]; else `states`."""
    if is_frame(states):
        return [row for _, row in states.iterrows()]
    if not isinstance(states, Mapping):
        return states
    columns = {key: part for key, part in states.items() if key not in NOT_COLUMNS}
    parts = {key: _cells(key, part) for key, part in columns.items()}
    return [{key: part[row] for key, part in parts.items()} for row in range(_length(parts))]


def _cells(name: str, part: Any) -> Any:
    if isinstance(part, Mapping):
        return rows_of(part)
    if isinstance(part, str) or not np.iterable(part):
        raise invalid(f"{name!r} is one value, but a table has an entry for each row")
    return list(part)  # a Series would be read by its labels


def _length(columns: Mapping[str, Any]) -> int:
    lengths = {name: len(one) if np.iterable(one) else 1 for name, one in columns.items()}  # type: ignore[arg-type]
    longest = max(lengths, key=lengths.__getitem__, default="")
    for name, length in lengths.items():
        if length != lengths[longest]:
            raise invalid(f"{name!r} has {length:,} rows, but {longest!r} has {lengths[longest]:,}")
    return lengths.get(longest, 0)


def _plain(name: str, cells: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """A nested dictionary's arrays are named `outer.inner`, and so are dictionaries in cells."""
    if isinstance(cells, Mapping) or is_frame(cells):
        for key, inner in cells.items():
            yield from _plain(f"{name}.{column_name(key)}", inner)
        return
    array = _array(name, cells.detach().cpu() if hasattr(cells, "detach") else cells)
    if array.dtype != object:
        yield name, array
        return
    if hasattr(cells, "isna"):  # pandas has several kinds of empty cell
        array = np.where(cells.isna(), np.array(None), array)
    listed = array.ravel().tolist()
    present = [cell for cell in listed if cell is not None]
    if name == SPACES:  # a Recorder fills only its first cell
        yield name, np.array(present[:1] or [""])
    elif present and all(isinstance(cell, Mapping) for cell in present):
        for key in present[0]:
            yield from _plain(f"{name}.{key}", [(cell or {}).get(key) for cell in listed])
    elif any(isinstance(cell, list | tuple | np.ndarray) for cell in present):
        yield name, _array(name, listed, np.float64)
    elif all(isinstance(cell, int | float | np.number | np.bool_) for cell in present):
        yield name, _array(name, listed, np.float64).reshape(array.shape)
    else:
        words = ["" if cell is None else str(cell) for cell in listed]
        yield name, np.reshape(words, array.shape)


def _array(name: str, cells: Any, kind: Any = None) -> NDArray[Any]:
    try:
        return np.asarray(cells, kind)
    except (TypeError, ValueError):
        raise invalid(f"column {name!r} must hold numbers of one shape in every row") from None
