"""Checks an uploaded model before it is served. Its graph is a stranger's program, so it is
first run in a process of its own, with limits on memory and time.
"""

import subprocess
import sys
from pathlib import Path

from policylens.v1.models_pb2 import Model
from policylens_server.errors import InvalidInputError

MAX_MODEL_BYTES = 128 * 2**20
MAX_SECONDS = 30
REFUSED = 3  # the trial's exit status when its output is the cause


def check_model(path: Path) -> Model:
    command = [sys.executable, "-m", "policylens_server.models.trial", str(path)]
    try:
        trial = subprocess.run(command, capture_output=True, timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        raise InvalidInputError(f"the model takes over {MAX_SECONDS} s to load and run") from None
    if trial.returncode == REFUSED:
        raise InvalidInputError(trial.stdout.decode())
    if trial.returncode:
        raise InvalidInputError("the model crashed ONNX Runtime, or needs too much memory")
    return Model.FromString(trial.stdout)
