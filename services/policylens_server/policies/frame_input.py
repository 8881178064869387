"""Makes an imported policy's input from RGB frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Pixels
from policylens_server.models.contract import Flags, Floats
from policylens_server.policies.network import Network

GREY_STACK = (4, 84, 84)
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class FrameInput:
    def __init__(self, model: Model, network: Network) -> None:
        self._about = model.imported
        self.is_grey = self._about.observation == "grey-stack"
        self.history = 1 if self._about.observation == "frame" else network.observation.shape[1]
        self._lines = _area_weights(model.frame_height, GREY_STACK[1])
        self._columns = _area_weights(model.frame_width, GREY_STACK[2]).T

    def reduce(self, frames: Pixels) -> Pixels:
        """What a stack keeps of frames [..., H, W, 3]: for a grey one, what OpenCV would make."""
        return _rounded(self._shrink(frames)) if self.is_grey else frames

    def layers(self, frames: Pixels) -> Floats:
        """From [n, 1 + concepts, H, W, 3], a frame and then that frame without each concept.

        Gives the frame as a stack keeps it, and then the change that hiding each concept makes.
        Shrinking is linear, and no two concepts share a pixel, so those changes add up.
        """
        layers = self._shrink(frames) if self.is_grey else frames.astype(np.float32)
        layers[:, 1:] -= layers[:, :1]
        return layers

    def mix(self, layers: Floats, shown: Flags) -> Pixels:
        """[n, subsets, ...]: the frame for each row of `shown`, which is [subsets, concepts]."""
        weights = np.insert(~shown, 0, True, 1).astype(np.float32)
        mixed = weights @ layers.reshape(*layers.shape[:2], -1)
        return _rounded(mixed).reshape(len(layers), len(shown), *layers.shape[2:])

    def of(self, history: Sequence[Pixels]) -> NDArray[Any]:
        """From reduced frames, oldest first."""
        frame_axes = 2 if self.is_grey else 3
        stacks = np.stack(history, -1 - frame_axes) if len(history) > 1 else history[0]
        return stacks / np.float32(255) if self._about.unit_pixels else stacks

    def _shrink(self, frames: Pixels) -> Floats:
        grey = (frames.astype(np.float32) @ LUMA).round()
        shrunk: Floats = self._lines @ grey @ self._columns
        return shrunk


def _rounded(values: Floats) -> Pixels:
    pixels: Pixels = np.rint(values).astype(np.uint8)
    return pixels


def _area_weights(length: int, shrunk: int) -> Floats:
    """[shrunk, length]: the share of each new pixel that each old one covers."""
    edges, pixels = np.linspace(0, length, shrunk + 1)[:, None], np.arange(length)
    overlap = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return np.asarray(overlap.clip(0) * shrunk / length, np.float32)
