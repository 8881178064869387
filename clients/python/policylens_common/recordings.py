"""What the Recorder and the readers of its files must agree on."""

from collections.abc import Sequence

# The column whose first cell holds JSON about the observation space.
SPACES = "info.spaces"
# How a recording starts. A `.npz` file is such text until its last Recorder is closed.
TEXT_START = b"episode,step,"


def is_cut_short(last_line: bytes, header: Sequence[str], separator: str) -> bool:
    """Whether the program that wrote a recording was killed in the middle of its last row."""
    recorded = header[:2] == ["episode", "step"] and "truncated" in header[-2:]
    if not recorded or last_line.endswith((b"\n", b"\r")):
        return False
    cells = last_line.split(separator.encode())
    if header[-1] == SPACES:  # that cell is empty, or else ends in a quote
        return len(cells) < len(header) or not (cells[-1] == b"" or cells[-1].endswith(b'}}"'))
    return len(cells) < len(header) or not cells[-1]
