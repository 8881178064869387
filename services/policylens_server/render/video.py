"""An MP4 in which players can seek frame by frame."""

from pathlib import Path

import av
import numpy as np
from PIL import Image


class Video:
    def __init__(self, path: Path, rate: int) -> None:
        self._path = path
        self._container = av.open(str(path), "w", "mp4")
        # Frequent key frames and no B-frames keep seeking quick and exact.
        options = {"preset": "superfast", "crf": "27", "g": "60", "bf": "0", "threads": "1"}
        self._stream = self._container.add_stream("libx264", rate, options, pix_fmt="yuvj420p")

    def add(self, picture: Image.Image) -> None:
        if not self._stream.codec_context.is_open:
            self._stream.width, self._stream.height = picture.size
        self._container.mux(self._stream.encode(_planar(picture)))

    def finish(self) -> Path:
        self._container.mux(self._stream.encode())
        self._container.close()
        return self._path


def _planar(picture: Image.Image) -> av.VideoFrame:
    """FFmpeg's own conversion takes an aligned block for each frame, which fragments the heap."""
    _, blue, red = picture.reduce(2).convert("YCbCr").split()
    planes = b"".join(plane.tobytes() for plane in (picture.convert("L"), blue, red))
    pixels = np.frombuffer(planes, np.uint8).reshape(-1, picture.width)
    return av.VideoFrame.from_numpy_buffer(pixels, "yuvj420p")
