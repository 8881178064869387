"""Reads forms. Nothing that a user types is ever taken for a path on this machine."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from flask import request

from policylens import PolicyLensError

MAX_UPLOAD_BYTES = 2 * 2**30
MAX_TEXT_BYTES = 2**20
Go = dict[str, str]


class FieldError(Exception):
    """Its message is shown beside the form's `field`."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


def go(address: str) -> Go:
    """The answer to a form that has succeeded."""
    return {"go": address}


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Shows the server's refusal beside `field`."""
    try:
        yield
    except PolicyLensError as error:
        raise FieldError(field, error.message) from None


def text(field: str) -> str:
    return request.form.get(field, "").replace("\r\n", "\n").strip()


def whole_number(field: str, least: int = 0, most: int = 2**31 - 1) -> int | None:
    if not (given := text(field).replace(",", "")):
        return None
    if not (given.isdecimal() and len(given) < 20 and least <= int(given) <= most):
        raise FieldError(field, f"give a whole number from {least:,} to {most:,}")
    return int(given)


def text_file(field: str) -> str:
    """The content of an uploaded file; empty if none was chosen."""
    content = given.read(MAX_TEXT_BYTES + 1) if (given := request.files.get(field)) else b""
    if len(content) > MAX_TEXT_BYTES:
        raise FieldError(field, "the file is over 1 MiB, the limit")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FieldError(field, "the file is not UTF-8 text: save it as UTF-8") from None


@contextmanager
def uploaded(field: str) -> Iterator[Path]:
    """The file in a folder of its own. It keeps its name, which gives its format and title."""
    if not (given := request.files.get(field)):
        raise FieldError(field, "choose a file")
    name = PureWindowsPath(given.filename or "").name  # which splits at either kind of slash
    if not name.strip(".") or not name.isprintable() or len(name.encode()) > 255:
        raise FieldError(field, "that is not a file's name")
    with tempfile.TemporaryDirectory() as folder:
        given.save(path := Path(folder, name))
        try:
            yield path
        except PolicyLensError as error:  # the user knows nothing of this folder
            raise PolicyLensError(error.code, error.message.replace(f"{folder}/", "")) from None
