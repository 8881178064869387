"""Failures that a caller is meant to read. Each message is one line: the cause and the place."""

from collections.abc import Iterator
from contextlib import contextmanager


class RefusedError(Exception):
    """Any other exception is a fault of ours, and its text stays in the server's log."""


class InvalidInputError(RefusedError):
    """The request or file is wrong, whatever the state of the server."""


class NotFoundError(RefusedError):
    """The thing named does not exist."""


class AlreadyExistsError(RefusedError):
    """The name is taken."""


class LimitError(RefusedError):
    """A stated limit of size, nesting or rate was passed."""


class PreconditionError(RefusedError):
    """The request is sound, but the server or the resource is in no state to meet it."""


class CorruptDataError(RefusedError):
    """Something in the store does not match its checksum."""


class UnavailableError(RefusedError):
    """Something that the server depends on is out of reach. A later call may succeed."""


class UnauthenticatedError(RefusedError):
    """The call has no API key, or one that the server does not know."""


class PermissionDeniedError(RefusedError):
    """The caller's key lacks the scope that the call needs."""


@contextmanager
def naming(place: str, kind: type[RefusedError] = InvalidInputError) -> Iterator[None]:
    """Puts `place` in front of the message of any such refusal."""
    try:
        yield
    except kind as error:
        raise type(error)(f"{place}: {error}") from None
