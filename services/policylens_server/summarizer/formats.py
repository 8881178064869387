"""A summary, a diagnosis or a comparison in the format that a request asks for."""

from collections.abc import Mapping

from google.protobuf import json_format

from policylens.v1.diagnosis_pb2 import Diagnosis, StepView
from policylens.v1.summarizer_pb2 import RenderDiagnosisRequest
from policylens.v1.summarizer_pb2 import RenderSummaryRequest as Request
from policylens.v1.summary_pb2 import Comparison, Summary
from policylens_server.errors import InvalidInputError
from policylens_server.render.comparison_report import comparison_page, comparison_text
from policylens_server.render.diagnosis_report import diagnosis_page, diagnosis_text
from policylens_server.render.graph_picture import draw, to_dot
from policylens_server.render.graph_report import to_html
from policylens_server.render.graph_text import to_graphml, to_mermaid, to_text
from policylens_server.render.graph_view import GraphView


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
    diagnosis: Diagnosis,
    kind: RenderDiagnosisRequest.Format.ValueType,
    steps: Mapping[int, StepView],
) -> bytes:
    match kind:
        case RenderDiagnosisRequest.FORMAT_UNSPECIFIED | RenderDiagnosisRequest.FORMAT_TEXT:
            return diagnosis_text(diagnosis).encode()
        case RenderDiagnosisRequest.FORMAT_JSON:
            return _json(diagnosis)
        case RenderDiagnosisRequest.FORMAT_HTML:
            return diagnosis_page(diagnosis, steps).encode()
    raise InvalidInputError(f"there is no format {kind}")


def render_comparison(
    comparison: Comparison, kind: RenderDiagnosisRequest.Format.ValueType
) -> bytes:
    match kind:
        case RenderDiagnosisRequest.FORMAT_UNSPECIFIED | RenderDiagnosisRequest.FORMAT_TEXT:
            return comparison_text(comparison).encode()
        case RenderDiagnosisRequest.FORMAT_JSON:
            return _json(comparison)
        case RenderDiagnosisRequest.FORMAT_HTML:
            return comparison_page(comparison).encode()
    raise InvalidInputError(f"there is no format {kind}")


def _json(message: Summary | Diagnosis | Comparison) -> bytes:
    text = json_format.MessageToJson(message, always_print_fields_with_no_presence=True)
    return f"{text}\n".encode()
