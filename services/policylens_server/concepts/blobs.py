"""Blobs: the regions of one colour that a frame is made of."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from policylens_common.patches import Indices, Pixels

Numbers = NDArray[np.int32]
Mask = NDArray[np.bool_]
CHUNK = 32  # frames at a time, which bounds the memory


@dataclass(frozen=True)
class Blobs:
    """A row for each blob. Pixels that touch at a corner are of one blob."""

    frame: Numbers
    colour: Numbers  # as `pack` gives it
    top: Numbers
    bottom: Numbers  # this and `right` are one past the last pixel
    left: Numbers
    right: Numbers
    area: Numbers

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, which: Indices | Mask) -> "Blobs":
        return Blobs(*(getattr(self, column.name)[which] for column in fields(self)))

    @property
    def height(self) -> Numbers:
        return self.bottom - self.top

    @property
    def width(self) -> Numbers:
        return self.right - self.left

    @property
    def shape(self) -> NDArray[np.int64]:
        """A number that two blobs share if they have the same width, height and area."""
        return self.area.astype(np.int64) << 24 | self.width << 12 | self.height

    @property
    def centre(self) -> NDArray[np.float64]:
        """[n, 2], as (x, y)."""
        return np.stack([self.left + self.right, self.top + self.bottom], 1) / 2

    def gaps(self) -> Numbers:
        """[n, n]: the pixels between each two boxes, which is 0 or less if they touch."""
        across, down = self.left[:, None] - self.right, self.top[:, None] - self.bottom
        gaps: Numbers = np.maximum(np.maximum(across, across.T), np.maximum(down, down.T))
        return gaps


def pack(pixels: Pixels) -> Numbers:
    """Maps [..., 3] to one number for each colour."""
    red, green, blue = np.moveaxis(pixels, -1, 0).astype(np.int32)
    packed: Numbers = red << 16 | green << 8 | blue
    return packed


def unpack(colour: int) -> tuple[int, int, int]:
    return int(colour) >> 16, int(colour) >> 8 & 255, int(colour) & 255


def chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, count, CHUNK))


def find_blobs(frames: Pixels) -> Blobs:
    """Those of frames [n, H, W, 3], in the frames' order."""
    found = [(part.start, segment(pack(frames[part]))[0]) for part in chunks(len(frames))]
    rest = [column.name for column in fields(Blobs)][1:]
    return Blobs(
        np.concatenate([blobs.frame + start for start, blobs in found]),
        *(np.concatenate([getattr(blobs, name) for _, blobs in found]) for name in rest),
    )


def segment(packed: Numbers) -> tuple[Blobs, Numbers]:
    """The blobs of packed frames [n, H, W], and each pixel's blob."""
    _, height, width = packed.shape
    # Runs of one colour along a line are far fewer than pixels, so they are what is joined.
    begins = np.ones(packed.shape, np.bool_)
    begins[..., 1:] = packed[..., 1:] != packed[..., :-1]
    starts, flat = np.flatnonzero(begins), packed.reshape(-1)
    lengths, colours = np.diff(starts, append=flat.size), flat[starts]
    frame, line, column = np.unravel_index(starts, packed.shape)
    these, those = [], []
    for down in (-1, 1):
        for back in (0, 1):
            run = np.flatnonzero((line + down >= 0) & (line + down < height) & (column >= back))
            beside = starts[run] + down * width - back
            alike = flat[beside] == colours[run]
            these.append(run[alike])
            those.append(np.searchsorted(starts, beside[alike], "right") - 1)
    pairs = np.concatenate(these), np.concatenate(those)
    links = coo_array((np.ones(len(pairs[0]), np.bool_), pairs), (len(starts),) * 2)
    blob = connected_components(links, directed=False)[1]

    order = np.argsort(blob, kind="stable")
    firsts = np.flatnonzero(np.diff(blob[order], prepend=-1))
    columns = (
        frame[order[firsts]],
        colours[order[firsts]],
        line[order[firsts]],
        np.maximum.reduceat(line[order], firsts) + 1,
        np.minimum.reduceat(column[order], firsts),
        np.maximum.reduceat((column + lengths)[order], firsts),
        np.add.reduceat(lengths[order], firsts),
    )
    blobs = Blobs(*(values.astype(np.int32) for values in columns))
    return blobs, np.repeat(blob, lengths).reshape(packed.shape)
