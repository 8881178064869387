"""Checks an uploaded model before it is served.

Its graph is a stranger's program, so it is first run in a child, with limits on memory and time.
"""

from pathlib import Path

from policylens.v1.models_pb2 import Model
from policylens_server.child import ChildError, ChildTimeoutError, call_in_child
from policylens_server.errors import InvalidInputError

MAX_MODEL_BYTES = 128 * 2**20
MAX_SECONDS = 30
MAX_MEMORY_BYTES = 4 * 2**30


def check_model(path: Path) -> Model:
    return Model.FromString(run_trial(f"{__package__}.trial:try_model", path.read_bytes()))


def run_trial(function: str, request: bytes) -> bytes:
    """Calls `function`, named as `module:name`, under those limits."""
    try:
        return call_in_child(function, request, seconds=MAX_SECONDS, memory=MAX_MEMORY_BYTES)
    except ChildTimeoutError:
        raise InvalidInputError(f"the model takes over {MAX_SECONDS} s to load and run") from None
    except ChildError:
        raise InvalidInputError(
            "the model crashed ONNX Runtime, or needs too much memory"
        ) from None
