"""The one place where exceptions become gRPC statuses."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

import grpc
from google.rpc import code_pb2, error_details_pb2, status_pb2
from grpc_status import rpc_status

from policylens_server import errors

log = logging.getLogger(__name__)
CODES: dict[type[Exception], int] = {
    errors.InvalidInputError: code_pb2.INVALID_ARGUMENT,
    errors.NotFoundError: code_pb2.NOT_FOUND,
    errors.AlreadyExistsError: code_pb2.ALREADY_EXISTS,
    errors.LimitError: code_pb2.RESOURCE_EXHAUSTED,
    errors.PreconditionError: code_pb2.FAILED_PRECONDITION,
    errors.CorruptDataError: code_pb2.DATA_LOSS,
    errors.UnavailableError: code_pb2.UNAVAILABLE,
}
MAX_MESSAGE_BYTES = 1500  # a status travels twice, escaped, in trailers of at most 8 kB


def status_of(error: Exception) -> status_pb2.Status:
    code = next((code for kind, code in CODES.items() if isinstance(error, kind)), None)
    message = " ".join(str(error).splitlines()).encode(errors="replace")
    if code is None:
        log.error("unexpected failure", exc_info=error)
        code, message = code_pb2.INTERNAL, b"the server failed; its log has the cause"
    status = status_pb2.Status(
        code=code, message=message[:MAX_MESSAGE_BYTES].decode(errors="ignore")
    )
    reason = error_details_pb2.ErrorInfo(reason=code_pb2.Code.Name(code), domain="policylens")
    status.details.add().Pack(reason)
    return status


class StatusInterceptor(grpc.aio.ServerInterceptor):
    """Lets servicers simply raise. A unary method written with plain `def` runs in a thread."""

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None:
            return None
        shape = "_".join(
            "stream" if streaming else "unary"
            for streaming in (handler.request_streaming, handler.response_streaming)
        )
        guard = _guard_stream if handler.response_streaming else _guard_unary
        return handler._replace(**{shape: guard(getattr(handler, shape))})


def _guard_unary(method: Callable[..., Any]) -> Callable[..., Any]:
    async def guarded(request: Any, context: Any) -> Any:
        try:
            if inspect.iscoroutinefunction(method):
                return await method(request, context)
            return await asyncio.to_thread(method, request, context)
        except grpc.aio.AbortError:
            raise
        except Exception as error:
            await context.abort_with_status(rpc_status.to_status(status_of(error)))

    return guarded


def _guard_stream(method: Callable[..., Any]) -> Callable[..., Any]:
    if not inspect.isasyncgenfunction(method):  # it writes to its context instead of yielding
        return _guard_unary(method)

    async def guarded(request: Any, context: Any) -> AsyncIterator[Any]:
        try:
            async with aclosing(method(request, context)) as replies:
                async for reply in replies:
                    yield reply
        except grpc.aio.AbortError:
            raise
        except Exception as error:
            await context.abort_with_status(rpc_status.to_status(status_of(error)))

    return guarded
