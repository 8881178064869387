"""Temporary folders that a later process can remove if this one is killed."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from policylens_server.errors import UnavailableError

PREFIX = "policylens-scratch-"
LOCK = ".lock"  # a file gets this name only once it is locked


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """It is locked while in use. The system frees the lock however the process ends."""
    with (
        tempfile.TemporaryDirectory(prefix=PREFIX, ignore_cleanup_errors=True) as name,
        Path(name, ".unlocked").open("wb") as lock,
    ):
        with suppress(OSError):  # on a file system without locks, it is never swept
            fcntl.flock(lock, fcntl.LOCK_EX)
            Path(lock.name).rename(Path(name, LOCK))
        yield Path(name)


@contextmanager
def needing_room(purpose: str) -> Iterator[None]:
    """Reports a full disk as a passing fault of the server."""
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"the server cannot {purpose}: {error.strerror}") from None


def sweep_scratch() -> None:
    """Removes the folders that killed processes have left."""
    for path in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/{LOCK}"):
        with suppress(OSError), path.open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(path.parent)
