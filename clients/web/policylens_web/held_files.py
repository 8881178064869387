"""Files that were refused as traces, held here until the user says which column is what."""

import secrets
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from flask import abort

from policylens.v1.summarizer_pb2 import TraceColumn

MAX_HELD = 4


class HeldFile(NamedTuple):
    path: Path
    columns: list[TraceColumn]
    refusal: str
    predicates: str


class HeldFiles:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._files: dict[str, HeldFile] = {}

    def hold(self, file: HeldFile) -> str:
        """Moves the file here, and lets the oldest go."""
        (folder := Path(self._folder.name, key := secrets.token_hex(8))).mkdir()
        self._files[key] = file._replace(path=file.path.rename(folder / file.path.name))
        for old in list(self._files)[:-MAX_HELD]:
            self.release(old)
        return key

    def get(self, key: str) -> HeldFile:
        return self._files.get(key) or abort(
            404, "the console no longer has this file: drop it again"
        )

    def release(self, key: str) -> None:
        if file := self._files.pop(key, None):
            shutil.rmtree(file.path.parent)

    def close(self) -> None:
        self._folder.cleanup()
