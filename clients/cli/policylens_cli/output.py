"""Results go to stdout, and progress to stderr."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from policylens._progress import job_progress as job_progress
from policylens._progress import note as note
from policylens._progress import printable
from policylens._progress import progress_bar as progress_bar
from policylens_cli.failures import CommandError

if TYPE_CHECKING:
    from google.protobuf.message import Message

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def as_dict(message: Message) -> dict[str, Any]:
    from google.protobuf.json_format import MessageToDict

    return MessageToDict(message, always_print_fields_with_no_presence=True)


def write_keeping_earlier(path: Path, data: bytes) -> None:
    """For a file whose name the user did not choose. Whatever was there gets a new name."""
    if path.exists() and path.read_bytes() != data:
        suffixes = chain([".bak"], (f".bak{number}" for number in count(2)))
        backups = (path.with_name(path.name + suffix) for suffix in suffixes)
        backup = next(backup for backup in backups if not backup.exists())
        note(f"kept the earlier {path.name} as {path.replace(backup)}")
    path.write_bytes(data)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Never wraps or cuts a cell, so that names can be copied and piped."""
    lines = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def check_suffix(out: Path | None, suffix: str) -> None:
    """Before any work is done."""
    if out and out.suffix.lower() != suffix:
        raise CommandError(f"{out}: the name must end in {suffix}")
