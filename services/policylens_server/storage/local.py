"""A store in a local folder. A write or delete is on the disk before it returns.

obstore has a local store too, but it cannot sync, and it hides the drafts that a crash leaves.
"""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from policylens_server.storage.backend import CHUNK_BYTES, Content, Entry

DRAFT = re.compile(r".*#\d+")  # a file that is still being written, as obstore too names them
MISSING = (FileNotFoundError, NotADirectoryError)


class LocalFolder:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.root.mkdir(parents=True, exist_ok=True)

    def read(self, key: str) -> Iterator[bytes]:
        with self._path(key).open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    def put(self, key: str, content: Content) -> None:
        with self._draft(key, content) as draft:
            draft.replace(self._path(key))

    def create(self, key: str, data: bytes) -> bool:
        with self._draft(key, data) as draft:
            try:
                self._path(key).hardlink_to(draft)  # unlike a rename, it fails if the key is taken
            except FileExistsError:
                return False
        return True

    def names(self, folder: str) -> list[str]:
        with suppress(*MISSING), os.scandir(self._path(folder)) as found:
            return [
                item.name for item in found if item.is_file() and not DRAFT.fullmatch(item.name)
            ]
        return []

    def entries(self, folder: str) -> list[Entry]:
        found = []
        walk = os.walk(self._path(folder), onerror=_unless_missing, followlinks=True)
        for parent, _, names in walk:
            for path in (Path(parent, name) for name in names):
                with suppress(*MISSING):
                    status, key = path.stat(), path.relative_to(self.root).as_posix()
                    # A restored file keeps its old mtime, but its ctime says when it came.
                    found.append(Entry(key, status.st_size, max(status.st_mtime, status.st_ctime)))
        return found

    def delete(self, key: str) -> None:
        path = self._path(key)
        with suppress(*MISSING):
            path.unlink()
            _sync(path.parent)
        self._remove_empty_folders(path)

    @contextmanager
    def _draft(self, key: str, content: Content) -> Iterator[Path]:
        """A synced file beside the key's place. Its folders are synced once it has been moved."""
        draft = self._path(f"{key}#{secrets.randbits(63)}")
        try:
            with _open_new(draft) as file:
                if isinstance(content, Path):
                    with content.open("rb") as source:
                        shutil.copyfileobj(source, file, CHUNK_BYTES)
                else:
                    file.write(content)
                file.flush()
                os.fsync(file.fileno())
            yield draft
        finally:
            draft.unlink(missing_ok=True)
        for folder in [*self._folders(draft), self.root]:  # any of them may be new
            with suppress(*MISSING):
                _sync(folder)

    def _remove_empty_folders(self, path: Path) -> None:
        with suppress(OSError):  # at the first one that is not empty
            for folder in self._folders(path):
                folder.rmdir()

    def _folders(self, path: Path) -> list[Path]:
        """Those between the root and `path`, innermost first."""
        return list(path.parents)[: len(path.relative_to(self.root).parts) - 1]

    def _path(self, key: str) -> Path:
        if key.startswith("/") or ".." in key.split("/"):
            raise FileNotFoundError(f"{key} lies outside the store")
        return self.root / key


def _open_new(path: Path) -> BinaryIO:
    for _ in range(100):
        # A racing delete can remove a folder while it is still empty.
        with suppress(FileNotFoundError, FileExistsError):
            path.parent.mkdir(parents=True, exist_ok=True)
            return path.open("xb")
    return path.open("xb")


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _unless_missing(error: OSError) -> None:
    if not isinstance(error, MISSING):
        raise error
