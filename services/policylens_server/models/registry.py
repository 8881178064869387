"""The registry of models: those in the store, and those that ship with the package.

A version's key is `{id}@{version}`. Its number means the same for as long as the store lasts,
because it is first taken by creating modelVersions/{id}/{version}, which is never deleted. That
record says who took the number: a bundled model, a job, or the token of an upload's receipt. It is
emptied when the version is deleted. Versions stored by 0.1.0 have no record until then.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from policylens.v1.models_pb2 import Model
from policylens_server.cancellation import check_cancelled
from policylens_server.errors import (
    AlreadyExistsError,
    InvalidInputError,
    NotFoundError,
    PreconditionError,
    UnavailableError,
)
from policylens_server.jobs.broker import Broker
from policylens_server.models.contract import GRAPH
from policylens_server.storage.collection import Collection, check_id, checksum, checksums
from policylens_server.storage.pages import page
from policylens_server.storage.receipts import take_receipt
from policylens_server.storage.store import Store

BUNDLED = Path(__file__).parents[1] / "bundled"  # laid out as a store
MODELS_CHANGED = "models"  # the topic of the notice
TAKEN_BY_BUNDLED, DELETED = b"bundled", b""


@dataclass(frozen=True)
class Versions:
    """The numbers of one model's versions in one store, in order."""

    stored: list[int]
    bundled: list[int]  # without those whose numbers the store has used for its own
    recorded: list[int]

    @property
    def default(self) -> int:
        """What the plain name means. An upgrade never puts a bundled model before a user's own."""
        return (self.stored or self.bundled)[-1]


def models_in(store: Store) -> Collection[Model]:
    return Collection(store, "models", "model", Model)


def bundled_models() -> Collection[Model]:
    return models_in(Store(BUNDLED))


class ModelRegistry:
    def __init__(self, store: Store, broker: Broker) -> None:
        self.store, self.broker = store, broker
        self.stored, self.bundled = models_in(store), bundled_models()
        self._shipped = _numbers_by_id(self.bundled.ids())
        self._tried_to_record: set[str] = set()

    def page(self, size: int, token: str) -> tuple[list[Model], str]:
        homes = self._homes()
        return page(sorted(homes), lambda key: homes[key].get(key), size, token)

    def get(self, name: str) -> Model:
        """The version that `name` pins, or else the newest."""
        return self.load(name)[0]

    def load(self, name: str, *files: str) -> tuple[Model, list[bytes]]:
        """A version and some of its files. If it is deleted meanwhile, `name` is resolved again."""
        while True:
            identifier, versions, pinned = self._resolve(name)
            number = pinned or versions.default
            if number in versions.bundled and self._try_to_record(identifier, versions):
                continue
            key = f"{identifier}@{number}"
            home = self.stored if number in versions.stored else self.bundled
            try:
                return home.get(key), [home.read(key, file) for file in files]
            except NotFoundError:
                if key in home.ids():  # it is there, without such a file
                    raise

    def read(self, model: Model, file: str) -> bytes:
        return (self.bundled if model.bundled else self.stored).read(key_of(model), file)

    def check_name(self, identifier: str, environment_id: str) -> None:
        """Keeps a bundled agent's name for its game. A policy on feature vectors has no game.

        A store whose own model has the name already may go on adding versions of that model.
        """
        if not (numbers := self._shipped.get(check_id(identifier, "model"))):
            return
        game = self.bundled.get(f"{identifier}@{numbers[-1]}").environment.id
        if environment_id != game and environment_id != self.get(identifier).environment.id:
            raise AlreadyExistsError(
                f"{identifier!r} is the bundled agent for {game}, which this model does not play; "
                "pick another name"
            )

    def register(self, identifier: str, model: Model, files: Mapping[str, bytes]) -> Model:
        """Stores `model` as the next version, unless its job or request has stored one already."""
        model.name = self.stored.name(check_id(identifier, "model"))
        model.files[:], model.checksum = sorted(files), checksum(files[GRAPH])
        request = (
            model.SerializeToString(deterministic=True) + json.dumps(checksums(files)).encode()
        )
        model.create_time.GetCurrentTime()
        while True:
            check_cancelled()
            versions = self._versions(identifier)
            request_id = "" if model.job else model.request_id
            receipt = take_receipt(self.store, self.stored.prefix, request_id, request)
            taker = (model.job or receipt.token).encode()
            self._record_bundled(identifier, versions)
            model.version = self._take_number(identifier, versions, taker, bool(model.request_id))
            if not model.version:
                continue
            if self.stored.create(key_of(model), model, files, receipt):
                self.broker.publish(MODELS_CHANGED)
                return model
            with suppress(NotFoundError):
                earlier = self.stored.get(key_of(model))
                if model.request_id and earlier.request_id == model.request_id:
                    return earlier
            # The version of this number has been deleted, so the next number is tried.
            self.store.put(_record_key(identifier, model.version), DELETED)

    def delete(self, name: str) -> None:
        identifier, versions, pinned = self._resolve(name)
        numbers = [number for number in versions.stored if pinned in (0, number)]
        if not numbers:
            raise PreconditionError(f"model {name!r} is bundled, and cannot be deleted")
        for number in numbers:  # oldest first, so that the plain name does not pass through them
            self.store.put(_record_key(identifier, number), DELETED)
            with suppress(NotFoundError):
                self.stored.delete(f"{identifier}@{number}")
        self.broker.publish(MODELS_CHANGED)

    def _resolve(self, name: str) -> tuple[str, Versions, int]:
        """The model's id, its versions, and the number that `name` pins or else 0."""
        identifier, pinned, number = name.removeprefix("models/").partition("@")
        versions = self._versions(check_id(identifier, "model"))
        if not (versions.stored or versions.bundled):
            known = ", ".join(sorted(_numbers_by_id(self._homes()))[:20])
            raise NotFoundError(f"there is no model {identifier!r}; there are: {known or 'none'}")
        if not pinned:
            return identifier, versions, 0
        if not re.fullmatch("[0-9]{1,9}", number):
            raise InvalidInputError(f"{name[:80]!r} has no version number after its @")
        if int(number) not in versions.stored + versions.bundled:
            raise NotFoundError(
                f"there is no model {identifier}@{int(number)}; "
                f"the newest is {identifier}@{versions.default}"
            )
        return identifier, versions, int(number)

    def _homes(self) -> dict[str, Collection[Model]]:
        """The collection that holds each version of each model."""
        homes = dict.fromkeys(self.stored.ids(), self.stored)
        stored = _numbers_by_id(homes)
        for identifier in self._shipped:
            for number in self._versions(identifier, stored[identifier]).bundled:
                homes[f"{identifier}@{number}"] = self.bundled
        return homes

    def _versions(self, identifier: str, stored: list[int] | None = None) -> Versions:
        # Manifests are listed before records, so a version that is being deleted is in one of them.
        if stored is None:
            stored = _numbers_by_id(self.stored.ids())[identifier]
        names = self.store.names(f"modelVersions/{identifier}")
        recorded = sorted(int(name) for name in names if name.isdecimal())

        def is_bundled(number: int) -> bool:
            if number in stored:
                return False
            if number in recorded:
                return self.store.get(_record_key(identifier, number)) == TAKEN_BY_BUNDLED
            # A gap below a used number is a version that 0.1.0 deleted.
            return number > max(stored + recorded, default=0)

        return Versions(
            stored, list(filter(is_bundled, self._shipped.get(identifier, []))), recorded
        )

    def _take_number(self, identifier: str, versions: Versions, taker: bytes, retry: bool) -> int:
        """The number that `taker` has, or else the next. 0 if another has just taken that."""
        for number in reversed(versions.recorded) if retry else ():
            if self.store.get(_record_key(identifier, number)) == taker:
                return number
        number = 1 + max(versions.stored + versions.bundled + versions.recorded, default=0)
        key = _record_key(identifier, number)
        return number if self.store.create(key, taker) or self.store.get(key) == taker else 0

    def _record_bundled(self, identifier: str, versions: Versions) -> None:
        for number in _unrecorded(versions):
            self.store.create(_record_key(identifier, number), TAKEN_BY_BUNDLED)

    def _try_to_record(self, identifier: str, versions: Versions) -> bool:
        """Keeps a server that bundles fewer versions from giving these numbers to an upload. It is
        tried only once, since a store that cannot be written should still serve.
        """
        if identifier in self._tried_to_record or not _unrecorded(versions):
            return False
        self._tried_to_record.add(identifier)
        with suppress(UnavailableError):
            self._record_bundled(identifier, versions)
        return True


def key_of(model: Model) -> str:
    return f"{model.name.removeprefix('models/')}@{model.version}"


def _record_key(identifier: str, number: int) -> str:
    return f"modelVersions/{identifier}/{number}"


def _unrecorded(versions: Versions) -> list[int]:
    return [number for number in versions.bundled if number not in versions.recorded]


def _numbers_by_id(keys: Iterable[str]) -> defaultdict[str, list[int]]:
    numbers = defaultdict(list)
    for identifier, _, number in (key.partition("@") for key in keys):
        if re.fullmatch("[1-9][0-9]*", number):
            numbers[identifier].append(int(number))
    for found in numbers.values():
        found.sort()
    return numbers
