"""JSON: an object per step, on a line each or in one array. Its values may be lists or objects."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json  # four times as fast as the standard library's

from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.traces.formats import rllib
from policylens_server.traces.limits import (
    MAX_BATCH_BYTES,
    MAX_LINE_BYTES,
    MAX_NESTING,
    MAX_STEPS,
    check_size,
)
from policylens_server.traces.table import Cells, Column, Table, Text, text_of

_Piece = tuple[int, NDArray[Any] | Text]  # the first step, and the cells from there on
_Record = tuple[int, dict[str, Any], int]  # its line or its place in the array, itself, its length
_START, _COMMA = re.compile(r"\s*\[\s*"), re.compile(r"\s*,\s*")
_EMPTY, _END = re.compile(r"\s*\[\s*\]\s*\Z"), re.compile(r"\s*\]\s*\Z")


def read(path: Path) -> Table:
    pieces: dict[tuple[str, str], list[_Piece]] = defaultdict(list)
    lines = [np.zeros(0, np.intp)]
    steps = 0
    with path.open(encoding="utf-8-sig") as file:
        is_array = _START.match(file.read(MAX_LINE_BYTES))
        file.seek(0)
        for numbers, records in _batches(_items(file) if is_array else _lines(file)):
            check_size(steps + len(records))
            for name, source, values in _leaves("", "", records, 0):
                pieces[name, source].append((steps, _cells(values)))
                check_size(steps + len(records), len(pieces))
            lines.append(np.array(numbers, np.intp))
            steps += len(records)
    line_of = np.concatenate(lines)
    columns = [Column(key[0], _joined(pieces.pop(key), steps), key[1]) for key in list(pieces)]
    unit = "record" if is_array else "line"
    return Table(columns, steps, lambda step: f"{unit} {line_of[step]}")


def _batches(records: Iterator[_Record]) -> Iterator[tuple[list[int], list[Any]]]:
    """A few records at a time, since Python's objects are many times the size of their numbers."""
    numbers, batch, size = [], [], 0
    for number, record, length in records:
        numbers.append(number)
        batch.append(record)
        size += length + 100
        if size > 200_000:
            yield numbers, batch
            numbers, batch, size = [], [], 0
    yield numbers, batch


def _lines(file: TextIO) -> Iterator[_Record]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), ""), 1):
        limit = MAX_LINE_BYTES
        if len(line) == limit and not line.endswith("\n") and rllib.BATCH.match(line):
            limit = MAX_BATCH_BYTES
            line += file.readline(limit - len(line))
        if len(line) == limit:
            raise LimitError(f"line {number} is over {limit:,} bytes, the limit")
        if number > MAX_STEPS:  # blank lines count too
            check_size(steps=number)
        if line.isspace():
            continue
        record = _record(number, line)
        steps = rllib.steps_of(record, f"line {number}") if rllib.is_batch(record) else [record]
        for step in steps:
            yield number, step, len(line) // len(steps)


def _items(file: TextIO) -> Iterator[_Record]:
    """The records of one array, which may be too large to parse whole."""
    decode = json.JSONDecoder().raw_decode
    text, at = "", 0
    for number in itertools.count(1):
        if len(text) - at < MAX_LINE_BYTES and (more := file.read(MAX_LINE_BYTES)):
            text, at = text[at:] + more, 0
        if _END.match(text, at) if number > 1 else _EMPTY.match(text):
            if file.read(MAX_LINE_BYTES).strip():
                break
            return
        if not (joint := (_COMMA if number > 1 else _START).match(text, at)):
            break
        try:
            end = decode(text, joint.end())[1]
            record = from_json(text[joint.end() : end])  # which also refuses broken Unicode
        except (ValueError, RecursionError):
            break
        if not isinstance(record, dict):
            break
        yield number, record, end - at
        at = end
    raise InvalidInputError(
        f"record {number} is cut short, over {MAX_LINE_BYTES:,} bytes, or no JSON object; the file "
        "must be one array of objects, as from to_json(orient='records')"
    )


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
