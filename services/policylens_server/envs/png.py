"""Decodes users' frames."""

import io

import numpy as np
from PIL import Image, PngImagePlugin

from policylens_common.patches import Pixels
from policylens_server.envs.spec import MAX_SIDE
from policylens_server.errors import InvalidInputError


def decode_png(data: bytes) -> Pixels:
    """RGB [H, W, 3], whatever the file's mode."""
    try:
        with PngImagePlugin.PngImageFile(io.BytesIO(data)) as image:
            if max(image.size) > MAX_SIDE:  # known from the header, before anything is unpacked
                raise InvalidInputError(
                    f"the PNG is {image.height}×{image.width} (height×width), larger than any "
                    "model takes: frames must not be scaled"
                )
            return np.asarray(Image.Image.convert(image, "RGB"))
    except (OSError, SyntaxError, ValueError, EOFError):
        raise InvalidInputError("not a PNG, or a corrupt one") from None
