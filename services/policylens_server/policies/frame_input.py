"""Makes an imported policy's input from RGB frames."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Pixels
from policylens_server.models.contract import Floats
from policylens_server.policies.network import OnnxPolicy

GREY_STACK = (4, 84, 84)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class FrameInput:
    def __init__(self, model: Model, policy: OnnxPolicy) -> None:
        self._about = model.imported
        self.history = 1 if self._about.observation == "frame" else policy.observation.shape[1]
        self._lines = _area_weights(model.frame_height, GREY_STACK[1])
        self._columns = _area_weights(model.frame_width, GREY_STACK[2]).T

    def reduce(self, frames: Pixels) -> Pixels:
        """What a stack keeps of frames [n, H, W, 3]: for a grey one, what OpenCV would make."""
        if self._about.observation != "grey-stack":
            return frames
        grey = (frames.astype(np.float32) @ LUMA).round()
        shrunk: Pixels = (self._lines @ grey @ self._columns).round().astype(np.uint8)
        return shrunk

    def push(self, stacks: Pixels | None, frames: Pixels) -> Pixels:
        """Stacks [n, history, ...] after `frames`. A first frame stands in for those before it."""
        newest = self.reduce(frames)[:, None]
        if self.history == 1:
            return newest
        if stacks is None:
            return newest.repeat(self.history, 1)
        return np.concatenate([stacks[:, 1:], newest], 1)

    def of(self, stacks: Pixels) -> NDArray[Any]:
        return stacks / np.float32(255) if self._about.unit_pixels else stacks


def _area_weights(length: int, shrunk: int) -> Floats:
    """[shrunk, length]: the share of each new pixel that each old one covers."""
    edges, pixels = np.linspace(0, length, shrunk + 1)[:, None], np.arange(length)
    overlap = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return np.asarray(overlap.clip(0) * shrunk / length, np.float32)
