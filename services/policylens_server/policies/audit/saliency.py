"""Three ways to say how much each patch matters to a decision. Each gives [patches]."""

import importlib.util
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFilter

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Pixels
from policylens_server import npz
from policylens_server.child import call_in_child
from policylens_server.models.contract import Decision, Floats
from policylens_server.policies.audit.cases import Case, decide
from policylens_server.policies.frames import FramePolicy

BLUR, SPOT = 3, 5  # the two standard deviations of Greydanus et al. (2018), in pixels
JACOBIAN_SECONDS, JACOBIAN_BYTES = 600, 8 * 2**30


def from_votes(policy: FramePolicy, decision: Decision) -> Floats:
    """A patch's vote for the action, less its votes for the others, weighted by their odds."""
    action = decision.logits.argmax()
    others = np.arange(len(decision.logits)) != action
    rivals = policy.actions.probabilities(decision.logits, others)
    margins = np.zeros(policy.grid.size, np.float32)
    patches = decision.seen
    margins[patches.places[-1]] = patches.votes[:, action] - patches.votes @ rivals
    return margins


def from_perturbation(policy: FramePolicy, case: Case) -> Floats:
    """PSM: how far the logits move when a spot at the patch's centre is blurred."""
    grid, frames, decision = policy.grid, case.frames[-policy.actor.history :], case.decision
    blur = ImageFilter.GaussianBlur(BLUR)
    towards = (
        np.array([Image.fromarray(frame).filter(blur) for frame in frames], np.float32) - frames
    )
    scores = []
    for y in grid.side * (np.arange(grid.rows) + 0.5):
        lines = slice(max(0, int(y) - 5 * SPOT), int(y) + 5 * SPOT)  # the spot is 0 beyond these
        down = _bell(np.arange(grid.height)[lines], y)[:, None, None]
        histories = []
        for x in grid.side * (np.arange(grid.columns) + 0.5):
            spot = down * _bell(np.arange(grid.width), x)[:, None]
            histories.append(frames.copy())
            histories[-1][:, lines] = (frames[:, lines] + spot * towards[:, lines]).round()
        logits = decide(policy.actor, np.stack(histories), case.start).logits
        scores += (np.square(logits - decision.logits).sum(1) / 2).tolist()
    return np.array(scores, np.float32)


def can_differentiate() -> bool:
    return importlib.util.find_spec("torch") is not None


def from_jacobian(
    model: Model, config: bytes, weights: bytes, histories: Sequence[Pixels]
) -> Floats:
    """JSM, for each history. It needs torch, which stays out of the server's own process."""
    files = {"model": model.SerializeToString(), "config": config, "weights": weights}
    maps = call_in_child(
        "policylens_server.sct.jacobian:answer",
        npz.pack({"frames": np.stack(histories), **files}),
        seconds=JACOBIAN_SECONDS,
        memory=JACOBIAN_BYTES,
    )
    return np.frombuffer(maps, np.float32).reshape(len(histories), -1)


def _bell(pixels: np.ndarray, centre: float) -> Floats:
    bell: Floats = np.exp(-(((pixels + 0.5 - centre) / SPOT) ** 2) / 2, dtype=np.float32)
    return bell
