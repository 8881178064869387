"""The channel under every call, with paging and chunked uploads."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import grpc

from policylens.errors import PolicyLensError

DEFAULT_ADDRESS = "127.0.0.1:50051"
CHUNK_BYTES = 2**20
OPTIONS = [("grpc.max_receive_message_length", 256 * 2**20)]
FilePath = str | os.PathLike[str]
Request = TypeVar("Request")


class Connection:
    def __init__(self, address: str | None = None) -> None:
        """`address` is HOST:PORT; by default POLICYLENS_SERVER, or else 127.0.0.1:50051."""
        self.address = address or os.environ.get("POLICYLENS_SERVER") or DEFAULT_ADDRESS
        self._raw_channel = grpc.insecure_channel(self.address, OPTIONS)
        # Give this to a generated stub to make any call of the API.
        self.channel = cast(grpc.Channel, _RaisingChannel(self._raw_channel, self.address))

    def close(self) -> None:
        self._raw_channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _RaisingChannel:
    """A channel whose calls raise PolicyLensError, and whose streams end when they are dropped."""

    def __init__(self, channel: grpc.Channel, address: str) -> None:
        self.channel, self.address = channel, address

    def __getattr__(self, shape: str) -> Callable[..., Any]:
        wrapper = self._stream if shape.endswith("_stream") else self._call
        return lambda *method, **options: partial(
            wrapper, getattr(self.channel, shape)(*method, **options)
        )

    def _call(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **options)
        except grpc.RpcError as error:
            raise PolicyLensError.from_rpc(error, self.address) from None

    def _stream(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
        call = method(*arguments, **options)
        try:
            yield from call
        except grpc.RpcError as error:
            raise PolicyLensError.from_rpc(error, self.address) from None
        finally:
            call.cancel()


def all_pages(method: Callable[[Any], Any], request: Any, field: str) -> list[Any]:
    """Every item that a List call has in `field`."""
    items: list[Any] = []
    while True:
        reply = method(request)
        items += getattr(reply, field)
        if not reply.next_page_token:
            return items
        request.page_token = reply.next_page_token


def upload_parts(kind: Callable[..., Request], path: FilePath, **header: Any) -> Iterator[Request]:
    """The messages of an upload. The first has `header` and the file's size."""
    file = Path(path).open("rb")  # noqa: SIM115 (here, so that a missing file fails in the caller)

    def parts() -> Iterator[Request]:
        with file:
            yield kind(size_bytes=os.fstat(file.fileno()).st_size, **header)
            while chunk := file.read(CHUNK_BYTES):
                yield kind(chunk=chunk)

    return parts()
