"""What surrounds every call: its key, its limits, its status and its record."""

import asyncio
import inspect
import logging
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Any

import grpc
from grpc_status import rpc_status

from policylens_server.errors import LimitError, RefusedError
from policylens_server.rpc.access import CALLER, Access, Caller
from policylens_server.rpc.call import Call
from policylens_server.rpc.scopes import OPEN, scopes_allowing
from policylens_server.settings import Settings
from policylens_server.statuses import status_of
from policylens_server.storage.receipts import OWNER
from policylens_server.telemetry import logs, metrics

if TYPE_CHECKING:
    from policylens_server.telemetry.tracing import Tracing

log = logging.getLogger(__name__)
REQUEST_ID = "x-request-id"
USABLE_ID = re.compile(r"[\w.:-]{1,64}", re.ASCII)


class Interceptor(grpc.aio.ServerInterceptor):
    """Lets servicers simply raise. A unary method written with plain `def` runs in a thread."""

    def __init__(self, access: Access, settings: Settings, tracing: "Tracing | None") -> None:
        self.access, self.settings, self.tracing = access, settings, tracing
        self.open_calls = 0

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        handler = await continuation(handler_call_details)
        method = handler_call_details.method.removeprefix("/")
        if handler is None or method.startswith(OPEN):
            return handler
        headers = dict(handler_call_details.invocation_metadata)
        caller = Caller("unknown", scopes=())
        try:
            caller = self.access.identify(headers.get("authorization", ""))
            caller.require(*scopes_allowing(method))
            caller.count_call()
            if self.open_calls >= self.settings.max_open_calls:
                raise LimitError(f"the server is at its limit of {self.open_calls} open calls")
        except RefusedError as error:
            handler = grpc.stream_stream_rpc_method_handler(partial(_refuse, error))
        # Requests come as a stream of bytes, whatever the method's shape. Otherwise gRPC would read
        # one before its key is checked, and end a call with a bad one before it is logged.
        guard = grpc.stream_unary_rpc_method_handler
        if handler.response_streaming:
            guard = grpc.stream_stream_rpc_method_handler
        run = partial(self._run, handler, method, headers, caller)
        return guard(run, response_serializer=handler.response_serializer)

    async def _run(
        self,
        handler: Any,
        method: str,
        headers: Mapping[str, str],
        caller: Caller,
        _: object,
        context: Any,
    ) -> Any:
        request_id = headers.get(REQUEST_ID, "")
        if not USABLE_ID.fullmatch(request_id):
            request_id = secrets.token_hex(8)
        span = self.tracing and self.tracing.begin(method, headers, request_id)
        trace = {"trace_id": f"{span.get_span_context().trace_id:032x}"} if span else {}
        logs.tag(request_id=request_id, **trace)
        CALLER.set(caller)
        OWNER.set(caller.identity)
        trailers = ((REQUEST_ID, request_id),)
        context.set_trailing_metadata(trailers)
        started, code = time.perf_counter(), "CANCELLED"
        self.open_calls += 1
        metrics.OPEN_CALLS.add(1, method)
        try:
            call = Call(context, handler.request_deserializer, self.settings.max_message_bytes)
            reply = await _invoke(handler, call)
            code = "OK"
            return reply
        except grpc.aio.BaseError:  # the caller has gone, which gRPC would log as a fault
            raise asyncio.CancelledError from None
        except Exception as error:
            status = rpc_status.to_status(status_of(error))
            code = status.code.name
            await _abort(context, status, trailers)
        finally:
            seconds = time.perf_counter() - started
            self.open_calls -= 1
            metrics.OPEN_CALLS.add(-1, method)
            metrics.CALLS.add(1, method, code)
            metrics.CALL_SECONDS.observe(seconds, method)
            fields = {"method": method, "code": code, "seconds": seconds, "caller": caller.name}
            log.info(
                "%s %s in %.1f ms for %s", method, code, seconds * 1e3, caller.name, extra=fields
            )
            if self.tracing and span:
                self.tracing.end(span, code)


async def _invoke(handler: Any, call: Call) -> Any:
    if handler.request_streaming:
        behaviour, request = handler.stream_unary or handler.stream_stream, call.requests()
    else:
        behaviour, request = handler.unary_unary or handler.unary_stream, await call.only_request()
    if inspect.iscoroutinefunction(behaviour):
        return await behaviour(request, call)
    if not inspect.isasyncgenfunction(behaviour):
        return await asyncio.to_thread(behaviour, request, call)
    async with aclosing(behaviour(request, call)) as replies:
        async for reply in replies:
            await call.write(reply)
    return None


async def _abort(context: Any, status: Any, trailers: tuple[tuple[str, str], ...]) -> None:
    try:
        await context.abort(status.code, status.details, (*status.trailing_metadata, *trailers))
    except grpc.aio.InternalError:  # the caller has gone meanwhile
        raise asyncio.CancelledError from None


async def _refuse(error: RefusedError, request: object, context: object) -> None:
    raise error
