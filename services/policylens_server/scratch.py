"""Temporary folders that a later process can remove if this one is killed."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from policylens_server.errors import UnavailableError

PREFIX = "policylens-scratch-"
IN_USE = ".in-use"  # made once the folder is locked


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """It is locked while in use. The system frees the lock however the process ends."""
    with (
        tempfile.TemporaryDirectory(prefix=PREFIX, ignore_cleanup_errors=True) as name,
        _locked(Path(name)),
    ):
        (Path(name) / IN_USE).touch()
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
    for marker in Path(tempfile.gettempdir()).glob(f"{PREFIX}*/{IN_USE}"):
        with suppress(OSError), _locked(marker.parent):
            shutil.rmtree(marker.parent)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
