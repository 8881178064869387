"""Refuses a call at once when too many are open."""

from policylens_server.errors import LimitError


class Capacity:
    """Hold it with `with` for as long as a call lasts. For the event loop's thread only."""

    def __init__(self, limit: int, what: str) -> None:
        self.limit, self.what, self.open = limit, what, 0

    def __enter__(self) -> None:
        if self.open >= self.limit:
            raise LimitError(f"the server is at its limit of {self.limit} {self.what}")
        self.open += 1

    def __exit__(self, *exception: object) -> None:
        self.open -= 1
