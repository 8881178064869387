"""A graph as DOT, and as the SVG and PNG that Graphviz draws from it."""

import functools
import html
import importlib
import math
import os
import re
import tempfile
import textwrap
import threading
from collections.abc import Mapping, Sequence
from types import ModuleType

from policylens.v1 import summary_pb2 as pb
from policylens_common.display import percent
from policylens_server.render.graph_view import GraphView

INK, QUIET, LINE, CRITICAL = "#1c2330", "#566070", "#7c8696", "#b8330a"
ON_TINT = "#10151f"  # not INK, which a dark page replaces
FONT = "Arial"  # Graphviz knows its widths even where no font is installed
LINE_LENGTH = 32
PNG_DPI = 144
PNG_INCHES = 30  # a larger graph is scaled down

Marks = Mapping[int, Sequence[str]]  # warnings, by node

_graphviz = threading.Lock()  # it keeps its state in globals


def inline_svg(
    summary: pb.Summary, prefix: str, size: pb.GraphSize | None = None, marks: Marks | None = None
) -> str:
    """The graph alone, to embed in a page. `prefix` must be a valid id, unique in the page.

    Node 3 is the group with id `{prefix}-node-3` and classes `node` and `{prefix}-node`; its
    outline is the group's `path`. graph.css sizes it, and colours it for a dark page.
    """
    svg = draw(to_dot(GraphView(summary, size), prefix, False, marks), "svg").decode()
    svg = re.sub(r'<svg width="(\d+)pt" height="\d+pt"', r'<svg style="--width: \1px"', svg)
    return re.sub(r"<!--.*?-->\n|<title>.*?</title>\n", "", svg[svg.index("<svg") :], flags=re.S)


def draw(dot: str, kind: str) -> bytes:
    with _graphviz:
        graph = _load_graphviz().AGraph(string=dot)
        if kind == "png":
            graph.graph_attr.update(dpi=PNG_DPI, size=PNG_INCHES)
        try:
            drawn = bytes(graph.draw(format=kind, prog="dot"))
        finally:
            graph.close()
    if kind == "svg":  # for a browser without that font
        return drawn.replace(b'font-family="Arial"', b'font-family="Arial,Helvetica,sans-serif"')
    return drawn


@functools.cache
def _load_graphviz() -> ModuleType:
    """Loads pygraphviz, hiding its Fontconfig's warnings about the system's newer files."""
    module = importlib.import_module("pygraphviz")
    with tempfile.TemporaryFile() as captured, os.fdopen(os.dup(2), "wb") as stderr:
        os.dup2(captured.fileno(), 2)
        try:
            module.AGraph(string=f'graph {{ a [fontname="{FONT}"] }}').layout("dot")
        finally:
            os.dup2(stderr.fileno(), 2)
        captured.seek(0)
        stderr.writelines(line for line in captured if not line.startswith(b"Fontconfig warning"))
    return module


def to_dot(
    view: GraphView, prefix: str = "graph", captioned: bool = True, marks: Marks | None = None
) -> str:
    """With `marks`, it is their nodes that stand out, and not the critical ones."""
    lines = [
        f'graph [id="{prefix}" fontname="{FONT}" bgcolor=white pad=0.2 nodesep=0.4 ranksep=0.3]',
        f'node [fontname="{FONT}" fontsize=13 fontcolor="{INK}" color="{LINE}" shape=box]',
        f'edge [fontname="{FONT}" fontsize=12 fontcolor="{INK}" color="{LINE}" arrowsize=0.8]',
    ]
    if captioned:
        lines.append(f"graph [label=<{_caption(view)}> labelloc=t]")
    pill = 'style="rounded,filled" height=0.36 margin="0.16,0.06" penwidth=0 fontcolor=white'
    lines.append(f'start [id="{prefix}-start" label=<<b>Start</b>> {pill} fillcolor="{INK}"]')
    for node in view.nodes:
        critical = node.critical and marks is None
        warnings = marks.get(node.id, []) if marks else []
        outline = f'color="{CRITICAL}" penwidth=3' if critical or warnings else "penwidth=1.2"
        box = _box(view, node, critical, warnings)
        lines.append(
            f'n{node.id} [id="{prefix}-node-{node.id}" class="{prefix}-node" {outline} '
            f'margin="0.1,0.05" style="rounded,filled" fillcolor=white label=<{box}>]'
        )
    for index, label in enumerate(view.outcomes.values()):
        words = f"<b>{_escape(label[:1].upper() + label[1:]) or ' '}</b>"
        lines.append(
            f'end{index} [id="{prefix}-end-{index}" label=<{words}> {pill} fillcolor="{INK}"]'
        )
    busiest = max((arrow.count for arrow in view.drawn), default=1)
    for arrow in view.drawn:
        width = 0.8 + 2 * math.sqrt(arrow.count / busiest)
        words = _padded(_phrases(view.caption(arrow), 18))
        lines.append(
            f"{view.ids[arrow.source]} -> {view.ids[arrow.target]} "
            f"[label=<{words}> penwidth={width:.1f} weight={1 + round(4 * arrow.count / busiest)}]"
        )
    return "digraph policy {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _box(view: GraphView, node: pb.GraphNode, critical: bool, warnings: Sequence[str]) -> str:
    heading = f"{node.id} · {percent(node.step_count / view.steps)} of steps"
    heading = f'<font point-size="11" color="{QUIET}">{_escape(heading)}</font>'
    if critical:
        heading += f'<font point-size="11" color="{CRITICAL}"><b> · CRITICAL</b></font>'
    rows = [f"<td>{heading}</td>"]
    for warning in warnings:
        words = f'<font color="white"><b>{_padded(_wrap(warning, LINE_LENGTH))}</b></font>'
        rows.append(f'<td bgcolor="{CRITICAL}" cellpadding="3">{words}</td>')
    clauses = view.clauses(node)
    for index, clause in enumerate(clauses, 1):
        words = "<br/>".join(_phrases(clause + "," * (index < len(clauses)), LINE_LENGTH))
        rows.append(f'<td cellpadding="0"><font point-size="14">{words}</font></td>')
    rows.append('<td height="3" cellpadding="0"></td>')
    for rank, (colour, caption) in enumerate(view.main_actions(node)):
        words = _padded(_wrap(caption, LINE_LENGTH))
        words = f'<font point-size="11">{words}</font>' if rank else f"<b>{words}</b>"
        words = f'<font color="{ON_TINT}">{words}</font>'
        rows.append(f'<td bgcolor="{colour}" cellpadding="{2 if rank else 4}">{words}</td>')
    if node.amounts and not view.summary.parts:
        words = "<br/>".join(_wrap(", ".join(view.amounts(node)), LINE_LENGTH))
        rows.append(f'<td><font point-size="11" color="{QUIET}">{words}</font></td>')
    return _table(rows)


def _caption(view: GraphView) -> str:
    def row(text: str, size: int, colour: str, width: int) -> str:
        words = "<br/>".join(_wrap(text, width))
        return f'<td><font point-size="{size}" color="{colour}">{words}</font></td>'

    notes = [view.verdict(), " ".join(view.legend())]
    rows = [row(view.title, 20, INK, 45), *(row(note, 12, QUIET, 80) for note in notes)]
    return _table([*rows, '<td height="10"></td>'])


def _table(cells: list[str]) -> str:
    rows = "".join(f"<tr>{cell}</tr>" for cell in cells)
    return f'<table border="0" cellspacing="2" cellpadding="1">{rows}</table>'


def _padded(lines: list[str]) -> str:
    return "<br/>".join(f"&#160;{line}&#160;" for line in lines)


def _phrases(text: str, width: int) -> list[str]:
    """Lines that break where a reader would pause, if they can."""
    if len(text) > width:
        for pause in (r" (?=\()", r" (?=between|from)", r" (?=or )", r"(?<=anything but) "):
            if len(parts := re.split(pause, text[:500], maxsplit=1)) == 2 and len(parts[0]) > 2:
                return [line for part in parts for line in _phrases(part, width)]
    return _wrap(text, width)


def _wrap(text: str, width: int) -> list[str]:
    """Escaped lines of about equal length. Graphviz refuses an empty one."""
    text = text if len(text) <= 500 else text[:499] + "…"
    lines = textwrap.wrap(text, width, break_on_hyphens=False) or [" "]
    even = textwrap.wrap(
        text, len(text) // len(lines) + 4, break_long_words=False, break_on_hyphens=False
    )
    fits = len(even) == len(lines) and max(map(len, even)) <= width
    return [_escape(line) for line in (even if fits else lines)]


def _escape(text: str) -> str:
    # Graphviz expands \N and its like even in HTML labels, and unescapes `&lt;` written as text
    # a second time; an invisible joiner stops that.
    text = re.sub(r"&(?=#?\w*;)", "&\u2060", text).replace("\\", "\\\\")
    return html.escape(text, quote=False).replace("[", "&#91;").replace("]", "&#93;")
