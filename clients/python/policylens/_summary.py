"""A policy graph, as the client returns it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from google.protobuf import json_format

from policylens._connection import Connection, FilePath
from policylens._report import Report
from policylens.v1 import summary_pb2
from policylens.v1.summarizer_pb2 import RenderSummaryRequest
from policylens_common.errors import PolicyLensError, invalid
from policylens_common.graphs import action_in_words, to_networkx, typical_rows

Format = Literal["text", "json", "svg", "png", "html", "dot", "mermaid", "graphml"]
Pictures = Mapping[int, bytes]  # PNG frames, by row of the trace
FORMATS: dict[str, Format] = {
    ".json": "json",
    ".svg": "svg",
    ".png": "png",
    ".html": "html",
    ".txt": "text",
    ".dot": "dot",
    ".gv": "dot",
    ".mmd": "mermaid",
    ".mermaid": "mermaid",
    ".graphml": "graphml",
}


class Summary(Report[summary_pb2.Summary]):
    """A policy graph. It has every field of its `message`: `nodes`, `fidelity` and more."""

    _formats = FORMATS
    _height = 760

    @property
    def typical_rows(self) -> list[int]:
        """The rows of the trace whose frames the HTML report can show."""
        return typical_rows(self.message)

    def render(self, format: Format = "text", pictures: Pictures | None = None) -> bytes:
        """The bytes of a file.

        Args:
            format: `text`, `json`, `svg`, `png`, `html`, `dot`, `mermaid` or `graphml`.
            pictures: PNGs by row of the trace, for `html` to show with each node.

        Example:
            >>> print(summary.render("mermaid").decode())
        """
        return self._rendered(format, pictures)

    def save(self, path: FilePath, pictures: Pictures | None = None) -> None:
        """Writes a file. A page needs no network and no other file.

        Args:
            path: Ends in .html, .svg, .png, .json, .txt, .dot, .mmd or .graphml.
            pictures: As for `render`.

        Example:
            >>> summary.save("graph.html")
        """
        self._save(path, pictures)

    def to_networkx(self) -> Any:
        """The graph as a networkx graph, with its nodes and outcomes. Needs networkx.

        Example:
            >>> summary.to_networkx().edges(data="probability")
        """
        return to_networkx(self.message)

    def __repr__(self) -> str:
        lines = [
            f"  {n.id}: {n.label} -> {action_in_words(self.message, n)}" for n in self.message.nodes
        ]
        return "\n".join([f"Summary of {self.message.display_name}", *lines])

    def _render(self, format: Format, pictures: Pictures | None = None) -> bytes:
        return draw_summary(self._client, format, pictures, summary=self.message)

    def _repr_svg_(self) -> str | None:
        """For viewers that show no HTML, such as a notebook's export to PDF."""
        try:
            return self.render("svg").decode()
        except PolicyLensError:
            return None


def draw_summary(
    client: Connection, format: Format, pictures: Pictures | None, **which: Any
) -> bytes:
    """`which` is the `summary` itself, or its `name`."""
    kind = RenderSummaryRequest.Format.Value(f"FORMAT_{format.upper()}")
    request = RenderSummaryRequest(format=kind, pictures=pictures, **which)
    return b"".join(reply.chunk for reply in client._summarizer.RenderSummary(request))


def read_summary(path: FilePath) -> summary_pb2.Summary:
    """Reads a summary's JSON file, ignoring any field that a later release has added."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        message = json_format.Parse(text, summary_pb2.Summary(), ignore_unknown_fields=True)
    except (json_format.ParseError, UnicodeDecodeError) as error:
        raise invalid(f"{path} is not a summary's JSON: {str(error)[:200]}") from None
    if not message.format_version:
        raise invalid(f"{path} is not a summary's JSON: it has no formatVersion")
    return message
