"""Bytes by key, in a local folder or an S3-compatible bucket. Every write is atomic."""

import logging
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from obstore import exceptions
from obstore.store import LocalStore, ObjectStore, from_url

from policylens_server.errors import InvalidInputError, UnavailableError
from policylens_server.telemetry import metrics

log = logging.getLogger(__name__)
# The library's defaults keep a caller waiting for three minutes, and cut off a large download.
SILENCE, WHOLE_REQUEST = timedelta(seconds=15), timedelta(minutes=10)
RETRIES, RETRY_FOR = 4, timedelta(seconds=5)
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
            self._objects = _open(str(location))
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise InvalidInputError(f"cannot open the store {location}: {_cause(error)}") from None
        self._hanging, self._scout = False, threading.Lock()

    def get(self, key: str) -> bytes | None:
        with self._reaching("read"), suppress(FileNotFoundError):
            return bytes(self._objects.get(key).bytes())
        return None

    def put(self, key: str, data: bytes) -> None:
        with self._reaching("write to"):
            self._objects.put(key, data)

    def create(self, key: str, data: bytes) -> bool:
        """Writes only if the key is free. Of several racing callers, at most one gets True."""
        with self._reaching("write to"), suppress(exceptions.AlreadyExistsError):
            self._objects.put(key, data, mode="create")
            return True
        return False

    def names(self, folder: str) -> list[str]:
        """The sorted names of the objects directly in a folder."""
        with self._reaching("list"):
            listed = self._objects.list_with_delimiter(folder)["objects"]
        return sorted(entry["path"].rpartition("/")[2] for entry in listed)

    def keys(self, folder: str = "") -> list[str]:
        """Of every object in a folder, at any depth."""
        with self._reaching("list"):
            return [entry["path"] for entry in self._objects.list(folder).collect()]

    def delete(self, key: str) -> None:
        with self._reaching("delete from"), suppress(FileNotFoundError):
            self._objects.delete(key)

    def delete_folder(self, folder: str) -> None:
        for key in self.keys(folder):
            self.delete(key)

    @contextmanager
    def _reaching(self, verb: str) -> Iterator[None]:
        """While the store hangs, one thread at a time waits for it, and the rest fail at once."""
        scouting, started = self._hanging, time.monotonic()
        if scouting and not self._scout.acquire(blocking=False):
            metrics.STORE_ERRORS.add(1)
            raise StoreError(verb, "it does not answer")
        try:
            yield
            self._hanging = False
        except (exceptions.BaseError, OSError) as error:
            self._hanging = time.monotonic() - started > SLOW_FAILURE_SECONDS
            metrics.STORE_ERRORS.add(1)
            log.error("cannot %s the store: %s", verb, _cause(error))
            raise StoreError(verb, _cause(error)) from None
        finally:
            if scouting:
                self._scout.release()


def _open(location: str) -> ObjectStore:
    if "://" not in location:
        return LocalStore(Path(location).expanduser(), mkdir=True)
    if "@" in location or "?" in location:  # the library would ignore them, and print them
        raise InvalidInputError(
            "the store's URL cannot hold credentials or options: use s3://BUCKET/PREFIX, with "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT"
        )
    if location.startswith("file:"):
        return from_url(location)
    return from_url(
        location,
        client_options={
            "read_timeout": SILENCE,
            "timeout": WHOLE_REQUEST,
            # Given any option, the library no longer reads this variable itself.
            "allow_http": os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("true", "1"),
        },
        retry_config={"max_retries": RETRIES, "retry_timeout": RETRY_FOR},
    )


def _cause(error: Exception) -> str:
    return re.sub(r"://[^/\s]*@", "://", str(error).partition("\n")[0])  # without a password
