"""Files that travel in chunks."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Protocol, TypeVar

from policylens_server.errors import InvalidInputError, LimitError

CHUNK_BYTES = 2**20


class Part(Protocol):
    @property
    def chunk(self) -> bytes: ...
    @property
    def size_bytes(self) -> int: ...  # of the whole file; read from the first part


First = TypeVar("First", bound=Part)


@asynccontextmanager
async def receive(parts: AsyncIterator[First], limit: int) -> AsyncIterator[tuple[First, Path]]:
    """An upload's first message, and a temporary file with all of its chunks."""
    parts = aiter(parts)
    first = await anext(parts, None)
    if first is None or first.size_bytes <= 0:
        raise InvalidInputError("the upload is empty, or its first message has no size_bytes")
    if first.size_bytes > limit:
        raise LimitError(f"the file has {first.size_bytes:,} bytes; the limit is {limit:,}")
    with tempfile.NamedTemporaryFile(prefix="policylens-") as file:
        file.write(first.chunk)
        while file.tell() <= first.size_bytes and (part := await anext(parts, None)) is not None:
            await asyncio.to_thread(file.write, part.chunk)
        # A cancelled call can look like one that ended, so only the size shows that it is whole.
        if file.tell() != first.size_bytes:
            raise InvalidInputError(
                f"{file.tell():,} bytes arrived, but size_bytes is {first.size_bytes:,}"
            )
        file.flush()
        yield first, Path(file.name)


def chunks(data: bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
