"""Unpack a compressed file to disk, for the parsers that need to seek."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from policylens_server.traces.limits import check_size


@contextmanager
def unpacked(source: IO[bytes] | io.BufferedIOBase) -> Iterator[Path]:
    with source, tempfile.TemporaryDirectory(prefix="policylens-") as folder:
        path = Path(folder, "unpacked")
        with path.open("wb") as target:
            while block := source.read(1024**2):
                check_size(unpacked_bytes=target.tell() + len(block))
                target.write(block)
        yield path
