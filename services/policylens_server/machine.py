"""How much memory there is."""

import os
from contextlib import suppress
from pathlib import Path

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def machine_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def container_bytes() -> int:
    """The machine's memory, or the limit of this process's container if that is lower."""
    for path in CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # without a limit, it holds `max`
            return min(machine_bytes(), int(Path(path).read_text()))
    return machine_bytes()
