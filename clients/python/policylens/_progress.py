"""Shows how far a long call has got: in a notebook, on a terminal, or in a log."""

from __future__ import annotations

import html
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:  # the command's help must not load protobuf
    from policylens.v1.jobs_pb2 import Job, Progress

Advance = Callable[[str, int, int, str], None]  # the stage, done, total (or 0), and details
Callback = TypeVar("Callback")
LOG_SECONDS = 10
REDRAW_SECONDS = 0.2


def in_notebook() -> bool:
    """Whether this is the kernel of Jupyter, Colab or an editor's notebook."""
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def given_or_shown(
    given: Callback | None, bar: Callable[[], AbstractContextManager[Callback]]
) -> AbstractContextManager[Callback | None]:
    """The caller's `on_progress`, or else a bar for someone at a prompt. Scripts stay quiet."""
    at_prompt = in_notebook() or (hasattr(sys, "ps1") and sys.stderr.isatty())
    if given is None and at_prompt and threading.current_thread() is threading.main_thread():
        return bar()
    return nullcontext(given)


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def progress_bar() -> AbstractContextManager[Advance]:
    """A bar that goes when the work ends. In a log, a line for each stage and every few seconds."""
    if in_notebook():
        return _notebook_bar()
    if sys.stderr.isatty():
        return _terminal_bar()
    return nullcontext(_every(LOG_SECONDS, lambda *now: note(_in_words(*now))))


@contextmanager
def stage_progress() -> Iterator[Callable[[Progress], None]]:
    """An `on_progress` for a call that streams its stages."""
    with progress_bar() as advance:
        yield lambda now: advance(now.stage, now.done, now.total, "")


@contextmanager
def job_progress() -> Iterator[Callable[[Job], None]]:
    """An `on_progress` for a call that waits for a job."""
    told: set[str] = set()
    with progress_bar() as advance:

        def show(job: Job) -> None:
            progress, details = job.progress, []
            news = [f"warning: {warning}" for warning in progress.warnings]
            if progress.found_concepts:
                news.insert(0, f"found concepts: {', '.join(progress.found_concepts)}")
            for line in [line for line in news if line not in told]:
                told.add(line)
                note(printable(line))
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


@contextmanager
def _notebook_bar() -> Iterator[Advance]:
    from IPython.display import display

    place = display({"text/plain": ""}, raw=True, display_id=True)

    def draw(stage: str, done: int, total: int, details: str) -> None:
        words = _in_words(stage, done, total, details)
        bar = f'<progress value="{done}" max="{total}">' if total else "<progress>"
        drawn = f"{bar}</progress> <code>{html.escape(words)}</code>"
        place.update({"text/html": drawn, "text/plain": words}, raw=True)

    try:
        yield _every(REDRAW_SECONDS, draw)
    finally:
        place.update({"text/html": "", "text/plain": ""}, raw=True)


@contextmanager
def _terminal_bar() -> Iterator[Advance]:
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


def _every(seconds: float, show: Advance) -> Advance:
    """Passes on each new stage, and other news only after so many `seconds`."""
    last_stage, last_time = "", 0.0

    def advance(stage: str, done: int, total: int, details: str) -> None:
        nonlocal last_stage, last_time
        if stage != last_stage or time.monotonic() > last_time + seconds:
            last_stage, last_time = stage, time.monotonic()
            show(stage, done, total, details)

    return advance


def _in_words(stage: str, done: int, total: int, details: str) -> str:
    return "  ".join(filter(None, [stage, f"{done:,}/{total:,}" if total else "", details]))
