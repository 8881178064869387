"""A column's cells as numbers, flags or categories. A cell that fits none is refused by place."""

import re
import unicodedata
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.traces.limits import MAX_CATEGORIES, MAX_NAME_LENGTH
from policylens_server.traces.table import Column, Table, Text, Unreadable, quote, text_of

# Squares and sums of larger numbers overflow, and such a number is a marker, not a measurement.
LARGEST = 1e100

_BOOLEANS = {"true": 1.0, "false": 0.0}
_FLAGS = _BOOLEANS | {"yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0}
_MISSING = {"", "nan", "na", "n/a", "#n/a", "<na>", "null"}
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)", re.ASCII)
# 12%, $5, (3), 1,234, 2024-05-01, tensor(0.5): taking these for categories would hide a mistake.
_NUMBER_IN_DISGUISE = re.compile(
    r"\W*(\d[\W\d]*(e[-+]?\d+\W*)?$|\d+-\d+-\d+t\d|[\w.]+\(\W*\d)|\{.*:"
)
_AMOUNT = re.compile(r"\W*(\d[\d.,]*\s*)([^\d.,\s]\D*[23]?)")  # 5 kg, 0.3m/s
# 18-24, 5 to 9 kg, (0, 10], 65+, <18
_BOUND = r"[-$€£]?(\d+(?:[.,]\d+)*)\s*[a-z%]*"
_RANGE = re.compile(rf"{_BOUND}\s*(?:[-–—~]|\.\.|to)\s*{_BOUND}")
_OPEN_RANGE = re.compile(rf"[<>≤≥]=?\s*{_BOUND}|{_BOUND}\+\D*|\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)")
MOST_BESIDE_RANGES = 10  # whole numbers, as in 0, 1, 2, 3-5 and 6+


def numbers(table: Table, column: Column, advice: str = "") -> NDArray[np.float64]:
    return _finite(table, column, _BOOLEANS, f"is not a number{advice}")


def q_values(table: Table, column: Column, taken: NDArray[np.bool_]) -> NDArray[np.float64]:
    """An action that was not `taken` may be masked with −inf, which becomes the lowest number."""
    cells = _readable(column)
    values = _parsed(cells, _BOOLEANS)
    is_mask = (values < -LARGEST) & ~taken
    if is_mask.any():
        column = Column(column.name, np.where(is_mask, -LARGEST, values))
    return numbers(table, column)


def flags(table: Table, column: Column) -> NDArray[np.bool_]:
    problem = "is neither true (1) nor false (0)"
    values = _finite(table, column, _FLAGS, problem)
    if (wrong := (values != 0) & (values != 1)).any():
        raise table.refuse(column, wrong.argmax(), f"{values[wrong][0]:g} {problem}")
    return values.astype(np.bool_)


def identities(table: Table, column: Column) -> NDArray[Any]:
    """Values that are equal where the cells are, as for the episode, which may be any text."""
    cells = _readable(column)
    if isinstance(cells, Text):
        _refuse_first(table, column, cells, lambda label: label.casefold() in _MISSING, "")
        return text_of(cells.labels).codes.take(cells.codes)
    return cells if cells.dtype.kind in "iu" else numbers(table, column)


def holds_words(column: Column) -> bool:
    """Whether a column is plainly of categories: words or ranges, with no mistyped number."""
    if not isinstance(column.cells, Text):
        return False
    labels = [label[:MAX_NAME_LENGTH].casefold() for label in column.cells.labels]
    if len(labels) <= MAX_CATEGORIES and any(map(_is_range, labels)):
        labels = [label for label in labels if not _is_range(label)]
        if sum(map(str.isdecimal, labels)) <= MOST_BESIDE_RANGES:
            labels = [label for label in labels if not label.isdecimal()]
    return not _are_amounts(labels) and not any(
        label in _BOOLEANS or _NUMBER.fullmatch(label) or _NUMBER_IN_DISGUISE.match(label)
        for label in labels
    )


def _is_range(label: str) -> bool:
    """A month such as 2024-05 is none, and nor is 1e-5."""
    if _NUMBER.fullmatch(label):
        return False
    if not (ends := _RANGE.fullmatch(label)):
        return bool(_OPEN_RANGE.fullmatch(label))
    low, high = (parse(end.replace(",", "")) for end in ends.groups())
    return low < high or label.startswith("-") or not label.replace("-", "").isdecimal()


def _are_amounts(labels: list[str]) -> bool:
    """True of `5kg` and `7kg`, or `1.5 s` and `20 ms`, but not of `1st` and `2nd`."""
    units, whole = set(), True
    for label in labels:
        if not (amount := _AMOUNT.fullmatch(label)):
            return False
        units.add(amount[2])
        whole = whole and amount[1].isdecimal()
    return len(units) == 1 or not whole


def categories(table: Table, column: Column, limit: int, *, declared: bool) -> Text:
    """Sorted, so that they do not depend on the order of rows.

    Unless the user has `declared` the column categorical, what may be a slip is refused: `NA`, or
    both `Left` and `left`.
    """
    text = as_text(table, column)
    if len(text.labels) > limit:
        raise LimitError(
            f"column {quote(column.name)} has {len(text.labels):,} different values, and the limit "
            f"for categories is {limit}; if it is no part of the state, name it in `ignore`"
        )
    too_long = f"is longer than {MAX_NAME_LENGTH} characters"
    _refuse_first(table, column, text, lambda label: len(label) > MAX_NAME_LENGTH, too_long)
    if not declared:
        advice = "if it is a category of its own, name the column in `categorical`"
        missing = f"marks a missing value; {advice}"
        _refuse_first(table, column, text, lambda label: label.casefold() in _MISSING, missing)
        counts = np.bincount(text.codes, minlength=len(text.labels))
        usual = {fold(text.labels[i]): text.labels[i] for i in counts.argsort()}
        twin = f"is written in more than one way (letter case, spaces or accents); {advice}"
        _refuse_first(table, column, text, lambda label: usual[fold(label)] != label, twin)
    if not isinstance(column.cells, Text):
        return text
    labels, ranks = np.unique(np.array(text.labels, object), return_inverse=True)
    return Text(labels.tolist(), ranks[text.codes])


def as_text(table: Table, column: Column) -> Text:
    cells = _readable(column)
    if isinstance(cells, Text):
        _refuse_first(table, column, cells, lambda label: not label, "")
        return cells
    values, codes = np.unique(identities(table, column), return_inverse=True)
    return Text([spell(value) for value in values.tolist()], codes)


def comparable(column: Column, rows: NDArray[np.intp]) -> NDArray[np.float32]:
    """Equal where the cells are, whether words or numbers of either precision. It refuses none."""
    cells = column.cells
    if isinstance(cells, Unreadable):
        return np.full(np.shape(rows), np.nan, np.float32)
    with np.errstate(all="ignore"):
        if not isinstance(cells, Text):
            return np.asarray(cells[rows], np.float32)
        used, codes = np.unique(cells.codes[rows], return_inverse=True)
        return np.array([_number_for(cells.labels[code]) for code in used], np.float32)[codes]


def _number_for(label: str) -> float:
    number = parse(label)
    return zlib.crc32(label.encode(errors="replace")) if np.isnan(number) else number


def fold(label: str) -> str:
    """A label without the differences that a reader would not notice."""
    words = unicodedata.normalize("NFKC", label).casefold().replace("\0", "").split()
    return " ".join(words).removesuffix(".")


def spell(value: float) -> str:
    # Seven digits, so that a number reads the same from float32 and from text.
    return str(int(value)) if value == int(value) else f"{value:.7g}"


def parse(label: str, words: dict[str, float] = _BOOLEANS) -> float:
    """NaN if the text is no number."""
    label = label.casefold().replace("−", "-")
    if len(label) <= MAX_NAME_LENGTH and _NUMBER.fullmatch(label):
        return float(label)
    return words.get(label, np.nan)


def _parsed(cells: NDArray[Any] | Text, words: dict[str, float]) -> NDArray[np.float64]:
    if isinstance(cells, Text):
        return np.array([parse(label, words) for label in cells.labels]).take(cells.codes)
    with np.errstate(all="ignore"):  # a signalling NaN warns as it is widened
        return cells.astype(np.float64)


def _finite(
    table: Table, column: Column, words: dict[str, float], problem: str
) -> NDArray[np.float64]:
    cells = _readable(column)
    values = _parsed(cells, words)
    wrong = ~(np.abs(values) <= LARGEST)
    if not wrong.any():
        return values
    step = int(wrong.argmax())
    if np.isinf(values[step]):
        raise table.refuse(column, step, "the number is infinite")
    if np.isfinite(values[step]):
        raise table.refuse(column, step, f"{values[step]:g} is beyond the limit of ±{LARGEST:g}")
    label = cells.labels[cells.codes[step]] if isinstance(cells, Text) else ""
    if label.casefold() in ("", "nan"):
        raise table.refuse(column, step, "the cell is empty or NaN")
    raise table.refuse(column, step, f"{quote(label)} {problem}")


def _refuse_first(
    table: Table, column: Column, text: Text, is_wrong: Callable[[str], bool], problem: str
) -> None:
    wrong = np.array([is_wrong(label) for label in text.labels])[text.codes]
    if wrong.any():
        label = text.labels[text.codes[wrong.argmax()]]
        said = f"{quote(label)} {problem}" if label and problem else "the cell is empty or NaN"
        raise table.refuse(column, wrong.argmax(), said)


def _readable(column: Column) -> NDArray[Any] | Text:
    if isinstance(column.cells, Unreadable):
        raise InvalidInputError(f"column {quote(column.name)} {column.cells.reason}")
    return column.cells
