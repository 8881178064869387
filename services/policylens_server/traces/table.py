"""Named columns: what each format yields, before any column has a meaning."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens_server.errors import InvalidInputError
from policylens_server.traces.limits import is_for_policy

_PUNCTUATION = re.compile(r"[\s_.\-\[\]]+")


@dataclass(frozen=True)
class Text:
    """Each distinct text is held once, so that it is parsed once."""

    labels: Sequence[str]
    codes: NDArray[np.integer[Any]]  # [steps], an index into labels


@dataclass(frozen=True)
class Unreadable:
    """Refused only if it is needed, so that a file may carry pictures or dates beside its steps."""

    reason: str  # follows the column's name: "holds dates"


@dataclass(frozen=True)
class Pictures(Unreadable):
    """Left out of a state that has other features."""

    reason: str = "holds images; a summary needs features that mean something alone, not pixels"


@dataclass(frozen=True)
class Times(Unreadable):
    """Dates or times, which are left out as a clock is."""


Cells = NDArray[Any] | Text | Unreadable


@dataclass(frozen=True)
class Column:
    name: str
    cells: Cells  # one per step; an empty cell among numbers is NaN
    source: str = ""  # the array, list or record that it is a part of
    label: str = ""  # see Feature.label
    discrete: range | None = None  # the values of its Discrete space, which are categories

    def take(self, rows: NDArray[np.intp]) -> "Column":
        if isinstance(self.cells, Unreadable):
            return self
        if isinstance(self.cells, Text):
            return replace(self, cells=used(Text(self.cells.labels, self.cells.codes[rows])))
        return replace(self, cells=self.cells[rows])


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    steps: int
    place: Callable[[int], str]  # where the user finds a step: "row 12"
    feature_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()  # by number
    notes: tuple[str, ...] = ()  # on rows that were left out or joined

    def take(self, rows: NDArray[np.intp], *notes: str) -> "Table":
        """Only these rows, which keep their places in the file."""
        return replace(
            self,
            columns=[column.take(rows) for column in self.columns],
            steps=len(rows),
            place=lambda step: self.place(int(rows[step])),
            notes=self.notes + notes,
        )

    def refuse(self, column: Column, step: int, problem: str) -> InvalidInputError:
        return InvalidInputError(f"{self.place(int(step))}, column {quote(column.name)}: {problem}")


def spread(name: str, array: NDArray[Any]) -> list[Column]:
    """An array of [steps] as one column, or of [steps, ...] as `name_0`, `name_1` and so on."""
    if array.ndim == 1:
        return [named(name, _cells(array))]
    parts = array.reshape(len(array), np.prod(array.shape[1:])).T
    source = name.partition(".")[0]
    columns = [Column(f"{name}_{i}", _cells(part), source) for i, part in enumerate(parts)]
    if array.ndim == 2 or not is_for_policy():
        return columns
    # The labels keep a grid's shape, which the policy's input must match.
    cells = (",".join(map(str, index)) for index in np.ndindex(array.shape[1:]))
    stem = name.rpartition(".")[2]
    return [replace(c, label=f"{stem}[{cell}]") for c, cell in zip(columns, cells, strict=True)]


def named(name: str, cells: Cells) -> Column:
    """A dot in a name marks a field of a record, as in `obs.speed`."""
    return Column(name, cells, name.partition(".")[0] if "." in name else "")


def _cells(array: NDArray[Any]) -> Cells:
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "O":  # only HDF5's text; pickles are never loaded
        return text_of(array)
    if array.dtype.kind in "US":
        labels, codes = np.unique(array, return_inverse=True)
        text = text_of(texts(labels))
        return Text(text.labels, text.codes[codes])
    flaw = Times if array.dtype.kind == "M" else Unreadable
    return flaw(f"holds {array.dtype.name}, which is neither numbers nor text")


def text_of(words: Iterable[str]) -> Text:
    seen: dict[str, int] = {}
    codes = np.array([seen.setdefault(word.strip(), len(seen)) for word in words], np.int32)
    return Text(list(seen), codes)


def used(text: Text) -> Text:
    """Without the labels that no cell has."""
    kept, codes = np.unique(text.codes, return_inverse=True)
    distinct = text_of(text.labels[i] for i in kept.tolist())
    return Text(distinct.labels, distinct.codes[codes])


def texts(array: NDArray[Any]) -> tuple[str, ...]:
    items = array.ravel().tolist()
    return tuple(item.decode() if isinstance(item, bytes) else str(item) for item in items)


def plain(name: str) -> str:
    """A name without the case and punctuation in which people differ: `Episode ID`, `episodeId`."""
    return _PUNCTUATION.sub("", composed(name)).casefold()


def composed(text: str) -> str:
    """One spelling for `é`, which macOS and some keyboards write as `e` and an accent."""
    return unicodedata.normalize("NFC", text)


def with_composed_text(table: Table) -> Table:
    def compose(column: Column) -> Column:
        cells = column.cells
        if isinstance(cells, Text) and not all(map(str.isascii, cells.labels)):
            merged = text_of(map(composed, cells.labels))
            cells = Text(merged.labels, merged.codes[cells.codes])
        return Column(composed(column.name), cells, composed(column.source), column.label)

    return replace(
        table,
        columns=list(map(compose, table.columns)),
        feature_names=tuple(map(composed, table.feature_names)),
        action_names=tuple(map(composed, table.action_names)),
    )


def quote(text: str) -> str:
    """Users' text, made short and safe for a message of one line."""
    return repr(text if len(text) <= 40 else text[:40] + "…")


def listing(names: Iterable[str], most: int = 12) -> str:
    every = list(names)
    more = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(map(quote, every[:most])) + more
