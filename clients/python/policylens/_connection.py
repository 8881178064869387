"""The channel under every call, with paging and chunked uploads."""

import os
import ssl
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import grpc

from policylens._closing import Closing
from policylens._progress import given_or_shown, in_notebook, stage_progress
from policylens._timeouts import RETRIES_AND_PINGS, TIMEOUT_SECONDS, Watchdog, is_quick
from policylens.v1.inference_pb2_grpc import InferenceServiceStub
from policylens.v1.jobs_pb2_grpc import JobServiceStub
from policylens.v1.models_pb2_grpc import ModelServiceStub
from policylens.v1.summarizer_pb2_grpc import SummarizerServiceStub
from policylens.v1.training_pb2_grpc import TrainingServiceStub
from policylens_common.constants import CHUNK_BYTES
from policylens_common.errors import PolicyLensError, invalid

DEFAULT_ADDRESS = "127.0.0.1:50051"
OPTIONS = [
    ("grpc.max_receive_message_length", 256 * 2**20),
    ("grpc.lb_policy_name", "round_robin"),  # over all the addresses of a DNS name
    ("grpc.use_local_subchannel_pool", 1),  # or a new client would inherit others' backoff
    ("grpc.dns_min_time_between_resolutions_ms", 5000),
    ("grpc.max_reconnect_backoff_ms", 5000),  # by default, reconnecting can wait 2 minutes
    *RETRIES_AND_PINGS,
]
_STEP_STREAMS = "/policylens.v1.InferenceService/Stream"  # each request gets one reply
Metadata = tuple[tuple[str, str], ...]
FilePath = str | os.PathLike[str]
Request = TypeVar("Request")


def server_address(address: str | None = None) -> str:
    """`address`, or else POLICYLENS_SERVER, or else 127.0.0.1:50051."""
    return address or os.environ.get("POLICYLENS_SERVER") or DEFAULT_ADDRESS


def call_timeout(timeout: float | None = None) -> float:
    """`timeout`, or else POLICYLENS_TIMEOUT, or else 30, in seconds. 0 is no limit."""
    given = os.environ.get("POLICYLENS_TIMEOUT") or TIMEOUT_SECONDS if timeout is None else timeout
    with suppress(ValueError):
        if (seconds := float(given)) == 0 or 0.001 <= seconds <= 1e6:
            return seconds
    raise invalid(f"a timeout is 0.001 to 1,000,000 seconds, or 0 for none, not {given!r}")


def call_metadata(api_key: str | None = None) -> Metadata:
    """What every call must carry: `api_key`, or else POLICYLENS_API_KEY, if there is one."""
    key = (os.environ.get("POLICYLENS_API_KEY", "") if api_key is None else api_key).strip()
    if not (key.isascii() and key.isprintable()):  # gRPC's own refusal would quote it
        raise invalid("an API key is one line of ASCII characters")
    return (("authorization", f"Bearer {key}"),) if key else ()


def open_channel(
    library: Any,
    address: str,
    tls: bool | None,
    ca: FilePath | None,
    cert: FilePath | None,
    key: FilePath | None,
) -> Any:
    """A channel of `grpc` or `grpc.aio`. A Unix socket never has TLS."""
    if tls is None and (word := os.environ.get("POLICYLENS_TLS")):
        tls = word.lower() not in ("false", "0", "no", "off")
    ca = ca or os.environ.get("POLICYLENS_TLS_CA")
    cert = cert or os.environ.get("POLICYLENS_TLS_CLIENT_CERT")
    key = key or os.environ.get("POLICYLENS_TLS_CLIENT_KEY")
    if tls is False or address.startswith("unix:") or not (tls or ca or cert or key):
        return library.insecure_channel(address, OPTIONS)
    if bool(cert) != bool(key):
        raise invalid("mutual TLS needs both a client certificate and its key")
    # Left to itself, gRPC trusts the roots in its wheel, which lack an organisation's own.
    paths = ca or ssl.get_default_verify_paths().cafile, key, cert
    credentials = grpc.ssl_channel_credentials(*(_pem(path) if path else None for path in paths))
    return library.secure_channel(address, credentials, OPTIONS)


def _pem(path: FilePath) -> bytes:
    text = Path(path).read_bytes()
    if b"-----BEGIN " not in text:
        raise invalid(f"{path} is not a PEM file")
    return text


class Connection(Closing):
    """The channel and stubs that the calls of `Client` use."""

    _private = False  # its services are its own, and end with it
    _temporary = False  # and so does their store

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
        """Connects at the first call.

        Args:
            address: HOST:PORT. By default POLICYLENS_SERVER, or else 127.0.0.1:50051.
            api_key: By default POLICYLENS_API_KEY.
            timeout: Seconds to wait for an explanation, a get or a list; 0 is no limit. By default
                POLICYLENS_TIMEOUT, or else 30. Longer work is bounded only by keepalive.
            tls: True trusts the system's roots, and False overrides the next three. Each of
                these four is by default its variable, such as POLICYLENS_TLS_CA.
            tls_ca: PEM certificates to trust in place of the system's.
            tls_client_cert: A PEM certificate, for mutual TLS.
            tls_client_key: Its PEM key.

        Example:
            >>> client = policylens.Client("127.0.0.1:50051")
        """
        self.address, metadata = server_address(address), call_metadata(api_key)
        timeout = call_timeout(timeout)
        self._raw_channel = open_channel(
            grpc, self.address, tls, tls_ca, tls_client_cert, tls_client_key
        )
        # Give this to a generated stub to make any call of the API.
        self.channel = cast(
            grpc.Channel, _RaisingChannel(self._raw_channel, self.address, metadata, timeout)
        )
        self._inference = InferenceServiceStub(self.channel)
        self._jobs = JobServiceStub(self.channel)
        self._models = ModelServiceStub(self.channel)
        self._summarizer = SummarizerServiceStub(self.channel)
        self._training = TrainingServiceStub(self.channel)
        self._reports: weakref.WeakSet[Any] = weakref.WeakSet()
        self._closed = False

    def close(self) -> None:
        """Hangs up, ending any open call.

        Example:
            >>> client.close()
        """
        try:
            # A notebook shows a report after the `with` block, when no server can draw it.
            if not self._closed and (self._private or in_notebook()):
                for report in list(self._reports):
                    report._keep()
        finally:
            self._closed = True
            self._raw_channel.close()


@dataclass
class _RaisingChannel:
    """A channel whose calls raise PolicyLensError, and whose streams end when they are dropped."""

    channel: grpc.Channel
    address: str
    metadata: Metadata
    timeout: float

    def __getattr__(self, shape: str) -> Callable[..., Any]:
        def make(path: str, *arguments: Any, **options: Any) -> Callable[..., Any]:
            wrapper: Callable[..., Any] = self._stream if shape.endswith("_stream") else self._call
            if self.timeout and path.startswith(_STEP_STREAMS):
                wrapper = self._watched_stream
            method = getattr(self.channel, shape)(path, *arguments, **options)
            if self.timeout and is_quick(path):
                method = _with_deadline(method, self.timeout)
            return partial(wrapper, method)

        return make

    def _call(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            return method(*arguments, **self._with_key(options))
        except grpc.RpcError as error:
            raise PolicyLensError.from_rpc(error, self.address) from None

    def _stream(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
        call = method(*arguments, **self._with_key(options))
        try:
            yield from call
        except grpc.RpcError as error:
            raise PolicyLensError.from_rpc(error, self.address) from None
        finally:
            call.cancel()

    def _watched_stream(
        self,
        method: Callable[..., Any],
        request_iterator: Iterator[Any],
        *rest: Any,
        **options: Any,
    ) -> Iterator[Any]:
        watchdog = Watchdog(self.timeout)
        call = method(watchdog.requests(request_iterator), *rest, **self._with_key(options))
        try:
            yield from watchdog.replies(call)
        except grpc.RpcError as error:
            if watchdog.expired:
                raise PolicyLensError.from_timeout(self.address) from None
            raise PolicyLensError.from_rpc(error, self.address) from None
        finally:
            call.cancel()

    def _with_key(self, options: dict[str, Any]) -> dict[str, Any]:
        return options | {"metadata": (*self.metadata, *(options.get("metadata") or ()))}


def _with_deadline(method: Callable[..., Any], seconds: float) -> Callable[..., Any]:
    """A stub's caller may still give a `timeout` of its own."""
    return lambda request, timeout=seconds, **options: method(request, timeout, **options)


def all_pages(method: Callable[[Any], Any], request: Any, field: str) -> list[Any]:
    """Every item in `field` of the pages that the List call `method` gives for `request`."""
    items: list[Any] = []
    while True:
        reply = method(request)
        items += getattr(reply, field)
        if not reply.next_page_token:
            return items
        request.page_token = reply.next_page_token


def final_report(replies: Iterable[Any], on_progress: Callable[[Any], None] | None) -> Any:
    """The `report` of a long call's last reply. The earlier replies tell of its progress."""
    with given_or_shown(on_progress, stage_progress) as tell:
        for reply in replies:
            if tell and reply.HasField("progress"):
                tell(reply.progress)
    return reply.report


def upload_parts(kind: Callable[..., Request], path: FilePath, **header: Any) -> Iterator[Request]:
    """The messages, of type `kind`, that upload `path`. The first has `header` and the size."""
    file = Path(path).open("rb")  # noqa: SIM115 (here, so that a missing file fails in the caller)

    def parts() -> Iterator[Request]:
        with file:
            left = os.fstat(file.fileno()).st_size  # a Recorder may be adding to it
            yield kind(size_bytes=left, **header)
            while chunk := file.read(min(left, CHUNK_BYTES)):
                left -= len(chunk)
                yield kind(chunk=chunk)

    return parts()
