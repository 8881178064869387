"""OpenTelemetry spans, one for each call. Only a server with a collector imports this."""

import os
from collections.abc import Mapping

from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode

# OpenTelemetry's conventions count only these against a server.
FAULTS = ("UNKNOWN", "DEADLINE_EXCEEDED", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS")
EXPORT_SECONDS = 3  # also the most that a dead collector adds to a shutdown


class Tracing:
    """The SDK is used directly, because the ready-made gRPC instrumentation expects every
    streaming method to be a generator, and would add its own layer to each frame.
    """

    def __init__(self, endpoint: str) -> None:
        name = os.environ.get("OTEL_SERVICE_NAME", "policylens")
        provider = TracerProvider(resource=Resource.create({"service.name": name}))
        exporter = OTLPSpanExporter(endpoint, timeout=EXPORT_SECONDS)
        provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = provider.get_tracer("policylens")

    def begin(self, method: str, headers: Mapping[str, str], request_id: str) -> Span:
        attributes = {"rpc.system.name": "grpc", "rpc.method": method, "request.id": request_id}
        parent = propagate.extract(headers)
        return self._tracer.start_span(method, parent, SpanKind.SERVER, attributes)

    def end(self, span: Span, code: str) -> None:
        span.set_attribute("rpc.response.status_code", code)
        if code in FAULTS:
            span.set_status(StatusCode.ERROR)
        span.end()
