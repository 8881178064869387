"""A collection of resources in the store, each a manifest and the files that it lists."""

import base64
import hashlib
import json
import logging
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message

from policylens_server.errors import (
    CorruptDataError,
    InvalidInputError,
    NotFoundError,
    PreconditionError,
)
from policylens_server.storage.store import Store

log = logging.getLogger(__name__)
FORMAT = 1
# Of a manifest. The JSON of a resource that is an Int64Value is a string.
PARTS: dict[str, Any] = {"resource": dict | str, "folder": str, "sha256": dict}
ID = r"[a-z0-9][a-z0-9_-]{0,62}"
Resource = TypeVar("Resource", bound=Message)
Item = TypeVar("Item")


def new_id(request_id: str = "") -> str:
    """Random, or the same for every retry of a request."""
    return checksum(request_id.encode())[:16] if request_id else secrets.token_hex(8)


def check_id(identifier: str, noun: str) -> str:
    if not re.fullmatch(ID, identifier):
        raise InvalidInputError(
            f"{identifier[:80]!r} is not a valid {noun} id: use up to 63 lower-case letters, "
            "digits, hyphens and underscores"
        )
    return identifier


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def page(
    ids: Sequence[str], get: Callable[[str], Item], size: int, token: str
) -> tuple[list[Item], str]:
    """One page of a List call, from sorted ids, and the token of the next."""
    if size < 0:
        raise InvalidInputError("page_size cannot be negative")
    try:
        after = base64.b16decode(token).decode()
    except ValueError:
        raise InvalidInputError("page_token is not one that this server gave") from None
    size = min(size or 100, 1000)
    remaining = [identifier for identifier in ids if identifier > after]
    items = []
    for identifier in remaining[:size]:
        try:
            items.append(get(identifier))
        except NotFoundError:  # deleted since it was listed
            continue
        except CorruptDataError as error:  # it must not hide the rest; `doctor` reports it
            log.error("left out of a list: %s", error)
    more = len(remaining) > size
    return items, base64.b16encode(remaining[size - 1].encode()).decode() if more else ""


class Collection(Generic[Resource]):
    """The manifest is written last and deleted first, so nothing half-made is ever visible."""

    def __init__(self, store: Store, prefix: str, noun: str, kind: type[Resource]) -> None:
        self.store, self.prefix, self.noun, self.kind = store, prefix, noun, kind

    def name(self, identifier: str) -> str:
        return f"{self.prefix}/{identifier}"

    def id(self, name: str) -> str:
        """The checked id in a caller's `{collection}/{id}` or bare `{id}`."""
        return check_id(name.removeprefix(f"{self.prefix}/"), self.noun)

    def create(self, identifier: str, resource: Resource, files: Mapping[str, bytes]) -> bool:
        """False, with nothing changed, if the id is taken."""
        folder = secrets.token_hex(4)  # racing writers must not overwrite each other's files
        for file, data in files.items():
            self.store.put(f"{self.name(identifier)}/{folder}/{file}", data)
        manifest = {
            "format": FORMAT,
            "resource": json_format.MessageToDict(resource),
            "folder": folder,
            "sha256": {file: checksum(data) for file, data in files.items()},
        }
        key = f"{self.name(identifier)}.json"
        text = (json.dumps(manifest, indent=1, sort_keys=True) + "\n").encode()
        # A write whose reply was lost is retried, and then finds the key taken by itself.
        created = self.store.create(key, text) or self.store.get(key) == text
        if not created:
            self.store.delete_folder(f"{self.name(identifier)}/{folder}")
        return created

    def get(self, identifier: str) -> Resource:
        resource = self._manifest(identifier)["resource"]
        with suppress(json_format.ParseError):
            # The parser would take a string for a list of unknown fields.
            if isinstance(resource, type(json_format.MessageToDict(self.kind()))):
                return json_format.ParseDict(resource, self.kind(), ignore_unknown_fields=True)
        raise self._damaged(identifier)

    def files(self, identifier: str) -> list[str]:
        return list(self._manifest(identifier)["sha256"])

    def read(self, identifier: str, file: str) -> bytes:
        manifest = self._manifest(identifier)
        if file not in manifest["sha256"]:
            files = ", ".join(manifest["sha256"])
            raise NotFoundError(f"{self.noun} {identifier} has no file {file!r}; it has {files}")
        if not manifest["folder"].isalnum():
            raise self._damaged(identifier)
        data = self.store.get(f"{self.name(identifier)}/{manifest['folder']}/{file}")
        if data is None or checksum(data) != manifest["sha256"][file]:
            raise CorruptDataError(f"{file} of {self.noun} {identifier} is damaged in the store")
        return data

    def ids(self) -> list[str]:
        names = self.store.names(self.prefix)
        return sorted(name.removesuffix(".json") for name in names if name.endswith(".json"))

    def page(self, size: int, token: str) -> tuple[list[Resource], str]:
        return page(self.ids(), self.get, size, token)

    def delete(self, identifier: str) -> None:
        self._manifest_text(identifier)  # a damaged one can still be deleted
        self.store.delete(f"{self.name(identifier)}.json")
        self.store.delete_folder(self.name(identifier))

    def _manifest_text(self, identifier: str) -> bytes:
        text = self.store.get(f"{self.name(identifier)}.json")
        if text is None:
            raise NotFoundError(f"there is no {self.noun} {identifier!r}")
        return text

    def _manifest(self, identifier: str) -> dict[str, Any]:
        try:
            manifest: dict[str, Any] = json.loads(self._manifest_text(identifier))
            newer = manifest["format"] > FORMAT
        except (ValueError, KeyError, TypeError):
            raise self._damaged(identifier) from None
        if newer:
            raise PreconditionError(
                f"{self.noun} {identifier} was stored by a newer PolicyLens: upgrade this one"
            )
        if not all(isinstance(manifest.get(part), kind) for part, kind in PARTS.items()):
            raise self._damaged(identifier)
        return manifest

    def _damaged(self, identifier: str) -> CorruptDataError:
        return CorruptDataError(f"the manifest of {self.noun} {identifier} is damaged in the store")
