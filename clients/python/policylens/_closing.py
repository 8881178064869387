"""What clients, streams and recorders share."""

from collections.abc import Callable
from typing import Self


class Closing:
    """Closes at the end of a `with` block."""

    close: Callable[..., None]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
