"""An MP4 that browsers play, and can seek in frame by frame."""

import io

import av
from PIL import Image


class Video:
    def __init__(self, rate: int) -> None:
        self._file = io.BytesIO()
        self._container = av.open(self._file, "w", "mp4")
        # Frequent key frames and no B-frames keep seeking quick and exact.
        options = {"preset": "superfast", "crf": "24", "g": "60", "bf": "0", "threads": "1"}
        self._stream = self._container.add_stream("libx264", rate, options, pix_fmt="yuv420p")

    def add(self, picture: Image.Image) -> None:
        if not self._stream.codec_context.is_open:
            self._stream.width, self._stream.height = picture.size
        frame = av.VideoFrame.from_image(picture)  # type: ignore[no-untyped-call]
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> bytes:
        self._container.mux(self._stream.encode())
        self._container.close()
        return self._file.getvalue()
