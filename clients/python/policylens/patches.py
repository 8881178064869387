"""The grid of patches over a frame. A patch's place is its index, row by row."""

import math
from dataclasses import dataclass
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

    @property
    def rows(self) -> int:
        return -(-self.height // self.side)

    @property
    def columns(self) -> int:
        return -(-self.width // self.side)

    @property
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
        patch_bytes = 3 * self.side
        line_bytes = patch_bytes * self.columns
        now, then = (pixels.reshape(-1, line_bytes) for pixels in (frames, before))
        # Few lines change, so find those first. Both steps compare up to eight bytes at a time.
        long, short = (np.dtype(f"u{math.gcd(count, 8)}") for count in (line_bytes, patch_bytes))
        lines = np.flatnonzero((now.view(long) != then.view(long)).any(axis=1))
        differs = now[lines].view(short) != then[lines].view(short)
        line, column = np.divmod(
            np.flatnonzero(differs) // (patch_bytes // short.itemsize), self.columns
        )
        changed = np.zeros((len(frames) * self.rows, self.columns), np.bool_)
        changed[lines[line] // self.side, column] = True
        return changed.reshape(len(frames), self.size)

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
