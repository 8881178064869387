"""A summary as one HTML page that needs no network."""

import base64
from collections.abc import Mapping

from policylens.v1 import summary_pb2 as pb
from policylens_server.errors import InvalidInputError
from policylens_server.render.graph_picture import inline_svg
from policylens_server.render.graph_view import METHODS, SOURCES, GraphView
from policylens_server.render.pages import render_template

FEATURES_SHOWN = 40


def to_html(summary: pb.Summary, pictures: Mapping[int, bytes]) -> str:
    """`pictures` are PNGs by trace row, shown with the typical steps of those rows."""
    for row, picture in pictures.items():
        if not picture.startswith(b"\x89PNG\r\n\x1a\n"):
            raise InvalidInputError(f"the picture for row {row} is not a PNG")
    sizes = {len(size.nodes): size for size in summary.sizes if size.nodes}
    graphs = [
        (GraphView(summary, size), inline_svg(summary, f"size{count}", size))
        for count, size in sorted({**sizes, len(summary.nodes): None}.items(), key=lambda x: x[0])
    ]
    return render_template(
        "graph_report.html",
        summary=summary,
        chosen=GraphView(summary),
        graphs=graphs,
        method=METHODS.get(summary.method, "an unknown method"),
        source=SOURCES.get(summary.fidelity.source, "other steps"),
        by_gap=summary.criticality_measure == pb.CRITICALITY_MEASURE_Q_GAP,
        features=summary.features[:FEATURES_SHOWN],
        pictures={row: base64.b64encode(png).decode() for row, png in pictures.items()},
    )
