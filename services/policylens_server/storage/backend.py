"""What the store needs of a place that keeps bytes."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

CHUNK_BYTES = 2**20
Content = bytes | Path  # a file is copied a chunk at a time


@dataclass(frozen=True)
class Entry:
    key: str
    size: int
    modified: float  # seconds since the epoch


class Backend(Protocol):
    """`Store` describes the calls. Reading a key that does not exist raises FileNotFoundError."""

    def read(self, key: str) -> Iterator[bytes]: ...
    def put(self, key: str, content: Content) -> None: ...
    def create(self, key: str, data: bytes) -> bool: ...
    def names(self, folder: str) -> list[str]: ...
    def entries(self, folder: str) -> list[Entry]: ...
    def delete(self, key: str) -> None: ...
