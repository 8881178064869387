"""A policy graph, as the client returns it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from google.protobuf import json_format

from policylens._connection import FilePath
from policylens.v1 import summary_pb2
from policylens_common.errors import invalid
from policylens_common.graphs import action_in_words, to_networkx, typical_rows

Format = Literal["text", "json", "svg", "png", "html", "dot", "mermaid", "graphml"]
AnyFormat = TypeVar("AnyFormat")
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


class Summary:
    """Has every field of its `message`: `nodes`, `edges`, `fidelity` and the rest.

    The server draws it, so `render` and `save` need its client to be open still.
    """

    def __init__(
        self, message: summary_pb2.Summary, render: Callable[[Format, Pictures | None], bytes]
    ) -> None:
        self.message, self._render = message, render

    def __getattr__(self, field: str) -> Any:
        if field not in summary_pb2.Summary.DESCRIPTOR.fields_by_name:
            raise AttributeError(f"a summary has no {field!r}")
        return getattr(self.message, field)

    @property
    def typical_rows(self) -> list[int]:
        """The rows of the trace whose frames the HTML report can show."""
        return typical_rows(self.message)

    def render(self, format: Format = "text", pictures: Pictures | None = None) -> bytes:
        """The bytes of a file. `pictures` are PNGs by row of the trace, for `html` to show."""
        return self._render(format, pictures)

    def save(self, path: FilePath, pictures: Pictures | None = None) -> None:
        """Writes `render`'s bytes to `path`, whose extension picks the format."""
        Path(path).write_bytes(self.render(format_of(path, FORMATS), pictures))

    def to_networkx(self) -> Any:
        """The graph as a networkx graph, with its nodes and outcomes. Needs networkx."""
        return to_networkx(self.message)

    def __repr__(self) -> str:
        lines = [
            f"  {n.id}: {n.label} -> {action_in_words(self.message, n)}" for n in self.message.nodes
        ]
        return "\n".join([f"Summary of {self.message.display_name}", *lines])

    def _repr_svg_(self) -> str | None:
        """For notebooks, which fall back on the text if the client has been closed."""
        try:
            return self.render("svg").decode()
        except ValueError:
            return None


def format_of(path: FilePath, formats: Mapping[str, AnyFormat]) -> AnyFormat:
    """The one of `formats` that the extension of `path` names."""
    suffix = Path(path).suffix.lower()
    if suffix not in formats:
        raise invalid(f"{path}: the name must end in one of {', '.join(formats)}")
    return formats[suffix]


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
