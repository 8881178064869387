"""What a Recorder knew of its observation space, which it notes in the trace as JSON."""

import itertools
import math
import re
from dataclasses import replace

import numpy as np
from pydantic_core import from_json

from policylens_common.recordings import SPACES
from policylens_server.errors import InvalidInputError
from policylens_server.traces.limits import MAX_CATEGORIES, check_lengths, most_columns
from policylens_server.traces.table import Column, Table, Text, quote


def apply_spaces(table: Table) -> Table:
    """Give the columns the labels and categories that the note holds, and take the note out."""
    notes = [column.cells for column in table.columns if column.name == SPACES]
    if not notes:
        return table
    columns = {column.name: column for column in table.columns}
    try:
        for text in filter(None, notes[0].labels if isinstance(notes[0], Text) else ()):
            for first, space in from_json(text).items():
                if first in columns:
                    _describe(columns, first, **space)
    except (AttributeError, TypeError, ValueError) as error:
        raise InvalidInputError(
            f"column {quote(SPACES)} is not as a Recorder wrote it; remove the column"
        ) from error
    check_lengths(column.label for column in columns.values())
    described = [
        replace(c, label=columns[c.name].label, discrete=columns[c.name].discrete)
        for c in table.columns
        if c.name != SPACES
    ]
    return replace(table, columns=described)


def _describe(
    columns: dict[str, Column],
    first: str,
    label: str = "",
    shape: list[int] | None = None,
    start: int = 0,
    n: int = 0,
) -> None:
    if not shape:
        discrete = range(start, start + n) if 0 < n <= MAX_CATEGORIES else None
        columns[first] = replace(columns[first], label=str(label), discrete=discrete)
        return
    if not 0 < math.prod(shape) <= most_columns():
        raise ValueError("no observation has this shape")
    stem, number, _ = re.split(r"(\d+)$", first)
    for position, index in zip(itertools.count(int(number)), np.ndindex(*shape)):
        if (name := f"{stem}{position}") in columns:
            columns[name] = replace(columns[name], label=f"{label}[{','.join(map(str, index))}]")
