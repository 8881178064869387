"""The messages of one call, as a servicer reads and writes them."""

from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from policylens_server.errors import InvalidInputError, LimitError


class Call:
    """Stands in for gRPC's context. A bad message raises an error of ours, like any bad input."""

    def __init__(self, context: Any, parse: Callable[[bytes], Any], max_bytes: int) -> None:
        self._context, self._parse, self._max_bytes = context, parse, max_bytes
        self.write = context.write

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    async def read(self) -> Any:
        data = await self._context.read()
        if data is grpc.aio.EOF:
            # A call that was cut off also reads as ended. gRPC cancels its task a moment later,
            # and before it answers another read.
            return await self._context.read()
        if len(data) > self._max_bytes:
            raise LimitError(
                f"a message has {len(data):,} bytes, and the server's max_message_bytes "
                f"is {self._max_bytes}"
            )
        try:
            return self._parse(data)
        except DecodeError:
            raise InvalidInputError("a message is not the request that this method takes") from None

    async def only_request(self) -> Any:
        if (request := await self.read()) is grpc.aio.EOF:
            raise InvalidInputError("the call has no request")
        return request

    async def requests(self) -> AsyncIterator[Any]:
        while (request := await self.read()) is not grpc.aio.EOF:
            yield request
