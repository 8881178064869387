"""A summary as one HTML page that needs no network."""

from collections.abc import Mapping, Sequence

import numpy as np

from policylens.v1 import summary_pb2 as pb
from policylens_server.analysis.caps.locate import locate
from policylens_server.render.graph_picture import inline_svg
from policylens_server.render.graph_view import METHODS, SOURCES, GraphView, png_in_base64
from policylens_server.render.pages import render_template

FEATURES_SHOWN = 40


def to_html(
    summary: pb.Summary,
    pictures: Mapping[int, bytes],
    key: Sequence[tuple[str, str]] = (),
    nodes: int = 0,
) -> str:
    """`pictures` are PNGs by trace row, shown with the typical steps of those rows.

    `key` names the colours that are drawn on them. It opens at the size with so many `nodes`, if
    there is one.
    """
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
        opening=nodes if nodes in sizes else len(summary.nodes),
        method=METHODS.get(summary.method, "an unknown method"),
        source=SOURCES.get(summary.fidelity.source, "other steps"),
        by_gap=summary.criticality_measure == pb.CRITICALITY_MEASURE_Q_GAP,
        features=summary.features[:FEATURES_SHOWN],
        key=key,
        pictures={row: png_in_base64(png, row) for row, png in pictures.items()},
        nodes_by_row=_nodes_by_row(summary, list(sizes.values())),
    )


def _nodes_by_row(summary: pb.Summary, sizes: Sequence[pb.GraphSize]) -> dict[int, dict[int, int]]:
    """By size, each typical step's node. The page keeps a selection as the slider moves."""
    graphs: list[pb.Summary | pb.GraphSize] = [*sizes, summary]
    steps = {s.row: s.state for g in graphs for node in g.nodes for s in node.typical_steps[:1]}
    states = np.reshape(list(steps.values()), (len(steps), len(summary.features)))
    nodes_by_row = {}
    for graph in filter(lambda graph: graph.tree and steps, graphs):
        sized = pb.Summary(features=summary.features, nodes=graph.nodes, tree=graph.tree)
        nodes = locate(sized, states)[0].tolist()
        nodes_by_row[len(graph.nodes)] = dict(zip(steps, nodes, strict=True))
    return nodes_by_row
