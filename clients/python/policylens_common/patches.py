"""The grid of patches over a frame. A patch's place is its index, row by row."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

SIDE = 10  # of a patch in a FrameDelta, and of a model's unless its config says otherwise
Pixels = NDArray[np.uint8]
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Grid:
    """For frames of `height` × `width`, in patches of `side` × `side` pixels."""

    height: int
    width: int = 160  # Atari's
    side: int = SIDE

    @cached_property
    def rows(self) -> int:
        return -(-self.height // self.side)

    @cached_property
    def columns(self) -> int:
        return -(-self.width // self.side)

    @cached_property
    def size(self) -> int:
        return self.rows * self.columns

    def pad(self, frames: Pixels) -> Pixels:
        """Fills the last row and column of patches of [n, H, W, ...] with zeros."""
        below = self.rows * self.side - frames.shape[1]
        beside = self.columns * self.side - frames.shape[2]
        if not (below or beside):
            return frames
        return np.pad(frames, [(0, 0), (0, below), (0, beside)] + [(0, 0)] * (frames.ndim - 3))

    def crop(self, frames: Pixels) -> Pixels:
        """Undoes `pad`."""
        return frames[:, : self.height, : self.width]

    def view(self, frames: Pixels) -> Pixels:
        """Padded frames as [n, rows, columns, side, side, ...], without a copy."""
        shape = (len(frames), self.rows, self.side, self.columns, self.side, *frames.shape[3:])
        return frames.reshape(shape).swapaxes(2, 3)

    def cut(self, frames: Pixels, frame: Indices, place: Indices) -> Pixels:
        """The patch at each `place` of each padded `frame`."""
        return self.view(frames)[frame, place // self.columns, place % self.columns]

    def changed(self, frames: Pixels, before: Pixels) -> NDArray[np.bool_]:
        """[n, size]: which patches of padded RGB frames differ."""
        now, then = frames.ravel(), before.ravel()
        # Few bytes change, so compare eight at a time, and then look into the words that differ.
        word = math.gcd(3 * self.side**2 * self.size, 8)
        unit = math.gcd(3 * self.side, word)  # so that no unit straddles two patches
        now, then = now.view(f"u{word}"), then.view(f"u{word}")
        (words,) = (now != then).nonzero()
        if len(words) > len(now) // 25:  # where scenery scrolls, comparing every byte is quicker
            differing = (frames != before).reshape(len(frames), self.rows, self.side, -1).any(2)
            return np.asarray(differing.reshape(len(frames), self.size, -1).any(2))
        (units,) = (now[words].view(f"u{unit}") != then[words].view(f"u{unit}")).nonzero()
        shift = (word // unit).bit_length() - 1
        units = (words[units >> shift] << shift) + (units & (1 << shift) - 1)
        strips = units // (3 * self.side // unit)  # a strip is one line of one patch
        lines = strips // self.columns
        changed = np.zeros(len(frames) * self.size, np.bool_)
        changed[strips + (lines // self.side - lines) * self.columns] = True
        return changed.reshape(len(frames), self.size)

    def paste(self, frames: Pixels, frame: Indices, place: Indices, patches: Pixels) -> None:
        """Undoes `cut`, in place."""
        self.view(frames)[frame, place // self.columns, place % self.columns] = patches

    def spread(self, by_patch: NDArray[Any]) -> NDArray[Any]:
        """Gives each pixel [H, W] its patch's value, from [size]."""
        patches = by_patch.reshape(self.rows, self.columns)
        return patches.repeat(self.side, 0).repeat(self.side, 1)[: self.height, : self.width]

    def concepts(self, labels: Pixels) -> Pixels:
        """Reduces pixel labels [n, H, W] to patch labels [n, size]."""
        return first_concept(self.view(self.pad(labels))).reshape(len(labels), self.size)


def first_concept(labels: Pixels) -> Pixels:
    """The lowest label but 0 in each patch of [..., side, side]; 0 if it has no other."""
    first: Pixels = (labels - 1).min(axis=(-2, -1)) + 1  # 0 wraps round to 255 and back
    return first
