"""Explanations for asyncio programs, which can follow many games from one thread."""

from collections.abc import Iterable
from typing import Any, Self, Unpack

import grpc

from policylens.connection import OPTIONS, Tls, call_metadata, channel_credentials, server_address
from policylens.errors import PolicyLensError
from policylens.explanation import Explanation
from policylens.frames import Frame, history
from policylens.inference import Options, StreamState, options_message
from policylens.v1.inference_pb2 import ExplainRequest
from policylens.v1.inference_pb2_grpc import InferenceServiceStub


class AsyncClient:
    """Takes the arguments of Client, and has its `explain` and `stream`."""

    def __init__(
        self, address: str | None = None, *, api_key: str | None = None, **tls: Unpack[Tls]
    ) -> None:
        self.address, self._metadata = server_address(address), call_metadata(api_key)
        if credentials := channel_credentials(self.address, **tls):
            self._channel = grpc.aio.secure_channel(self.address, credentials, OPTIONS)
        else:
            self._channel = grpc.aio.insecure_channel(self.address, OPTIONS)
        self._stub = InferenceServiceStub(self._channel)

    async def explain(
        self, model: str, frames: Frame | Iterable[Frame], **options: Unpack[Options]
    ) -> Explanation:
        request = ExplainRequest(
            model=model, frames=history(frames), options=options_message(options)
        )
        try:
            return Explanation(await self._stub.Explain(request, metadata=self._metadata))
        except grpc.RpcError as error:
            raise PolicyLensError.from_rpc(error, self.address) from None

    def stream(self, model: str, **options: Unpack[Options]) -> "AsyncStream":
        call = self._stub.StreamExplain(metadata=self._metadata)
        return AsyncStream(call, self.address, model, options)

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class AsyncStream(StreamState):
    """For one task at a time. Cancelling an `explain` ends the stream."""

    def __init__(self, call: Any, address: str, model: str, options: Options) -> None:
        super().__init__(model, options)
        self._call, self._address = call, address

    async def explain(self, frame: Frame) -> Explanation:
        if self._call.cancelled():
            return self._accept(None)
        try:
            if not self._call.done():
                await self._call.write(self._request(frame))
            reply = await self._call.read()
        except grpc.RpcError as error:
            raise PolicyLensError.from_rpc(error, self._address) from None
        return self._accept(None if reply is grpc.aio.EOF else reply)

    def close(self) -> None:
        self._call.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()
