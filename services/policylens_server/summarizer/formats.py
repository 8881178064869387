"""A stored report in the format that a request asks for."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

from google.protobuf import json_format

from policylens.v1.check_pb2 import Check
from policylens.v1.diagnosis_pb2 import Diagnosis, StepView
from policylens.v1.summarizer_pb2 import RenderDiagnosisRequest
from policylens.v1.summarizer_pb2 import RenderSummaryRequest as Request
from policylens.v1.summary_pb2 import Comparison, Summary
from policylens_server.errors import InvalidInputError
from policylens_server.render.check_report import check_page, check_text
from policylens_server.render.comparison_report import comparison_page, comparison_text
from policylens_server.render.diagnosis_report import diagnosis_page, diagnosis_text
from policylens_server.render.graph_picture import draw, to_dot
from policylens_server.render.graph_report import to_html
from policylens_server.render.graph_text import to_graphml, to_mermaid, to_text
from policylens_server.render.graph_view import GraphView
from policylens_server.summarizer.reports import Report

ReportFormat: TypeAlias = "RenderDiagnosisRequest.Format.ValueType"


def render(
    summary: Summary, kind: Request.Format.ValueType, pictures: Mapping[int, bytes], nodes: int = 0
) -> bytes:
    match kind:
        case Request.FORMAT_UNSPECIFIED | Request.FORMAT_TEXT:
            return to_text(summary).encode()
        case Request.FORMAT_JSON:
            return _json(summary)
        case Request.FORMAT_SVG:
            return draw(to_dot(GraphView(summary)), "svg")
        case Request.FORMAT_PNG:
            return draw(to_dot(GraphView(summary)), "png")
        case Request.FORMAT_HTML:
            return to_html(summary, pictures, nodes=nodes).encode()
        case Request.FORMAT_DOT:
            return to_dot(GraphView(summary)).encode()
        case Request.FORMAT_MERMAID:
            return to_mermaid(summary).encode()
        case Request.FORMAT_GRAPHML:
            return to_graphml(summary).encode()
    raise InvalidInputError(f"there is no format {kind}")


def render_diagnosis(
    diagnosis: Diagnosis, kind: ReportFormat, steps: Mapping[int, StepView]
) -> bytes:
    return _report(diagnosis, kind, diagnosis_text, partial(diagnosis_page, steps=steps))


def render_comparison(comparison: Comparison, kind: ReportFormat) -> bytes:
    return _report(comparison, kind, comparison_text, comparison_page)


def render_check(check: Check, kind: ReportFormat) -> bytes:
    return _report(check, kind, check_text, check_page)


def _report(
    report: Report, kind: ReportFormat, text: Callable[[Report], str], page: Callable[[Report], str]
) -> bytes:
    match kind:
        case RenderDiagnosisRequest.FORMAT_UNSPECIFIED | RenderDiagnosisRequest.FORMAT_TEXT:
            return text(report).encode()
        case RenderDiagnosisRequest.FORMAT_JSON:
            return _json(report)
        case RenderDiagnosisRequest.FORMAT_HTML:
            return page(report).encode()
    raise InvalidInputError(f"there is no format {kind}")


def _json(message: Report) -> bytes:
    text = json_format.MessageToJson(message, always_print_fields_with_no_presence=True)
    return f"{text}\n".encode()
