"""Files that travel in chunks."""

import asyncio
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Protocol, TypeVar

from policylens_common.constants import CHUNK_BYTES
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.scratch import needing_room, scratch_folder

MAX_UPLOADS = 64  # at a time, in a process
MAX_SILENCE_SECONDS = 120  # between the messages of an upload
_places = threading.Semaphore(MAX_UPLOADS)


class Part(Protocol):
    @property
    def chunk(self) -> bytes: ...
    @property
    def size_bytes(self) -> int: ...  # of the whole file; read from the first part


First = TypeVar("First", bound=Part)
Message = TypeVar("Message")


@asynccontextmanager
async def receive(
    parts: AsyncIterator[First], limit: int, optional: bool = False
) -> AsyncIterator[tuple[First, Path]]:
    """An upload's first message, and a temporary file with its chunks: empty only if `optional`."""
    parts = aiter(parts)
    first = await next_message(parts)
    if first is None or first.size_bytes < (0 if optional else 1):
        raise InvalidInputError("the upload is empty, or its first message has no size_bytes")
    if first.size_bytes > limit:
        raise LimitError(f"the file has {first.size_bytes:,} bytes; the limit is {limit:,}")
    if not _places.acquire(blocking=False):
        raise LimitError(f"the server is at its limit of {MAX_UPLOADS} uploads at a time")
    with ExitStack() as stack:
        stack.callback(_places.release)
        with needing_room("keep the upload"):
            path = stack.enter_context(scratch_folder()) / "upload"
            file = stack.enter_context(path.open("wb"))
            stack.callback(file.raw.close)  # so that a full disk does not fail again on closing
            file.write(first.chunk)
            while (
                file.tell() <= first.size_bytes and (part := await next_message(parts)) is not None
            ):
                await asyncio.to_thread(file.write, part.chunk)
            file.flush()
        # A cancelled call can look like one that ended, so only the size shows that it is whole.
        if file.tell() != first.size_bytes:
            raise InvalidInputError(
                f"{file.tell():,} bytes arrived, but size_bytes is {first.size_bytes:,}"
            )
        yield first, path


async def next_message(parts: AsyncIterator[Message]) -> Message | None:
    """None at the end of the stream. Refuses a caller that has gone silent."""
    try:
        async with asyncio.timeout(MAX_SILENCE_SECONDS):
            return await anext(parts, None)
    except TimeoutError:
        raise LimitError(f"the upload stalled for {MAX_SILENCE_SECONDS} s") from None


def chunks(data: bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
