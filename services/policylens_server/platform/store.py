"""Bytes by key, in a local folder or an S3-compatible bucket. Every write is atomic."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from obstore import exceptions
from obstore.store import LocalStore, ObjectStore, from_url

from policylens_server.errors import InvalidInputError, UnavailableError

log = logging.getLogger(__name__)


class Store:
    """Its calls block, so servicers make them from a thread."""

    def __init__(self, location: str | Path) -> None:
        self._objects: ObjectStore
        try:
            if "://" in str(location):
                self._objects = from_url(str(location))
            else:
                self._objects = LocalStore(Path(location).expanduser(), mkdir=True)
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise InvalidInputError(f"cannot open the store {location}: {_cause(error)}") from None

    def get(self, key: str) -> bytes | None:
        with _reaching("read"), suppress(FileNotFoundError):
            return bytes(self._objects.get(key).bytes())
        return None

    def put(self, key: str, data: bytes) -> None:
        with _reaching("write to"):
            self._objects.put(key, data)

    def create(self, key: str, data: bytes) -> bool:
        """Writes only if the key is free. Of several racing callers, exactly one gets True."""
        with _reaching("write to"), suppress(exceptions.AlreadyExistsError):
            self._objects.put(key, data, mode="create")
            return True
        return False

    def names(self, folder: str) -> list[str]:
        """The sorted names of the objects directly in a folder."""
        with _reaching("list"):
            listed = self._objects.list_with_delimiter(folder)["objects"]
        return sorted(entry["path"].rpartition("/")[2] for entry in listed)

    def delete(self, key: str) -> None:
        with _reaching("delete from"), suppress(FileNotFoundError):
            self._objects.delete(key)

    def delete_folder(self, folder: str) -> None:
        with _reaching("list"):
            listed = self._objects.list(folder).collect()
        for entry in listed:
            self.delete(entry["path"])


@contextmanager
def _reaching(verb: str) -> Iterator[None]:
    try:
        yield
    except (exceptions.BaseError, OSError) as error:
        # The cause names the server's paths and hosts, so callers do not get it.
        log.error("cannot %s the store: %s", verb, _cause(error))
        raise UnavailableError(f"cannot {verb} the store; the server's log has the cause") from None


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0]
