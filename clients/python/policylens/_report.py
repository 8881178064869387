"""How every result draws itself in a notebook, and is saved."""

import html
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

import grpc
from google.protobuf import json_format
from google.protobuf.message import Message

from policylens._connection import Connection, FilePath
from policylens_common.errors import PolicyLensError, invalid

ReportFormat = Literal["text", "json", "html"]
REPORT_FORMATS: dict[str, ReportFormat] = {".html": "html", ".json": "json", ".txt": "text"}
KEPT_FORMATS = ("html", "svg", "text", "json")  # of a report that outlives its client
AnyFormat = TypeVar("AnyFormat")
AnyMessage = TypeVar("AnyMessage", bound=Message)


class Report(Generic[AnyMessage]):
    """A result that has every field of its `message`, and that the server draws.

    A subclass gives `_render`, and a `__repr__` that says what was found in a few lines.
    """

    _formats: ClassVar[Mapping[str, str]] = REPORT_FORMATS  # by a file's extension
    _height = 640  # of the frame in a notebook, in pixels; the reader can drag it

    def __init__(self, message: AnyMessage, client: Connection) -> None:
        self.message, self._client = message, client
        self._kept: dict[str, bytes] = {}
        client._reports.add(self)

    def __getattr__(self, field: str) -> Any:
        if field.startswith("_") or field == "message" or not hasattr(self.message, field):
            raise AttributeError(f"a {type(self).__name__} has no {field!r}")
        return getattr(self.message, field)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.message.DESCRIPTOR.fields_by_name]

    def render(self, format: ReportFormat = "text") -> bytes:
        """The bytes of a file.

        Args:
            format: `text`, `html` or `json`.

        Example:
            >>> print(report.render().decode())
        """
        return self._rendered(format)

    def save(self, path: FilePath) -> None:
        """Writes a file. A page needs no network and no other file.

        Args:
            path: Ends in .html, .json or .txt.

        Example:
            >>> report.save("report.html")
        """
        self._save(path)

    def _render(self, format: Any, *extras: Any) -> bytes:
        raise NotImplementedError

    def _rendered(self, format: str, *extras: Any) -> bytes:
        if format not in self._formats.values():
            known = ", ".join(dict.fromkeys(self._formats.values()))
            raise invalid(f"the format must be one of {known}, not {format!r}")
        if not self._client._closed:
            return self._render(format, *extras)
        if format not in self._kept or any(extras):
            raise PolicyLensError(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"the server draws this {format} file, so ask for it before the client is closed",
            )
        return self._kept[format]

    def _save(self, path: FilePath, *extras: Any) -> None:
        Path(path).write_bytes(self._rendered(format_of(path, self._formats), *extras))

    def _keep(self) -> None:
        """The client calls this as it closes."""
        with suppress(PolicyLensError):  # it may have been deleted
            for format in KEPT_FORMATS:
                if format in self._formats.values():
                    self._kept[format] = self._render(format)

    def _repr_html_(self) -> str:
        """The page, in a frame that keeps its styles and scripts from the notebook's.

        Viewers such as GitHub's drop the frame, so the text follows it.
        """
        text = f"<pre>{html.escape(repr(self))}</pre>"
        try:
            page = self._rendered("html").decode()
        except PolicyLensError as error:
            return f"{text}<pre>Its page cannot be drawn: {html.escape(str(error))}</pre>"
        return (
            f'<div style="height: {self._height}px; resize: vertical; overflow: hidden">'
            f'<iframe title="{type(self).__name__}" sandbox="allow-scripts" '
            f'style="width: 100%; height: 100%; border: 0" srcdoc="{html.escape(page)}"></iframe>'
            f"</div><details><summary>As text</summary>{text}</details>"
        )


def format_of(path: FilePath, formats: Mapping[str, AnyFormat]) -> AnyFormat:
    """The one of `formats` that the extension of `path` names."""
    suffix = Path(path).suffix.lower()
    if suffix not in formats:
        raise invalid(f"{path}: the name must end in one of {', '.join(formats)}")
    return formats[suffix]


def as_json(message: Message) -> bytes:
    text = json_format.MessageToJson(message, always_print_fields_with_no_presence=True)
    return f"{text}\n".encode()
