"""Reads forms. Nothing that a user types is ever taken for a path on this machine."""

import math
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

from flask import request

from policylens import PolicyLensError
from policylens_common.constants import ID
from policylens_web.refusals import FieldError

MAX_UPLOAD_BYTES = 2 * 2**30
MAX_TEXT_BYTES = 2**20
Go = dict[str, Any]


def go(address: str) -> Go:
    """The answer to a form that has succeeded. With no address, its page is loaded again."""
    return {"go": address}


def text(field: str) -> str:
    return request.values.get(field, "").replace("\r\n", "\n").strip()


def whole_number(field: str, least: int = 0, most: int = 2**31 - 1) -> int | None:
    if not (given := text(field).replace(",", "")):
        return None
    if not (given.isdecimal() and len(given) < 20 and least <= int(given) <= most):
        raise FieldError(field, f"give a whole number from {least:,} to {most:,}")
    return int(given)


def number(field: str, least: float, most: float) -> float | None:
    if not (given := text(field)):
        return None
    try:
        value = float(given.replace(",", "."))
    except ValueError:
        value = math.nan
    if not least <= value <= most:
        raise FieldError(field, f"give a number from {least:,} to {most:,}")
    return value


def model_name(field: str) -> str:
    """Checked here, so that no slow work comes before its refusal. It may be empty."""
    if (name := text(field)) and not re.fullmatch(ID, name):
        nearest = re.sub("[^a-z0-9_]+", "-", name.lower()).strip("-_")[:63] or "my-agent"
        raise FieldError(
            field,
            "a model's name has up to 63 lower-case letters, digits, hyphens and underscores, "
            f"such as {nearest}",
        )
    return name


def text_file(field: str) -> str:
    """The content of an uploaded file; empty if none was chosen."""
    content = given.read(MAX_TEXT_BYTES + 1) if (given := request.files.get(field)) else b""
    if len(content) > MAX_TEXT_BYTES:
        raise FieldError(field, "the file is over 1 MiB, the limit")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise FieldError(field, "the file is not UTF-8 text: save it as UTF-8") from None


def save_upload(field: str, folder: str | Path) -> Path:
    """The file keeps its name, which gives its format and title."""
    if not (given := request.files.get(field)):
        raise FieldError(field, "choose a file")
    name = PureWindowsPath(given.filename or "").name  # which splits at either kind of slash
    if not name.strip(".") or not name.isprintable() or len(name.encode()) > 255:
        raise FieldError(field, "that is not a file's name")
    given.save(path := Path(folder, name))
    return path


@contextmanager
def uploaded(field: str) -> Iterator[Path]:
    """The file, in a folder of its own."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            yield save_upload(field, folder)
        except PolicyLensError as error:  # the user knows nothing of this folder
            raise PolicyLensError(error.code, error.message.replace(f"{folder}/", "")) from None
