"""How much a trace file may hold. docs/traces.md states these figures."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from policylens_server.errors import LimitError

MAX_STEPS = 10_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 150_000_000  # steps × columns
MAX_UNPACKED_BYTES = 2 * 1024**3
MAX_LINE_BYTES = 1024**2
MAX_BATCH_BYTES = 32 * 1024**2  # a line of RLlib's
MAX_COMMENT_LINES = 1_000_000
MAX_NESTING = 8
MAX_ACTIONS = 256
MAX_CATEGORIES = 256
MAX_NAME_LENGTH = 200
MAX_MINARI_EPISODES = 100_000
MAX_READER_BYTES = 6 * 1024**3
MAX_POLICY_VALUES = 32_768  # in one state of an imported policy: a camera of 104 × 104 × 3
_policy_values = ContextVar("policy_values", default=0)


@contextmanager
def room_for(policy_values: int) -> Iterator[None]:
    """Lets a trace hold a policy's whole state, such as a camera's picture, beside the rest."""
    token = _policy_values.set(min(policy_values, MAX_POLICY_VALUES))
    try:
        yield
    finally:
        _policy_values.reset(token)


def most_columns() -> int:
    return MAX_COLUMNS + _policy_values.get()


def is_for_policy() -> bool:
    return _policy_values.get() > 0


def cpu_seconds(file_bytes: int) -> int:
    """The time allowed to a reader in a child process."""
    return min(30 + file_bytes // 100_000, 600)


def check_size(steps: int = 0, columns: int = 0, cells: int = 0, unpacked_bytes: int = 0) -> None:
    """Call before unpacking, with what the file declares, or as it grows."""
    for amount, limit, unit in (
        (steps, MAX_STEPS, "steps"),
        (columns, most_columns(), "columns"),
        (cells or steps * columns, MAX_CELLS, "cells (steps × columns)"),
        (unpacked_bytes, MAX_UNPACKED_BYTES, "bytes once unpacked"),
    ):
        if amount > limit:
            raise LimitError(f"it has more than {limit:,} {unit}, which is the limit")


def check_lengths(names: Iterable[str]) -> None:
    for name in names:
        if len(name) > MAX_NAME_LENGTH:
            raise LimitError(
                f"the name {name[:40]!r}… has more than {MAX_NAME_LENGTH} characters, the limit"
            )
