"""Makes an imported policy's input from RGB frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Pixels
from policylens_server.models.contract import Floats
from policylens_server.policies.network import Network

GREY_STACK = (4, 84, 84)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class FrameInput:
    def __init__(self, model: Model, network: Network) -> None:
        self._about = model.imported
        self.history = 1 if self._about.observation == "frame" else network.observation.shape[1]
        self._lines = _area_weights(model.frame_height, GREY_STACK[1])
        self._columns = _area_weights(model.frame_width, GREY_STACK[2]).T

    def reduce(self, frames: Pixels) -> Pixels:
        """What a stack keeps of frames [..., H, W, 3]: for a grey one, what OpenCV would make."""
        if self._about.observation != "grey-stack":
            return frames
        grey = (frames.astype(np.float32) @ LUMA).round()
        shrunk: Pixels = (self._lines @ grey @ self._columns).round().astype(np.uint8)
        return shrunk

    def of(self, history: Sequence[Pixels]) -> NDArray[Any]:
        """From reduced frames, oldest first."""
        frame_axes = 2 if self._about.observation == "grey-stack" else 3
        stacks = np.stack(history, -1 - frame_axes) if len(history) > 1 else history[0]
        return stacks / np.float32(255) if self._about.unit_pixels else stacks


def _area_weights(length: int, shrunk: int) -> Floats:
    """[shrunk, length]: the share of each new pixel that each old one covers."""
    edges, pixels = np.linspace(0, length, shrunk + 1)[:, None], np.arange(length)
    overlap = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return np.asarray(overlap.clip(0) * shrunk / length, np.float32)
