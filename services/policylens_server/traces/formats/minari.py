"""Episodes that are stored apart, joined into one table. Minari's each have a last observation."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.traces.formats.arrays import Array, tabulate
from policylens_server.traces.limits import MAX_MINARI_EPISODES, check_size, most_columns
from policylens_server.traces.table import Column, Table, listing, quote


def check_count(episodes: int) -> None:
    if episodes > MAX_MINARI_EPISODES:
        raise LimitError(f"it has more than {MAX_MINARI_EPISODES:,} episodes, which is the limit")


def join(episodes: Iterable[tuple[int, Mapping[str, Array]]]) -> Table:
    parts: dict[str, list[NDArray[Any]]] = defaultdict(list)
    first: dict[str, Array] = {}
    lengths: dict[int, int] = {}
    steps = size = 0
    for number, arrays in episodes:
        arrays = {name: array for name, array in arrays.items() if array.shape}
        first = first or arrays
        if differ := arrays.keys() ^ first.keys():
            raise InvalidInputError(f"episode {number} differs from the first in {listing(differ)}")
        actions = [array for name, array in arrays.items() if name.startswith("action")]
        if not actions:
            raise InvalidInputError(f"episode {number} has no actions")
        lengths[number] = length = actions[0].shape[0]
        steps += length
        for name, array in arrays.items():
            spare = array.shape[0] - length
            if spare not in ((0, 1) if name.startswith("obs") else (0,)):
                raise InvalidInputError(
                    f"episode {number} has {length} actions but {array.shape[0]} of {quote(name)}"
                )
            if first[name].width > most_columns():
                continue
            if array.shape[1:] != first[name].shape[1:]:
                raise InvalidInputError(f"{quote(name)} changes its shape in episode {number}")
            size += array.bytes
            check_size(steps, unpacked_bytes=size)
            parts[name].append(array.load()[:length])

    def joined(name: str, array: Array) -> Array:
        dtype = np.result_type(array.dtype, *{part.dtype for part in parts[name]})
        return Array((steps, *array.shape[1:]), dtype, lambda: np.concatenate(parts.pop(name)))

    ordered = sorted(first, key=lambda name: re.sub(r"\d+", lambda m: m[0].zfill(9), name))
    return with_episodes(tabulate({rename(n): joined(n, first[n]) for n in ordered}), lengths)


def rename(name: str) -> str:
    """The parts of a Tuple observation are `obs_0`, `obs_1` and so on, as those of a Box are."""
    return re.sub(r"\.(_index_)?(?=\d+($|[._]))", "_", re.sub(r"^observations", "obs", name))


def with_episodes(table: Table, lengths: Mapping[int, int]) -> Table:
    numbers = np.repeat(list(lengths), list(lengths.values()))

    def place(step: int) -> str:
        return f"episode {numbers[step]}, step {step - np.searchsorted(numbers, numbers[step])}"

    return replace(table, columns=[Column("episode", numbers), *table.columns], place=place)
