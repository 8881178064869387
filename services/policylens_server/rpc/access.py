"""Who may call, and how often."""

import hashlib
import hmac
import ipaddress
import re
import socket
import time
from collections.abc import Iterable
from contextvars import ContextVar

from policylens_server.errors import (
    InvalidInputError,
    LimitError,
    PermissionDeniedError,
    UnauthenticatedError,
)
from policylens_server.rpc.scopes import ADMIN, SCOPES
from policylens_server.settings import Settings

MIN_KEY_LENGTH = 16


class Caller:
    """The holder of one key.

    `name` is the key's place in the list, so it is safe to log. `identity` stays the same when the
    list is reordered, and is never shown.
    """

    def __init__(
        self, name: str, scopes: Iterable[str] = (ADMIN,), rate: float = 0, identity: str = ""
    ) -> None:
        self.name, self.scopes, self.rate, self.identity = name, frozenset(scopes), rate, identity
        self._burst = self._allowance = max(rate, 1)
        self._counted = time.monotonic()

    def may(self, *scopes: str) -> bool:
        return ADMIN in self.scopes or not self.scopes.isdisjoint(scopes)

    def require(self, *scopes: str) -> None:
        if not self.may(*scopes):
            raise PermissionDeniedError(f"this needs an API key with scope {' or '.join(scopes)}")

    def count_call(self) -> None:
        if not self.rate:
            return
        now = time.monotonic()
        self._allowance = min(self._burst, self._allowance + (now - self._counted) * self.rate)
        self._counted = now
        if self._allowance < 1:
            raise LimitError(f"over the limit of {self.rate:g} calls a second: slow down")
        self._allowance -= 1


CALLER: ContextVar[Caller] = ContextVar("caller")  # of the call in progress


class Access:
    """With no keys, every caller is the same anonymous admin."""

    def __init__(self, keys: str = "", rate: float = 0) -> None:
        self._anonymous = Caller("anonymous", rate=rate)
        self._callers: dict[bytes, Caller] = {}
        for number, entry in enumerate(keys.split(), 1):
            key, scopes = _parse(entry, f"setting api_keys: entry {number}")
            if _digest(key) in self._callers:
                raise InvalidInputError(f"setting api_keys: entry {number} repeats an earlier key")
            self._callers[_digest(key)] = Caller(f"key {number}", scopes, rate, _digest(key).hex())

    def identify(self, authorization: str) -> Caller:
        if not self._callers:
            return self._anonymous
        scheme, _, key = authorization.partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError(
                "this server needs an API key: set POLICYLENS_API_KEY, or send "
                "`authorization: Bearer KEY`"
            )
        # Digests have one length, and every one is compared, so timing tells nothing.
        given = _digest(key.strip())
        found = [who for known, who in self._callers.items() if hmac.compare_digest(known, given)]
        if not found:
            raise UnauthenticatedError("this server does not know that API key")
        return found[0]


def access_for(settings: Settings) -> Access:
    """Refuses settings that would leave a server open to the network by accident."""
    keys = settings.api_keys.get_secret_value().strip() if settings.api_keys else ""
    if keys and settings.allow_anonymous:
        raise InvalidInputError("settings api_keys and allow_anonymous contradict: keep one")
    if not (keys or settings.allow_anonymous or is_loopback(settings.host)):
        raise InvalidInputError(
            f"other machines could reach {settings.host}, so set POLICYLENS_API_KEYS, or else "
            "POLICYLENS_ALLOW_ANONYMOUS=true to let anyone in"
        )
    return Access(keys, settings.max_requests_per_second)


def is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host, None)
    except (OSError, UnicodeError):
        raise InvalidInputError(f"setting host: {host!r} is not an address or known name") from None
    return all(ipaddress.ip_address(address[0]).is_loopback for *_, address in found)


def _parse(entry: str, place: str) -> tuple[str, list[str]]:
    """No message quotes the entry, since any part of a mistyped one may be a key."""
    key, _, listed = entry.partition(":")
    scopes = listed.split(",")
    if not set(scopes) <= set(SCOPES):
        raise InvalidInputError(
            f"{place} is not KEY:SCOPE[,SCOPE...], with scopes from {', '.join(SCOPES)}"
        )
    if not re.fullmatch(f"[!-~]{{{MIN_KEY_LENGTH},}}", key):
        raise InvalidInputError(f"{place}: a key has {MIN_KEY_LENGTH} or more ASCII characters")
    return key, scopes


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="replace")).digest()
