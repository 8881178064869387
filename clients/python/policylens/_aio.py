"""Explanations for asyncio programs, which can follow many games from one thread."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import grpc
from numpy.typing import ArrayLike

from policylens._connection import (
    FilePath,
    call_metadata,
    call_timeout,
    open_channel,
    server_address,
)
from policylens._explanation import Explanation
from policylens._explanations import Explanations
from policylens._frames import Frame, history
from policylens._inference import Hidden, Record, StreamState, explain_options
from policylens._many import ManyState, Observations
from policylens.v1.inference_pb2 import ExplainOptions, ExplainRequest, StreamManyRequest
from policylens.v1.inference_pb2_grpc import InferenceServiceStub
from policylens_common.errors import PolicyLensError


class AsyncClient(AbstractAsyncContextManager["AsyncClient"]):
    """Takes the arguments of Client, and has its `explain`, `stream` and `stream_many`."""

    def __init__(
        self,
        address: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float | None = None,
        tls: bool | None = None,
        tls_ca: FilePath | None = None,
        tls_client_cert: FilePath | None = None,
        tls_client_key: FilePath | None = None,
    ) -> None:
        self.address, self._metadata = server_address(address), call_metadata(api_key)
        self._timeout = call_timeout(timeout)
        self._channel = open_channel(
            grpc.aio, self.address, tls, tls_ca, tls_client_cert, tls_client_key
        )
        self._stub = InferenceServiceStub(self._channel)

    async def explain(
        self,
        model: str,
        frames: Frame | Iterable[Frame],
        *,
        first: bool = False,
        action_mask: ArrayLike | None = None,
        fields: Sequence[str] = (),
        sample: bool = False,
        seed: int | None = None,
        earlier_masks: bool = False,
        reasons: bool = False,
        features: bool = False,
        overlay: bool = False,
        foil: int | None = None,
        smallest_change: bool = False,
    ) -> Explanation:
        """A decision on the last of `frames`, with the arguments of `Client.explain`.

        Example:
            >>> e = await client.explain("pong", screens)
        """
        options = explain_options(
            fields, sample, seed, earlier_masks, reasons, features, overlay, foil, smallest_change
        )
        sent = history(frames, action_mask, first)
        request = ExplainRequest(model=model, frames=sent, options=options, first=first)
        try:
            call = self._stub.Explain(
                request, metadata=self._metadata, timeout=self._timeout or None
            )
            return Explanation(await call, options.read_mask.paths)
        except grpc.RpcError as error:
            raise PolicyLensError.from_rpc(error, self.address) from None

    def stream(
        self,
        model: str,
        *,
        record: Record = False,
        rewind: int = 0,
        fields: Sequence[str] = (),
        sample: bool = False,
        seed: int | None = None,
        earlier_masks: bool = False,
        reasons: bool = False,
        features: bool = False,
        overlay: bool = False,
        foil: int | None = None,
        smallest_change: bool = False,
    ) -> "AsyncStream":
        """For one game, with the arguments of `Client.stream`.

        `finish`, or the end of `async with`, sets a recording's `trace`.

        Example:
            >>> async with client.stream("pong") as stream:
            ...     e = await stream.explain(screen)
        """
        options = explain_options(
            fields, sample, seed, earlier_masks, reasons, features, overlay, foil, smallest_change
        )
        call = self._stub.StreamExplain(metadata=self._metadata)
        return AsyncStream(_Call(call, self.address, self._timeout), model, options, record, rewind)

    def stream_many(
        self,
        model: str,
        games: int,
        *,
        fields: Sequence[str] = (),
        sample: bool = False,
        seed: int | None = None,
        earlier_masks: bool = False,
        reasons: bool = False,
        features: bool = False,
        overlay: bool = False,
        foil: int | None = None,
        smallest_change: bool = False,
    ) -> "AsyncManyStream":
        """For a vector environment, with the arguments of `Client.stream_many`.

        Example:
            >>> async with client.stream_many("pong", 64) as games:
            ...     step = await games.explain(screens)
        """
        options = explain_options(
            fields, sample, seed, earlier_masks, reasons, features, overlay, foil, smallest_change
        )
        opening = StreamManyRequest(model=model, games=games, options=options)
        call = self._stub.StreamMany(metadata=self._metadata)
        return AsyncManyStream(_Call(call, self.address, self._timeout), opening)

    async def close(self) -> None:
        """Hangs up, ending any open call.

        Example:
            >>> await client.close()
        """
        await self._channel.close()

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class _Call:
    """A stream of gRPC's, on which each request gets one reply."""

    def __init__(self, call: Any, address: str, timeout: float) -> None:
        self._call, self._address, self._timeout = call, address, timeout

    async def exchange(self, request: Any) -> Any:
        """The reply, or None if the stream has ended."""
        if self._call.cancelled():
            return None
        try:
            async with asyncio.timeout(self._timeout or None):
                if not self._call.done():
                    await self._call.write(request)
                reply = await self._call.read()
        except TimeoutError:
            self._call.cancel()
            raise PolicyLensError.from_timeout(self._address) from None
        except grpc.RpcError as error:
            raise PolicyLensError.from_rpc(error, self._address) from None
        return None if reply is grpc.aio.EOF else reply

    def cancel(self) -> None:
        self._call.cancel()


class AsyncStream(StreamState, AbstractAsyncContextManager["AsyncStream"]):
    """For one task at a time. Cancelling an `explain` ends the stream."""

    def __init__(
        self, call: _Call, model: str, options: ExplainOptions, record: Record, rewind: int
    ) -> None:
        super().__init__(model, options, record, rewind)
        self._call = call

    async def explain(self, frame: Frame, action_mask: ArrayLike | None = None) -> Explanation:
        """The decision on the next frame or state.

        A refused one raises, and the stream can go on. A timeout ends it.

        Args:
            frame: uint8 [H, W, 3] or a PNG's bytes. Or a state: [features], or a dictionary or
                Series.
            action_mask: [actions]: which of them an imported policy may take.

        Example:
            >>> e = await stream.explain(screen)
        """
        return self._accept(await self._call.exchange(self._request(frame, action_mask)))

    async def what_if(
        self, *, hide: Hidden = (), set: Mapping[str, float] | None = None, back: int = 0
    ) -> tuple[Explanation, Explanation]:
        """A what-if, with the arguments of `Stream.what_if`.

        Example:
            >>> actual, imagined = await stream.what_if(hide=["Ball"])
        """
        request = self._what_if_request(hide, set, back)
        return self._accept_what_if(await self._call.exchange(request))

    async def finish(self) -> None:
        """Waits for a recording to be stored, as `trace`, and then ends the stream.

        Example:
            >>> await stream.finish()
        """
        try:
            if self._unsaved and self._answered:
                self._accept_trace(await self._call.exchange(self._finish_request()))
        finally:
            self.close()

    def close(self) -> None:
        """Ends the stream at once. A recording is still stored, without the last `report`.

        Example:
            >>> stream.close()
        """
        self._unsaved = False
        self._call.cancel()

    async def __aexit__(self, *exception: object) -> None:
        await self.finish()


class AsyncManyStream(ManyState, AbstractAsyncContextManager["AsyncManyStream"]):
    """For one task at a time. Cancelling an `explain` ends the stream."""

    def __init__(self, call: _Call, opening: StreamManyRequest) -> None:
        super().__init__(opening)
        self._call = call

    async def explain(
        self,
        frames: Observations,
        restarted: ArrayLike | None = None,
        action_masks: ArrayLike | None = None,
    ) -> Explanations:
        """Each game's decision on its next frame, with the arguments of `ManyStream.explain`.

        Example:
            >>> step = await games.explain(screens)
        """
        request = self._request(frames, restarted, action_masks)
        return self._accept(await self._call.exchange(request))

    def close(self) -> None:
        """Ends the stream, and frees its histories on the server.

        Example:
            >>> games.close()
        """
        self._call.cancel()

    async def __aexit__(self, *exception: object) -> None:
        self.close()
