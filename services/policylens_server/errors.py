"""Failures that a caller is meant to read. Each message is one line: the cause and the place."""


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
