"""A server's log, on stderr. A line carries the ids of the call or job that it belongs to."""

import logging
from collections.abc import Mapping
from contextvars import ContextVar

from policylens_server.settings import Settings

_IDS: ContextVar[Mapping[str, str]] = ContextVar("ids")


def tag(**ids: str) -> None:
    """Marks what this task logs from now on, and the tasks and threads that it starts."""
    _IDS.set(ids)


def configure(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_add_ids)
    if settings.log_format == "json":
        from pythonjsonlogger.core import RESERVED_ATTRS
        from pythonjsonlogger.json import JsonFormatter

        formatter = JsonFormatter(
            ["levelname", "name", "message"],
            rename_fields={"levelname": "level", "name": "logger"},
            reserved_attrs=[*RESERVED_ATTRS, "ids"],
            timestamp="time",
        )
        handler.setFormatter(formatter)
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s%(ids)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("policylens_server").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)


def _add_ids(record: logging.LogRecord) -> bool:
    ids = _IDS.get({})
    record.__dict__.update(ids, ids="".join(f" {name}={value}" for name, value in ids.items()))
    return True
