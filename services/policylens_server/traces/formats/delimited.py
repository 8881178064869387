"""CSV and TSV, as programs and spreadsheets write them."""

import contextlib
import csv
import itertools
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from policylens_common.recordings import is_cut_short
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.traces.formats import arrow
from policylens_server.traces.limits import (
    MAX_COMMENT_LINES,
    MAX_LINE_BYTES,
    check_size,
    most_columns,
)
from policylens_server.traces.table import Column, Table, Text, Unreadable, named, quote

HEADER_WITHIN = 50  # lines

_COMMA_NUMBER = r"^[-+]?\d+(,\d+)?([eE][-+]?\d+)?$"
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}%s\d{3}$"
# Round brackets need a comma, since (1) is an accountant's −1.
_ITEM = r"[\[(\s]*([-+.\d]|np\.|nan|inf|True|False)"
_LIST = rf"(?s)^(\[{_ITEM}.*\]|\({_ITEM}.*,.*\))$"
# Spreadsheets keep text that looks like a formula as text if an apostrophe comes first.
_ESCAPE = re.compile(r"^'(?=[-+=@'])")


def read(path: Path, is_header: Callable[[str], bool]) -> Table:
    """`is_header` knows a name that the header must hold, which tells it from a title above it."""
    line, offset, separator, header = _find_header(path, is_header)
    check_size(columns=len(header))
    span = range(offset, _end_of_rows(path, header, separator))
    texts, rows = _read_rows(path, line, span, separator, len(header))

    def place(step: int) -> str:
        return f"row {rows[step]}"

    numbers = [_numbers(text) for text in texts]
    unread = [text for text, parsed in zip(texts, numbers, strict=True) if parsed is None]
    for text in unread:
        _check_quotes(text, separator, len(header), place)
    decimal_comma = any(map(_has_decimal_commas, unread))
    columns: list[Column] = []
    for position, (name, text, parsed) in enumerate(zip(header, texts, numbers, strict=True)):
        if not name and position:
            if _any(pc.binary_length(text).cast(pa.bool_())):
                raise InvalidInputError(f"row {line}: column {position + 1} has cells but no name")
            continue
        if decimal_comma and _any(pc.match_substring_regex(text, _THOUSANDS % r"\.")):
            raise InvalidInputError(
                f"column {quote(name)} has points in its numbers, but the file has decimal "
                "commas; write numbers one way, without thousands separators"
            )
        if decimal_comma and parsed is None and not _any(pc.match_substring(text, ".")):
            parsed = _numbers(pc.replace_substring(text, ",", "."))
        columns += _words(name, text, place) if parsed is None else [named(name, parsed)]
        check_size(len(rows), len(columns))
    return Table(columns, len(rows), place)


def _find_header(path: Path, is_header: Callable[[str], bool]) -> tuple[int, int, str, list[str]]:
    """Its line number, the offset of what follows it, the separator and the names."""
    with path.open("rb") as file:
        start = file.read(MAX_LINE_BYTES)
    lines = start.splitlines(keepends=True)[:HEADER_WITHIN]
    if len(start) == MAX_LINE_BYTES and sum(map(len, lines)) == len(start):
        lines.pop()  # it may be cut short
        if not lines:
            raise LimitError(f"row 1 is longer than {MAX_LINE_BYTES:,} bytes, which is the limit")
    offsets = itertools.accumulate(map(len, lines))
    candidates = []
    for number, (offset, raw) in enumerate(zip(offsets, lines, strict=True), 1):
        line = raw.decode("utf-8-sig").rstrip("\r\n").removeprefix("# ")  # as np.savetxt writes it
        for separator in ",\t;| ":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [_unescape(cell.strip()) for cell in cells[: most_columns() + 1]]
            candidates.append((number, offset, separator, names))

    def likelihood(candidate: tuple[int, int, str, list[str]]) -> tuple[bool, bool, bool, int, int]:
        number, _, separator, names = candidate
        several = sum(map(bool, names)) > 1
        return any(map(is_header, names)), separator != " ", several, -number, len(names)

    if not (filled := [candidate for candidate in candidates if any(candidate[3])]):
        raise InvalidInputError("it is empty")
    return max(filled, key=likelihood)


def _end_of_rows(path: Path, header: list[str], separator: str) -> int:
    """The file's size, without half a row that a killed Recorder has left."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(size - MAX_LINE_BYTES, 0))
        last_line = file.read().splitlines(keepends=True)[-1]
    return size - len(last_line) if is_cut_short(last_line, header, separator) else size


def _read_rows(
    path: Path, header_line: int, span: range, separator: str, width: int
) -> tuple[list[pa.ChunkedArray], NDArray[np.intp]]:
    """The text of each column, without blank rows, and the number of each row that is kept."""
    skipped: list[int] = []
    ragged: list[str] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f' \t"{separator}') and not row.text.startswith("# "):
            ragged.append(
                f"row {header_line + row.number} has {row.actual_columns} cell(s), "
                f"but the header in row {header_line} has {width}"
            )
            return "error"
        skipped.append(row.number - 1)
        if len(skipped) > MAX_COMMENT_LINES:
            ragged.append(f"it has more than {MAX_COMMENT_LINES:,} comment lines, the limit")
            return "error"
        return "skip"

    names = [str(i) for i in range(width)]
    chunks: list[list[pa.Array]] = [[] for _ in names]
    filled = [np.zeros(0, np.bool_)]
    count = 0
    if span:
        with pa.OSFile(str(path)) as file:
            try:
                for batch in pyarrow.csv.open_csv(
                    file.get_stream(span.start, len(span)),
                    pyarrow.csv.ReadOptions(
                        column_names=names, use_threads=False, block_size=MAX_LINE_BYTES
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=separator,
                        newlines_in_values=True,
                        ignore_empty_lines=False,  # they count towards a row's number
                        invalid_row_handler=on_ragged,
                    ),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                ):
                    count += batch.num_rows
                    check_size(count + len(skipped), width)
                    texts = [pc.utf8_trim_whitespace(text) for text in batch.columns]
                    keep = pc.max_element_wise(*map(pc.binary_length, texts)).cast(pa.bool_())
                    filled.append(arrow.to_numpy(keep))
                    for chunk, text in zip(chunks, texts, strict=True):
                        chunk.append(text if filled[-1].all() else text.filter(keep))
            except pa.ArrowInvalid as error:
                if ragged:
                    raise InvalidInputError(ragged[0]) from error
                if "straddl" in str(error):
                    raise LimitError(
                        f"a row after row {header_line + count + len(skipped)} is over "
                        f"{MAX_LINE_BYTES:,} bytes, the limit; is a quotation mark not closed?"
                    ) from error
                if "UTF8" in str(error):
                    raise UnicodeError from error
                raise
    rows = np.delete(np.arange(count + len(skipped)), skipped)[np.concatenate(filled)]
    return [pa.chunked_array(chunk, pa.string()) for chunk in chunks], rows + header_line + 1


def _check_quotes(
    text: pa.ChunkedArray, separator: str, width: int, place: Callable[[int], str]
) -> None:
    """A quote that is never closed takes the rows below into its cell, where they are lost."""
    cell = f"[^{separator}\n]*[{separator}]"
    swallowed = pc.match_substring_regex(text, f"\n({cell}){{{min(width - 1, 20)}}}")
    if _any(swallowed):
        where = place(int(arrow.to_numpy(swallowed).argmax()))
        raise InvalidInputError(f"{where}: a quotation mark is opened and not closed")


def _numbers(text: pa.ChunkedArray) -> NDArray[np.float64] | NDArray[np.int64] | None:
    """An empty cell is NaN."""
    lengths = pc.binary_length(text)
    if pc.min(lengths).as_py() == 0:
        text = pc.if_else(lengths.cast(pa.bool_()), text, pa.nulls(1, pa.string())[0])
    for kind in (pa.int64(), pa.float64()):  # a long episode id does not survive as a float
        try:
            text[:100].cast(kind)  # a cast that fails is slow, so fail early
            return arrow.to_numpy(text.cast(kind))
        except pa.ArrowInvalid:
            continue
    return None


def _has_decimal_commas(text: pa.ChunkedArray) -> bool:
    """True of 0,5 and 3,1416, but not of 1,234, which could also be a thousand and more."""
    with_comma = text.filter(pc.match_substring(text, ","))
    number = pc.match_substring_regex(with_comma, _COMMA_NUMBER)
    return _any(pc.and_not(number, pc.match_substring_regex(with_comma, _THOUSANDS % ",")))


def _words(name: str, text: pa.ChunkedArray, place: Callable[[int], str]) -> list[Column]:
    if pc.all(pc.match_substring_regex(text, _LIST)).as_py():
        return _lists(name, text, place)
    words = arrow.to_text(text)
    return [named(name, Text([_unescape(label) for label in words.labels], words.codes))]


def _lists(name: str, text: pa.ChunkedArray, place: Callable[[int], str]) -> list[Column]:
    """pandas writes an array in a cell as [0.1 0.2], and a list or tuple with commas."""
    if _any(pc.match_substring(text, "...")):
        flaw = "holds lists that were printed with ... for their middle; save as Parquet or NPZ"
        return [Column(name, Unreadable(flaw), name)]
    chunks = []
    for chunk in text.chunks:
        items = pc.replace_substring_regex(chunk, r"(np\.\w+\(|[\[\](),\s])+", " ")
        chunks.append(pc.split_pattern(pc.utf8_trim(items, " "), " "))
    lists = pa.chunked_array(chunks)
    with contextlib.suppress(pa.ArrowInvalid):  # else as text, so that the bad cell is named
        lists = lists.cast(pa.list_(pa.float64()))
    return arrow.to_columns(name, lists.combine_chunks(), place)


def _any(flags: pa.ChunkedArray) -> bool:
    return bool(pc.any(flags).as_py())


def _unescape(text: str) -> str:
    return _ESCAPE.sub("", text)
