"""Refuses a call at once when too many are open, or they would hold too much."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from policylens_server.errors import LimitError
from policylens_server.policies.policy import Policy
from policylens_server.settings import Settings


class Capacity:
    """Hold it with `with` for as long as a call lasts. For the event loop's thread only."""

    def __init__(self, limit: int, what: str) -> None:
        self.limit, self.what, self.open = limit, what, 0

    def __enter__(self) -> None:
        self._take(1)

    def __exit__(self, *exception: object) -> None:
        self.open -= 1

    @contextmanager
    def several(self, count: int) -> Iterator[None]:
        """For a call that weighs as much as `count`."""
        self._take(count)
        try:
            yield
        finally:
            self.open -= count

    def _take(self, count: int) -> None:
        if self.open + count > self.limit:
            asked = f", with {self.open:,} open and {count:,} more asked for" * (count > 1)
            raise LimitError(f"the server is at its limit of {self.limit:,} {self.what}{asked}")
        self.open += count


class Admission:
    """The limits on games: how many are open, and how much they remember."""

    def __init__(self, settings: Settings) -> None:
        self.calls = Capacity(settings.max_inference_calls, "open streams and calls")
        self._bytes = Capacity(settings.max_inference_bytes, "bytes for the memories of games")

    def memory_for(self, policy: Policy, steps: int) -> AbstractContextManager[None]:
        """For so many steps, of one game or of several. Each is held twice while it is replaced."""
        return self._bytes.several(2 * steps * policy.game_bytes)
