"""An MP4 that browsers play, and can seek in frame by frame."""

from pathlib import Path

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image


class Video:
    def __init__(self, path: Path, rate: int) -> None:
        self._reformatter = VideoReformatter()
        self._path = path
        self._container = av.open(str(path), "w", "mp4")
        # Frequent key frames and no B-frames keep seeking quick and exact.
        options = {"preset": "superfast", "crf": "27", "g": "60", "bf": "0", "threads": "1"}
        self._stream = self._container.add_stream("libx264", rate, options, pix_fmt="yuv420p")

    def add(self, picture: Image.Image) -> None:
        if not self._stream.codec_context.is_open:
            self._stream.width, self._stream.height = picture.size
        frame = av.VideoFrame.from_numpy_buffer(np.asarray(picture.convert("RGBA")), "rgba")
        planar = self._reformatter.reformat(
            frame, format="yuv420p", interpolation="POINT", threads=1
        )
        self._container.mux(self._stream.encode(planar))

    def finish(self) -> Path:
        self._container.mux(self._stream.encode())
        self._container.close()
        return self._path
