"""What each `request_id` has been used for, so that a retry makes nothing twice.

The first call with an id writes a receipt under requests/. It holds a checksum of the request, and
a random token for what the request makes. Deleting that resource deletes the receipt.
"""

import hashlib
import json
import secrets
from contextvars import ContextVar
from dataclasses import dataclass

from policylens_server.errors import AlreadyExistsError, CorruptDataError
from policylens_server.storage.store import Store

RECEIPTS = "requests"
# Stands for the API key of the call in progress. It is empty on a server without keys.
OWNER: ContextVar[str] = ContextVar("owner", default="")


@dataclass(frozen=True)
class Receipt:
    key: str  # in the store; empty if the call had no request_id
    token: str

    def is_stored(self, store: Store) -> bool:
        return f'"{self.token}"'.encode() in (store.get(self.key) or b"")

    def discard(self, store: Store) -> None:
        if self.is_stored(store):  # by now, the id may have been used again
            store.delete(self.key)


def take_receipt(store: Store, collection: str, request_id: str, request: bytes) -> Receipt:
    """The same for every retry. Refuses an id that its owner has used for another request."""
    token = secrets.token_hex(8)
    if not request_id:
        return Receipt("", token)
    key = f"{RECEIPTS}/{digest(OWNER.get(), collection, request_id)}"
    ours = {"request": hashlib.sha256(request).hexdigest(), "token": token}
    while (text := store.get(key)) is None:
        if store.create(key, json.dumps(ours).encode()):
            return Receipt(key, token)
    try:
        first = json.loads(text)
        same, token = first["request"] == ours["request"], f"{int(first['token'], 16):016x}"
    except (ValueError, KeyError, TypeError):
        raise CorruptDataError("the record of this request_id is damaged: use another") from None
    if not same:
        raise AlreadyExistsError(
            "this request_id was already used for a different request: give each request its own"
        )
    return Receipt(key, token)


def digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
