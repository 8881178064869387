"""Three ways to say how much each patch matters to a decision. Each gives [patches]."""

import importlib.util
import io
import subprocess
import sys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter

from policylens.patches import SIDE, Pixels
from policylens_server.errors import PreconditionError
from policylens_server.explain.audit.cases import decide, probabilities
from policylens_server.explain.objects import Decision, Floats
from policylens_server.runtime.engine import Engine

BLUR, SPOT = 3, 5  # the two standard deviations of Greydanus et al. (2018), in pixels


def from_votes(engine: Engine, decision: Decision) -> Floats:
    """A patch's vote for the action, less its votes for the others, weighted by their odds."""
    action = decision.logits.argmax()
    rivals = probabilities(
        np.where(np.arange(len(decision.logits)) == action, -1e9, decision.logits)
    )
    margins = np.zeros(engine.grid.size, np.float32)
    margins[decision.places[-1]] = decision.votes[:, action] - decision.votes @ rivals
    return margins


def from_perturbation(engine: Engine, frames: Pixels, decision: Decision) -> Floats:
    """PSM: how far the logits move when a spot at the patch's centre is blurred."""
    grid = engine.grid
    blur = ImageFilter.GaussianBlur(BLUR)
    towards = (
        np.array([Image.fromarray(frame).filter(blur) for frame in frames], np.float32) - frames
    )
    scores = []
    for row in range(grid.rows):
        lines = slice(max(0, SIDE * (row - 2)), SIDE * (row + 3))  # the spot is 0 beyond these
        down = _bell(np.arange(grid.height)[lines], row)[:, None, None]
        histories = []
        for column in range(grid.columns):
            spot = down * _bell(np.arange(grid.width), column)[:, None]
            histories.append(frames.copy())
            histories[-1][:, lines] = (frames[:, lines] + spot * towards[:, lines]).round()
        scores += [
            np.square(d.logits - decision.logits).sum() / 2 for d in decide(engine, histories)
        ]
    return np.array(scores, np.float32)


def can_differentiate() -> bool:
    return importlib.util.find_spec("torch") is not None


def from_jacobian(config: bytes, weights: bytes, histories: Sequence[Pixels]) -> Floats:
    """JSM, for each history. It needs torch, which stays out of the server's own process."""
    inputs = io.BytesIO()
    config_bytes, weight_bytes = (np.frombuffer(data, np.uint8) for data in (config, weights))
    np.savez(inputs, config=config_bytes, weights=weight_bytes, frames=np.stack(histories))
    command = [sys.executable, "-m", "policylens_server.sct.jacobian"]
    done = subprocess.run(command, input=inputs.getvalue(), stdout=subprocess.PIPE)
    if done.returncode:
        raise PreconditionError("the Jacobian baseline failed; the server's log has the cause")
    return np.frombuffer(done.stdout, np.float32).reshape(len(histories), -1)


def _bell(pixels: np.ndarray, patch: int) -> Floats:
    bell: Floats = np.exp(
        -(((pixels + 0.5 - SIDE * (patch + 0.5)) / SPOT) ** 2) / 2, dtype=np.float32
    )
    return bell
