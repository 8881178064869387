"""Results go to stdout, and progress to stderr."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from policylens_cli.failures import CommandError

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from policylens.v1.jobs_pb2 import Job

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Advance = Callable[[str, int, int, str], None]  # the stage, done, total (or 0), and details
LOG_SECONDS = 10


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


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
    lines = [list(header), *([_printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


@contextmanager
def progress_bar() -> Iterator[Advance]:
    """A bar on a terminal. Elsewhere, a line for each stage and every few seconds."""
    if not sys.stderr.isatty():
        yield _progress_lines()
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[details]}", markup=False),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=None, details="")

        def advance(stage: str, done: int, total: int, details: str) -> None:
            bar.tasks[0].total = total or None  # `update` cannot go back to an unknown total
            bar.update(task, description=stage, completed=done, details=details)

        yield advance


def _progress_lines() -> Advance:
    last_stage, last_time = "", 0.0

    def advance(stage: str, done: int, total: int, details: str) -> None:
        nonlocal last_stage, last_time
        if stage != last_stage or time.monotonic() > last_time + LOG_SECONDS:
            last_stage, last_time = stage, time.monotonic()
            note("  ".join(filter(None, [stage, f"{done:,}/{total:,}" if total else "", details])))

    return advance


@contextmanager
def job_progress() -> Iterator[Callable[[Job], None]]:
    """An `on_progress` for the client's calls."""
    told: set[str] = set()
    with progress_bar() as advance:

        def show(job: Job) -> None:
            progress, details = job.progress, []
            news = [f"warning: {warning}" for warning in progress.warnings]
            if progress.found_concepts:
                news.insert(0, f"found concepts: {', '.join(progress.found_concepts)}")
            for line in [line for line in news if line not in told]:
                told.add(line)
                note(_printable(line))
            if progress.rate:
                left = timedelta(seconds=progress.time_left.seconds)
                details.append(f"{progress.rate:,.0f}/s, {left} left")
            details += [f"{name} {_rounded(progress.metrics[name]):,}" for name in _shown(job)]
            stage = progress.stage or ("queued" if job.state == job.STATE_QUEUED else "starting")
            if job.state in (job.STATE_QUEUED, job.STATE_RUNNING):
                advance(stage, progress.done, progress.total, ", ".join(details))

        yield show


def _shown(job: Job) -> list[str]:
    """The return first, since a narrow terminal cuts the line short."""
    return sorted(job.progress.metrics, key=lambda name: (name != "return", name))


def _rounded(metric: float) -> float:
    return round(metric, 4 if abs(metric) < 2 else 1)


def check_suffix(out: Path | None, suffix: str) -> None:
    """Before any work is done."""
    if out and out.suffix.lower() != suffix:
        raise CommandError(f"{out}: the name must end in {suffix}")
