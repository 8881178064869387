"""Bytes by key, in a local folder or an S3-compatible bucket. Every write is atomic and durable."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from policylens_server.errors import InvalidInputError, UnavailableError
from policylens_server.storage.backend import Backend, Content, Entry
from policylens_server.storage.local import LocalFolder
from policylens_server.telemetry import metrics

log = logging.getLogger(__name__)
SLOW_FAILURE_SECONDS = 3


class StoreError(UnavailableError):
    """`cause` names the server's paths and hosts, so callers do not get it."""

    def __init__(self, verb: str, cause: str) -> None:
        super().__init__(f"cannot {verb} the store; the server's log has the cause")
        self.cause = cause


class Store:
    """Its calls block, so servicers make them from a thread."""

    def __init__(self, location: str | Path) -> None:
        try:
            self._backend = _open(str(location))
        except (OSError, ValueError) as error:
            raise InvalidInputError(f"cannot open the store {location}: {_cause(error)}") from None
        self._hanging, self._probe = False, threading.Lock()

    def get(self, key: str) -> bytes | None:
        chunks: list[bytes] = []
        return b"".join(chunks) if self.read(key, chunks.append) else None

    def read(self, key: str, write: Callable[[bytes], object]) -> bool:
        """Passes the content to `write`, a chunk at a time. False if there is no such key."""
        with self._reaching("read"), suppress(FileNotFoundError):
            for chunk in self._backend.read(key):
                write(chunk)
            return True
        return False

    def put(self, key: str, content: Content) -> None:
        with self._reaching("write to"):
            self._backend.put(key, content)

    def create(self, key: str, data: bytes) -> bool:
        """Writes only if the key is free. Of several racing callers, at most one gets True."""
        with self._reaching("write to"):
            return self._backend.create(key, data)

    def names(self, folder: str) -> list[str]:
        """The sorted names of the objects directly in a folder."""
        with self._reaching("list"):
            return sorted(self._backend.names(folder))

    def entries(self, folder: str = "") -> list[Entry]:
        """Every object in a folder, at any depth, unfinished local files included."""
        with self._reaching("list"):
            return self._backend.entries(folder)

    def keys(self, folder: str = "") -> list[str]:
        return [entry.key for entry in self.entries(folder)]

    def delete(self, key: str) -> None:
        with self._reaching("delete from"):
            self._backend.delete(key)

    def delete_folder(self, folder: str) -> None:
        for key in self.keys(folder):
            self.delete(key)

    @contextmanager
    def _reaching(self, verb: str) -> Iterator[None]:
        """While the store hangs, one thread at a time probes it, and the rest fail at once."""
        probing, started = self._hanging, time.monotonic()
        if probing and not self._probe.acquire(blocking=False):
            metrics.STORE_ERRORS.add(1)
            raise StoreError(verb, "it does not answer")
        try:
            yield
            self._hanging = False
        except OSError as error:
            self._hanging = time.monotonic() - started > SLOW_FAILURE_SECONDS
            metrics.STORE_ERRORS.add(1)
            log.error("cannot %s the store: %s", verb, _cause(error))
            raise StoreError(verb, _cause(error)) from None
        finally:
            if probing:
                self._probe.release()


def _open(location: str) -> Backend:
    if "://" not in location:
        return LocalFolder(Path(location))
    if "@" in location or "?" in location:  # the library would ignore them, and print them
        raise InvalidInputError(
            "the store's URL cannot hold credentials or options: use s3://BUCKET/PREFIX, with "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT"
        )
    if location.startswith(("file:///", "file://localhost/")):
        return LocalFolder(Path(unquote(urlsplit(location).path)))
    from policylens_server.storage.bucket import Bucket  # slow to import

    return Bucket(location)


def _cause(error: Exception) -> str:
    return re.sub(r"://[^/\s]*@", "://", str(error).partition("\n")[0])  # without a password
