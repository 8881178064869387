"""HDF5: flat arrays (D4RL, TorchRL), or arrays for each episode (Minari, d3rlpy 2, robomimic)."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.traces.formats import minari, torchrl
from policylens_server.traces.formats.arrays import Array, tabulate
from policylens_server.traces.limits import MAX_NESTING, check_size
from policylens_server.traces.table import Table, quote

# h5py's low-level calls are used because a Minari file has five arrays an episode, and the
# high-level ones take several times as long to open each.


def read(path: Path) -> Table:
    with h5py.File(path, "r", locking=False) as file:
        root = h5py.h5g.open(file.id, b"/")
        names = _members(root, "")
        if {b"num_episodes", b"columns", b"actions_0"} <= set(names):
            return minari.join(_d3rlpy_episodes(root, names))
        if episodes := _numbered(names, b"episode"):
            groups = ((number, h5py.h5g.open(root, name)) for number, name in episodes)
            return minari.join((number, _arrays(group, b"infos")) for number, group in groups)
        data = h5py.h5o.open(root, b"data") if b"data" in names else None
        members = _members(data, "data.") if isinstance(data, h5py.h5g.GroupID) else []
        if demos := _numbered(members, b"demo"):
            return minari.join(_robomimic_episodes(data, demos))
        arrays = _arrays(root)
        return tabulate(torchrl.by_step(arrays) if torchrl.fits(arrays) else arrays)


def _numbered(names: list[bytes], stem: bytes) -> list[tuple[int, bytes]]:
    found = {int(m[1]): m[0] for name in names if (m := re.fullmatch(stem + rb"_(\d{1,9})", name))}
    minari.check_count(len(found))
    return sorted(found.items())


def _robomimic_episodes(
    data: h5py.h5g.GroupID, demos: list[tuple[int, bytes]]
) -> Iterator[tuple[int, dict[str, Array]]]:
    """Isaac Lab records the same layout. Its `states` are a group, of those after each step."""
    for number, name in demos:
        group = h5py.h5g.open(data, name)
        arrays = _arrays(group, b"next_obs", b"initial_state")
        actions = arrays.get("actions")
        if not (actions and actions.shape and actions.shape[0]):
            continue  # it was stopped before its first step
        check_size(steps := actions.shape[0])
        if any(key.partition(".")[0] == "obs" for key in arrays):
            arrays.pop("states", None)  # the simulator's, which the agent does not see
        arrays = {key: array for key, array in arrays.items() if not key.startswith("states.")}
        is_last = np.arange(steps) == steps - 1
        if (dones := arrays.get("dones")) and dones.width == 1:  # on at every step that succeeds
            arrays["dones"] = Array.of(is_last & (dones.load().ravel() == 1))
        else:
            success = h5py.Group(group).attrs.get("success", False)
            arrays["terminated"] = Array.of(is_last & np.array_equal(success, True))
        yield number, arrays


def _d3rlpy_episodes(
    root: h5py.h5g.GroupID, names: list[bytes]
) -> Iterator[tuple[int, dict[str, Array]]]:
    """`actions_7` is of episode 7, and `observations_7_1` is the second part of its tuples."""
    episodes: dict[int, dict[str, bytes]] = defaultdict(dict)
    for key in names:
        if match := re.fullmatch(r"([a-z_]+)_(\d{1,9})(?:_(\d{1,4}))?", key.decode()):
            episodes[int(match[2])][".".join(filter(None, match.group(1, 3)))] = key
    minari.check_count(len(episodes))
    for number, keys in sorted(episodes.items()):
        check_size(columns=len(keys))
        members = {name: h5py.h5o.open(root, key) for name, key in keys.items()}
        arrays = {
            n: _declared(n, m) for n, m in members.items() if isinstance(m, h5py.h5d.DatasetID)
        }
        actions, flag = arrays.get("actions"), arrays.get("terminated")
        if actions and actions.shape and flag and not flag.shape and flag.dtype.kind in "biuf":
            check_size(steps := actions.shape[0])
            arrays["terminated"] = Array.of((np.arange(steps) == steps - 1) & (flag.load() == 1))
        yield number, arrays


def _declared(name: str, dataset: h5py.h5d.DatasetID) -> Array:
    return Array(dataset.shape or (), dataset.dtype, partial(_load, name, dataset))


def _arrays(group: h5py.h5g.GroupID, *skip: bytes) -> dict[str, Array]:
    arrays = {}
    for count, (name, member) in enumerate(_walk(group, "", 0, skip), 1):
        check_size(columns=count)
        if isinstance(member, h5py.h5d.DatasetID):
            arrays[name] = _declared(name, member)
    return arrays


def _walk(
    group: h5py.h5g.GroupID, prefix: str, depth: int, skip: tuple[bytes, ...] = ()
) -> Iterator[tuple[str, Any]]:
    if depth > MAX_NESTING:
        raise LimitError(f"its groups are nested more than {MAX_NESTING} deep, which is the limit")
    for key in _members(group, prefix):
        if key in skip:
            continue
        name, member = prefix + key.decode(), h5py.h5o.open(group, key)
        yield name, member
        if isinstance(member, h5py.h5g.GroupID):
            if h5py.h5a.exists(member, b"pandas_type"):
                raise InvalidInputError(
                    "pandas' HDF5 format holds pickles, which could run code when read; "
                    "save the table with to_parquet or to_csv"
                )
            yield from _walk(member, f"{name}.", depth + 1)


def _members(group: h5py.h5g.GroupID, prefix: str) -> list[bytes]:
    links: list[tuple[bytes, int]] = []
    group.links.iterate(lambda name, info: links.append((name, info.type)), info=True)
    for name, kind in links:
        if kind != h5py.h5l.TYPE_HARD:  # a link could lead to any file on the server
            raise _elsewhere(prefix + name.decode())
    return [name for name, _ in links]


def _load(name: str, dataset: h5py.h5d.DatasetID) -> NDArray[Any]:
    shape, dtype, storage = dataset.shape, dataset.dtype, dataset.get_create_plist()
    layout = storage.get_layout()
    if layout == h5py.h5d.VIRTUAL or storage.get_external_count():
        raise _elsewhere(name)
    if layout == h5py.h5d.CHUNKED:  # a chunk is unpacked whole, however little of it is used
        check_size(unpacked_bytes=math.prod(storage.get_chunk()) * dtype.itemsize)
    if dtype.hasobject:
        return _load_text(h5py.Dataset(dataset))
    array = np.empty(shape, dtype)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
    return array


def _load_text(dataset: h5py.Dataset) -> NDArray[Any]:
    if not h5py.check_string_dtype(dataset.dtype):
        return np.zeros(len(dataset), "V1")  # neither numbers nor text
    return np.asarray(dataset.asstr("utf-8")[()], object)


def _elsewhere(name: str) -> InvalidInputError:
    return InvalidInputError(
        f"{quote(name)} is a link to data held elsewhere, and links are not followed; "
        "copy the data itself into the file"
    )
