"""A page that the server made: shown in a frame, or saved."""

import io
import re
from pathlib import Path

from flask import Response, request, send_file

# A report is the server's work, so its scripts get an origin of their own.
POLICY = "sandbox allow-scripts; frame-ancestors 'self'"
INSIDE = Path(__file__).with_name("static") / "inside_frame.js"


def wants_report() -> bool:
    """Whether the request is for the server's page, and not the console's around it."""
    return "report" in request.args or "save" in request.args


def report(html: bytes, title: str) -> Response:
    if "save" in request.args:
        name = re.sub(r"[^\w@]+", "-", title).strip("-")[:80] or "report"
        response = send_file(io.BytesIO(html), as_attachment=True, download_name=f"{name}.html")
    else:
        response = Response(html + b"<script>" + INSIDE.read_bytes() + b"</script>")
    response.headers["Content-Security-Policy"] = POLICY
    return response
