"""Keeps the decoding of PNGs off the event loop, where each would hold up every other call."""

import asyncio
from collections.abc import Callable, Iterable
from typing import TypeVar, TypeVarTuple

from policylens.v1.inference_pb2 import Frame

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


async def decoding(
    frames: Iterable[Frame], read: Callable[[*Arguments], Result], *arguments: *Arguments
) -> Result:
    """Calls `read`, in a thread if any of the `frames` that it reads is a PNG."""
    if any(frame.HasField("png") for frame in frames):
        return await asyncio.to_thread(read, *arguments)
    return read(*arguments)
