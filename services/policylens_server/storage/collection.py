"""A collection of resources in the store, each a manifest and the files that it lists.

{prefix}/{id}.json               the manifest
{prefix}/{id}/{folder}/{file}    its files. Each write has a random folder of its own, so that no
                                 other write or delete of the same id can touch them.
"""

import hashlib
import json
import re
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, Generic, TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message

from policylens_common.constants import ID
from policylens_server.cancellation import check_cancelled
from policylens_server.errors import (
    CorruptDataError,
    InvalidInputError,
    NotFoundError,
    PreconditionError,
    UnavailableError,
)
from policylens_server.storage.backend import Content
from policylens_server.storage.pages import page
from policylens_server.storage.receipts import OWNER, Receipt, digest, take_receipt
from policylens_server.storage.store import Store

FORMAT = 1
# The type of each part of a manifest. The JSON of a resource that is an Int64Value is a string.
PARTS: dict[str, Any] = {"resource": dict | str, "folder": str, "sha256": dict}
MAX_WRITE_SECONDS = 1800  # a slower write gives up, since the sweep may have taken its files
Resource = TypeVar("Resource", bound=Message)
Files = Mapping[str, Content]


def new_id(request_id: str = "") -> str:
    """Random, or the same for every retry of a request by its owner."""
    return digest(OWNER.get(), request_id)[:16] if request_id else secrets.token_hex(8)


def check_id(identifier: str, noun: str) -> str:
    if not re.fullmatch(ID, identifier):
        raise InvalidInputError(
            f"{identifier[:80]!r} is not a valid {noun} id: use up to 63 lower-case letters, "
            "digits, hyphens and underscores"
        )
    return identifier


def checksum(content: Content) -> str:
    if isinstance(content, Path):
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return hashlib.sha256(content).hexdigest()


def checksums(files: Files) -> dict[str, str]:
    return {file: checksum(files[file]) for file in sorted(files)}


class Collection(Generic[Resource]):
    """The manifest is written last and deleted first, so nothing half-made is ever visible."""

    def __init__(self, store: Store, prefix: str, noun: str, kind: type[Resource]) -> None:
        self.store, self.prefix, self.noun, self.kind = store, prefix, noun, kind

    def name(self, identifier: str) -> str:
        return f"{self.prefix}/{identifier}"

    def id(self, name: str) -> str:
        """The checked id in a caller's `{collection}/{id}` or bare `{id}`."""
        return check_id(name.removeprefix(f"{self.prefix}/"), self.noun)

    def add(
        self,
        resource: Resource,
        files: Files,
        request_id: str = "",
        request: bytes | None = None,
        prepare: Callable[[str], None] = lambda identifier: None,
    ) -> Resource:
        """Stores `resource` under a new name, or gives what this `request_id` has made already.

        A retry is known by `request`, or else by its files. `prepare` gets the new id before the
        resource is visible.
        """
        if request is None:
            request = json.dumps(checksums(files) if request_id else {}).encode()
        while True:
            receipt = take_receipt(self.store, self.prefix, request_id, request)
            with suppress(NotFoundError):
                return self.get(receipt.token)
            json_format.ParseDict({"name": self.name(receipt.token)}, resource)
            prepare(receipt.token)
            if not self.create(receipt.token, resource, files, receipt):
                continue
            if not request_id or receipt.is_stored(self.store):
                return resource
            # The first call's resource was deleted meanwhile, and its name must not come back.
            with suppress(NotFoundError):
                self.delete(receipt.token)

    def create(
        self, identifier: str, resource: Resource, files: Files, receipt: Receipt | None = None
    ) -> bool:
        """False, with nothing changed, if the id is taken."""
        folder, started = secrets.token_hex(4), time.time()
        manifest = {
            "format": FORMAT,
            "resource": json_format.MessageToDict(resource),
            "folder": folder,
            "sha256": checksums(files),
        } | ({"receipt": asdict(receipt)} if receipt and receipt.key else {})
        try:
            for file, content in files.items():
                self.store.put(f"{self.name(identifier)}/{folder}/{file}", content)
            check_cancelled()  # a caller that has gone would never learn the name
            if time.time() > started + MAX_WRITE_SECONDS:
                raise UnavailableError(f"storing the {self.noun} took over {MAX_WRITE_SECONDS} s")
        except BaseException:
            with suppress(UnavailableError):
                self.store.delete_folder(f"{self.name(identifier)}/{folder}")
            raise
        key = f"{self.name(identifier)}.json"
        text = _text_of(manifest)
        # A write whose reply was lost is retried, and then finds the key taken by itself.
        created = self.store.create(key, text) or self.store.get(key) == text
        if not created:
            self.store.delete_folder(f"{self.name(identifier)}/{folder}")
        return created

    def update(self, identifier: str, resource: Resource, files: Files, kept: list[str]) -> None:
        """Replaces all its files but those `kept`. Only the process that created it may do so.

        A file's name must be new, so that the old manifest stays true until it is replaced.
        """
        manifest = self.manifest(identifier)
        folder, earlier = f"{self.name(identifier)}/{manifest['folder']}", manifest["sha256"]
        manifest["resource"] = json_format.MessageToDict(resource)
        manifest["sha256"] = {file: earlier[file] for file in kept} | checksums(files)
        for file, content in files.items():
            self.store.put(f"{folder}/{file}", content)
        self.store.put(f"{self.name(identifier)}.json", _text_of(manifest))
        for file in earlier.keys() - manifest["sha256"].keys():
            self.store.delete(f"{folder}/{file}")

    def get(self, identifier: str) -> Resource:
        return self._resource_in(identifier, self.manifest(identifier))

    def attach(self, identifier: str, file: str, content: bytes) -> None:
        """Writes a file that any process may replace. The manifest does not list it, since
        rewriting that could undo a delete.
        """
        self.store.put(self._file_key(identifier, self.manifest(identifier), file), content)

    def attached(self, identifier: str, file: str) -> bytes:
        """Empty if it was never written."""
        return self.store.get(self._file_key(identifier, self.manifest(identifier), file)) or b""

    def _file_key(self, identifier: str, manifest: Mapping[str, Any], file: str) -> str:
        return f"{self.name(identifier)}/{manifest['folder']}/{file}"

    def _resource_in(self, identifier: str, manifest: Mapping[str, Any]) -> Resource:
        resource = manifest["resource"]
        with suppress(json_format.ParseError):
            # The parser would take a string for a list of unknown fields.
            if isinstance(resource, type(json_format.MessageToDict(self.kind()))):
                return json_format.ParseDict(resource, self.kind(), ignore_unknown_fields=True)
        raise self._damaged(identifier)

    def files(self, identifier: str) -> dict[str, str]:
        """The checksum of each."""
        return dict(self.manifest(identifier)["sha256"])

    def read(self, identifier: str, file: str) -> bytes:
        chunks: list[bytes] = []
        self._read(identifier, file, chunks.append)
        return b"".join(chunks)

    def download(self, identifier: str, file: str, path: Path) -> None:
        """Reads a file without holding it in memory."""
        with path.open("wb") as copy:
            self._read(identifier, file, copy.write)

    def ids(self) -> list[str]:
        names = self.store.names(self.prefix)
        return sorted(name.removesuffix(".json") for name in names if name.endswith(".json"))

    def page(self, size: int, token: str) -> tuple[list[Resource], str]:
        return page(self.ids(), self.get, size, token)

    def delete(self, identifier: str) -> None:
        key = f"{self.name(identifier)}.json"
        try:
            manifest = self.manifest(identifier)
        except (CorruptDataError, PreconditionError):  # the sweep will find its files
            self.store.delete(key)
            return
        if receipt := receipt_in(manifest):
            receipt.discard(self.store)
        self.store.delete(key)
        self.store.delete_folder(f"{self.name(identifier)}/{manifest['folder']}")

    def manifest(self, identifier: str) -> dict[str, Any]:
        text = self.store.get(f"{self.name(identifier)}.json")
        if text is None:
            raise self._missing(identifier)
        try:
            manifest: dict[str, Any] = json.loads(text)
            newer = manifest["format"] > FORMAT
        except (ValueError, KeyError, TypeError):
            raise self._damaged(identifier) from None
        if newer:
            raise PreconditionError(
                f"{self.noun} {identifier} was stored by a newer PolicyLens: upgrade this one"
            )
        typed = all(isinstance(manifest.get(part), kind) for part, kind in PARTS.items())
        if not (typed and manifest["folder"].isalnum()):
            raise self._damaged(identifier)
        return manifest

    def _read(self, identifier: str, file: str, write: Callable[[bytes], object]) -> None:
        manifest, sha256 = self.manifest(identifier), hashlib.sha256()
        if file not in manifest["sha256"]:
            files = ", ".join(manifest["sha256"])
            raise NotFoundError(f"{self.noun} {identifier} has no file {file!r}; it has {files}")

        def take(chunk: bytes) -> None:
            sha256.update(chunk)
            write(chunk)

        found = self.store.read(self._file_key(identifier, manifest, file), take)
        if found and sha256.hexdigest() == manifest["sha256"][file]:
            return
        if self.manifest(identifier) != manifest:  # deleted while we read, which is no damage
            raise self._missing(identifier)
        raise CorruptDataError(f"{file} of {self.noun} {identifier} is damaged in the store")

    def _missing(self, identifier: str) -> NotFoundError:
        return NotFoundError(f"there is no {self.noun} {identifier!r}")

    def _damaged(self, identifier: str) -> CorruptDataError:
        return CorruptDataError(f"the manifest of {self.noun} {identifier} is damaged in the store")


def _text_of(manifest: Mapping[str, Any]) -> bytes:
    return (json.dumps(manifest, indent=1, sort_keys=True) + "\n").encode()


def receipt_in(manifest: Mapping[str, Any]) -> Receipt | None:
    match manifest:
        case {"receipt": {"key": str(key), "token": str(token)}}:
            return Receipt(key, token)
    return None
