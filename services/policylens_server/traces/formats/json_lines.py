"""JSON Lines: an object per step, whose values may be lists or objects."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json  # four times as fast as the standard library's

from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.traces.limits import MAX_LINE_BYTES, MAX_NESTING, check_size
from policylens_server.traces.table import Cells, Column, Table, Text, text_of

_Piece = tuple[int, NDArray[Any] | Text]  # the first step, and the cells from there on


def read(path: Path) -> Table:
    pieces: dict[tuple[str, str], list[_Piece]] = defaultdict(list)
    lines = [np.zeros(0, np.intp)]
    steps = 0
    for numbers, records in _batches(path):
        for name, source, values in _leaves("", "", records, 0):
            pieces[name, source].append((steps, _cells(values)))
            check_size(steps + len(records), len(pieces))
        lines.append(np.array(numbers, np.intp))
        steps += len(records)
    line_of = np.concatenate(lines)
    columns = [Column(key[0], _joined(pieces.pop(key), steps), key[1]) for key in list(pieces)]
    return Table(columns, steps, lambda step: f"line {line_of[step]}")


def _batches(path: Path) -> Iterator[tuple[list[int], list[Any]]]:
    """A few records at a time, since Python's objects are many times the size of their numbers."""
    numbers, records, size = [], [], 0
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), ""), 1):
            size += len(line) + 100
            if len(line) == MAX_LINE_BYTES:
                raise LimitError(f"line {number} is over {MAX_LINE_BYTES:,} bytes, the limit")
            if not line.isspace():
                numbers.append(number)
                records.append(_record(number, line))
            if size > 200_000:
                check_size(steps=number)
                yield numbers, records
                numbers, records, size = [], [], 0
    yield numbers, records


def _record(number: int, line: str) -> dict[str, Any]:
    advice = "each line must be one JSON object, as from to_json(orient='records', lines=True)"
    try:
        record = from_json(line)
    except ValueError as error:
        raise InvalidInputError(
            f"line {number}: {str(error).partition(' at line')[0]}; {advice}"
        ) from error
    if not isinstance(record, dict):
        raise InvalidInputError(f"line {number}: {advice}")
    return record


def _leaves(
    name: str, source: str, values: Sequence[Any], depth: int
) -> Iterator[tuple[str, str, Sequence[Any]]]:
    """The values at each place within the records, with None where a record has none."""
    if depth > MAX_NESTING:
        raise LimitError(f"it is nested more than {MAX_NESTING} deep, which is the limit")
    kinds = set(map(type, values))
    if dict in kinds:
        records = [value if type(value) is dict else {} for value in values]
        for key in dict.fromkeys(itertools.chain.from_iterable(records)):
            inner = f"{name}.{key}" if depth else key
            within = inner.partition(".")[0] if "." in inner else ""
            yield from _leaves(inner, source or within, [r.get(key) for r in records], depth + 1)
    if list in kinds:
        lists = [value if type(value) is list else () for value in values]
        for i, part in enumerate(itertools.zip_longest(*lists)):
            yield from _leaves(f"{name}_{i}", source or name, part, depth + 1)
    if not kinds & {dict, list}:
        if values:
            yield name, source, values
    elif kinds - {dict, list, type(None)}:
        yield name, source, [None if type(value) in (dict, list) else value for value in values]


def _cells(values: Sequence[Any]) -> NDArray[Any] | Text:
    kinds = set(map(type, values))
    if str not in kinds:
        try:
            return np.array(values, np.int64 if kinds <= {int, bool} else np.float64)
        except OverflowError:
            pass
    return text_of("" if value is None else str(value) for value in values)


def _joined(pieces: list[_Piece], steps: int) -> Cells:
    arrays = [cells for _, cells in pieces if not isinstance(cells, Text)]
    if len(arrays) == len(pieces):
        if sum(map(len, arrays)) == steps:
            return np.concatenate(arrays)
        numbers = np.full(steps, np.nan)
        for (start, _), array in zip(pieces, arrays, strict=True):
            numbers[start : start + len(array)] = array
        return numbers
    words = np.full(steps, "", object)
    for start, cells in pieces:
        text = cells if isinstance(cells, Text) else text_of(map(str, cells.tolist()))
        words[start : start + len(text.codes)] = np.array(text.labels, object)[text.codes]
    return text_of(words)
