"""A store in an S3-compatible bucket."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from obstore import exceptions
from obstore.store import from_url

from policylens_server.storage.backend import CHUNK_BYTES, Content, Entry

# The library's defaults keep a caller waiting for three minutes, and cut off a large download.
SILENCE, WHOLE_REQUEST = timedelta(seconds=15), timedelta(minutes=10)
RETRIES, RETRY_FOR = 4, timedelta(seconds=5)
CONFLICT_PAUSES = (0, 0.05, 0.1, 0.2, 0.4, 0.8)  # seconds before each try to create a key


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except exceptions.BaseError as error:
        raise OSError(str(error)) from None


class Bucket:
    @_as_os_error()
    def __init__(self, url: str) -> None:
        self._objects = from_url(
            url,
            client_options={
                "read_timeout": SILENCE,
                "timeout": WHOLE_REQUEST,
                # Given any option, the library no longer reads this variable itself.
                "allow_http": os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("true", "1"),
            },
            retry_config={"max_retries": RETRIES, "retry_timeout": RETRY_FOR},
        )

    def read(self, key: str) -> Iterator[bytes]:
        with _as_os_error():
            yield from map(bytes, self._objects.get(key).stream(CHUNK_BYTES))

    @_as_os_error()
    def put(self, key: str, content: Content) -> None:
        self._objects.put(key, content)

    @_as_os_error()
    def create(self, key: str, data: bytes) -> bool:
        for pause in CONFLICT_PAUSES:
            time.sleep(pause)
            with suppress(exceptions.AlreadyExistsError):
                self._objects.put(key, data, mode="create")
                return True
            # S3 answers 412 if the key is taken, and 409 if another request for it is in flight
            # and we should try again. The library raises the same error for both.
            with suppress(FileNotFoundError):
                self._objects.head(key)
                return False
        raise OSError(f"other requests for {key} keep conflicting with this one")

    @_as_os_error()
    def names(self, folder: str) -> list[str]:
        listed = self._objects.list_with_delimiter(folder)["objects"]
        return [entry["path"].rpartition("/")[2] for entry in listed]

    @_as_os_error()
    def entries(self, folder: str) -> list[Entry]:
        return [
            Entry(entry["path"], entry["size"], entry["last_modified"].timestamp())
            for entry in self._objects.list(folder).collect()
        ]

    @_as_os_error()
    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            self._objects.delete(key)
