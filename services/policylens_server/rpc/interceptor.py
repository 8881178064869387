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
from policylens_server.rpc.scopes import OPEN, scopes_allowing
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

    def __init__(self, access: Access, max_open_calls: int, tracing: "Tracing | None") -> None:
        self.access, self.max_open_calls, self.tracing = access, max_open_calls, tracing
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
            if self.open_calls >= self.max_open_calls:
                raise LimitError(f"the server is at its limit of {self.open_calls} open calls")
        except RefusedError as error:
            # As a stream, whatever its real shape, so that gRPC does not read the request first.
            handler = grpc.stream_stream_rpc_method_handler(partial(_refuse, error))
        shape = "_".join(
            "stream" if streaming else "unary"
            for streaming in (handler.request_streaming, handler.response_streaming)
        )
        guarded = partial(self._run, getattr(handler, shape), method, headers, caller)
        return handler._replace(**{shape: guarded})

    async def _run(
        self,
        behaviour: Callable[..., Any],
        method: str,
        headers: Mapping[str, str],
        caller: Caller,
        request: Any,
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
            reply = await _invoke(behaviour, request, context)
            code = "OK"
            return reply
        except grpc.aio.BaseError:  # the caller has gone, or the servicer has set a status itself
            raise
        except Exception as error:
            status = rpc_status.to_status(status_of(error))
            code = status.code.name
            await context.abort(status.code, status.details, (*status.trailing_metadata, *trailers))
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


async def _invoke(behaviour: Callable[..., Any], request: Any, context: Any) -> Any:
    if inspect.iscoroutinefunction(behaviour):
        return await behaviour(request, context)
    if not inspect.isasyncgenfunction(behaviour):
        return await asyncio.to_thread(behaviour, request, context)
    async with aclosing(behaviour(request, context)) as replies:
        async for reply in replies:
            await context.write(reply)
    return None


async def _refuse(error: RefusedError, request: object, context: object) -> None:
    raise error
