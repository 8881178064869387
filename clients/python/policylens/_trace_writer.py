"""Adds a Recorder's steps to its file at once, beside those of any other Recorder.

Each row is one write to the file's end, which needs no lock. Opening and closing take one. The
locks, and notes on who has written the file, are in the temporary folder.
"""

import hashlib
import itertools
import multiprocessing
import os
import secrets
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from policylens._trace_files import RowWriter, finish, header_of, open_text, reopen

EPISODES_AT_ONCE = 100  # numbers that a writer reserves, so that it seldom needs the lock
Version = tuple[int, int, int] | None


def version_of(path: Path) -> Version:
    """Changes whenever the file does."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


class TraceWriter:
    def __init__(self, path: Path, first_row: Mapping[str, float | str], replaces: Version) -> None:
        """Replaces the file if it is at the version `replaces`, and an ended program wrote it."""
        self._first_row, self._numbers = first_row, iter(range(0))
        others = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
        if not self._open(path, replaces, may_join=True):
            next(other for other in others if self._open(other, None, may_join=False))
            cause = f"{path} has other columns, so these steps are in {self.path}"
            warnings.warn(cause, stacklevel=2)

    def new_episode(self) -> int:
        """A number that no other episode of the file has."""
        while (number := next(self._numbers, None)) is None:
            with self._lock():
                counter = self._note("episodes")
                first = int(counter.read_text())
                _rewrite(counter, first + EPISODES_AT_ONCE)
            self._numbers = iter(range(first, first + EPISODES_AT_ONCE))
        return number

    def write(self, row: Mapping[str, float | str]) -> None:
        """A column that `row` lacks is left empty."""
        self._rows.write(row.get(name, "") for name in self._first_row)
        self._file.flush()

    def close(self) -> None:
        """The last writer of a file finishes it."""
        with self._lock():
            self._file.close()
            self._presence.release()
            if not self._has_writers() and self.path.exists():
                finish(self.path, self._first_row)

    def _open(self, path: Path, replaces: Version, may_join: bool) -> bool:
        """False if the file must be left as it is. `may_join` lets it add to another program's."""
        self.path, header = path, list(self._first_row)
        # Every process that `multiprocessing` starts has its parent's key.
        program = self._note(f"program-{_digest(multiprocessing.current_process().authkey)}")
        with self._lock():
            shared = self._has_writers()
            if version_of(path) == replaces and not (shared or program.exists()):
                path.unlink(missing_ok=True)
            if not (path.exists() and path.stat().st_size):
                for note in self._notes("program-*"):
                    note.unlink()
                with open_text(path, "w") as file:
                    RowWriter(file, path).write(header)
            elif header_of(path) != header or not (may_join or program.exists()):
                return False
            if not shared:
                _rewrite(self._note("episodes"), reopen(path))
            program.touch()
            # The system releases this lock if the process is killed.
            self._presence = FileLock(
                self._note(f"{secrets.token_hex(8)}.open"), thread_local=False
            )
            self._presence.acquire()
            self._file = open_text(path, "a")
            self._rows = RowWriter(self._file, path)
        return True

    def _has_writers(self) -> bool:
        for note in self._notes("*.open"):
            try:
                FileLock(note).acquire(timeout=0).lock.release()
            except Timeout:
                return True
            note.unlink(missing_ok=True)
        return False

    def _lock(self) -> FileLock:
        return _lock_at(self._note("lock"), os.getpid())

    def _note(self, name: str) -> Path:
        return Path(tempfile.gettempdir(), f"policylens-{_digest(os.fsencode(self.path))}.{name}")

    def _notes(self, pattern: str) -> Iterator[Path]:
        note = self._note(pattern)
        return note.parent.glob(note.name)


@cache
def _lock_at(path: Path, process: int) -> FileLock:
    """One for each process, so that a dropped Recorder can close while another holds the lock."""
    return FileLock(path)


def _rewrite(counter: Path, number: int) -> None:
    """In one write, since a kill between emptying and writing it would lose the count."""
    with os.fdopen(os.open(counter, os.O_WRONLY | os.O_CREAT, 0o666), "w") as file:
        file.write(f"{number:20}")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
