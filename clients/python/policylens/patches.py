"""The grid of patches over a frame. A patch's place is its index, row by row."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

SIDE = 10  # of a patch, in pixels
Pixels = NDArray[np.uint8]
Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Grid:
    height: int
    width: int = 160  # every Atari screen is this wide

    @property
    def rows(self) -> int:
        return -(-self.height // SIDE)

    @property
    def columns(self) -> int:
        return self.width // SIDE

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def pad(self, frames: Pixels) -> Pixels:
        """Fills the last row of patches of [n, H, W, ...] with zeros."""
        missing = self.rows * SIDE - frames.shape[1]
        if not missing:
            return frames
        return np.pad(frames, [(0, 0), (0, missing)] + [(0, 0)] * (frames.ndim - 2))

    def view(self, frames: Pixels) -> Pixels:
        """Padded frames as [n, rows, columns, SIDE, SIDE, ...], without a copy."""
        shape = (len(frames), self.rows, SIDE, self.columns, SIDE, *frames.shape[3:])
        return frames.reshape(shape).swapaxes(2, 3)

    def cut(self, frames: Pixels, frame: Indices, place: Indices) -> Pixels:
        """The patch at each `place` of each padded `frame`."""
        return self.view(frames)[frame, place // self.columns, place % self.columns]

    def changed(self, frames: Pixels, before: Pixels) -> NDArray[np.bool_]:
        """[n, size]: which patches of padded RGB frames differ."""
        # Few lines change, so find those first, eight bytes at a time.
        now, then = (pixels.reshape(-1, self.width * 3) for pixels in (frames, before))
        lines = np.flatnonzero((now.view(np.uint64) != then.view(np.uint64)).any(axis=1))
        differs = now[lines].view(np.uint16) != then[lines].view(np.uint16)
        line, column = np.divmod(np.flatnonzero(differs), self.width * 3 // 2)
        changed = np.zeros((len(frames) * self.rows, self.columns), np.bool_)
        changed[lines[line] // SIDE, column // (SIDE * 3 // 2)] = True
        return changed.reshape(len(frames), self.size)

    def concepts(self, labels: Pixels) -> Pixels:
        """Reduces pixel labels [n, H, W] to patch labels [n, size]."""
        return first_concept(self.view(self.pad(labels))).reshape(len(labels), self.size)


def first_concept(labels: Pixels) -> Pixels:
    """The lowest label but 0 in each patch of [..., SIDE, SIDE]; 0 if it has no other."""
    first: Pixels = (labels - 1).min(axis=(-2, -1)) + 1  # 0 wraps round to 255 and back
    return first
