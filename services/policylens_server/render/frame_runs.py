"""Frames as runs of pixels, which episode.js unpacks.

Unlike a video this is exact, needs no codec in the browser, and cannot drift from the votes.
"""

import numpy as np
from numpy.typing import NDArray

from policylens_common.patches import Pixels


class FrameRuns:
    def __init__(self) -> None:
        self._last: NDArray[np.uint32] | int = 0
        self._runs: list[NDArray[np.uint32]] = []

    def add(self, frame: Pixels) -> int:
        """Returns the number of its runs. A run's colour is RGBA, or 0 for "as the last frame"."""
        rgba = np.full((*frame.shape[:2], 4), 255, np.uint8)
        rgba[..., :3] = frame
        colours = rgba.view("<u4").ravel()
        news = np.where(colours != self._last, colours, 0)
        starts = np.flatnonzero(np.r_[True, news[1:] != news[:-1]])
        self._runs.append(np.array([np.diff(starts, append=len(news)), news[starts]], "<u4"))
        self._last = colours
        return len(starts)

    def take(self) -> bytes:
        """The runs so far, after which the next frame is whole again.

        All lengths come first and then all colours. Their first bytes are together, then their
        second bytes and so on, which compresses better.
        """
        runs, self._runs, self._last = self._runs, [], 0
        return np.hstack(runs).view(np.uint8).reshape(-1, 4).T.tobytes() if runs else b""
