"""Numbers, times, names and pictures as the pages need them."""

import base64
import time
from collections.abc import Callable
from typing import Any

from google.protobuf.timestamp_pb2 import Timestamp

from policylens._models import pinned
from policylens_common.display import percent
from policylens_web.refusals import reworded

UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def count(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'s' * (value != 1)}"


def duration(seconds: float) -> str:
    unit, length = next(((u, n) for u, n in UNITS if seconds >= 2 * n), UNITS[-1])
    return count(round(seconds / length), unit)


def ago(moment: Timestamp) -> str:
    seconds = time.time() - moment.seconds
    return "just now" if seconds < 120 else f"{duration(seconds)} ago"


def png_address(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


FILTERS: dict[str, Callable[..., Any]] = {
    "ago": ago,
    "bare": lambda name: name.rpartition("/")[2],
    "counted": count,
    "duration": duration,
    "number": number,
    "percent": percent,
    "pinned": pinned,
    "png_address": png_address,
    "reworded": reworded,
}
