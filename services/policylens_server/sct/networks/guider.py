"""The attention guider: learns from annotated frames, then labels the frames of rollouts."""

import numpy as np
import torch
from torch import Tensor, nn

from policylens_common.patches import Grid, Indices, Pixels
from policylens_server.sct.networks.encoder import CHANNELS, contrast
from policylens_server.sct.networks.precision import mixed_precision

MARGIN = 4  # pixels of context on each side of a window, which the convolutions use up


def windows(
    images: Pixels, image: Indices, top: Indices, left: Indices, side: int, margin: int = 0
) -> tuple[Pixels, Indices, Indices]:
    """A square window of each image, with its lines and columns. Edges are repeated."""
    span = np.arange(-margin, side + margin)
    lines = np.clip(top[:, None] + span, 0, images.shape[1] - 1)
    columns = np.clip(left[:, None] + span, 0, images.shape[2] - 1)
    flat = (image[:, None, None] * images.shape[1] + lines[:, :, None]) * images.shape[2]
    pixels = images.reshape(-1, *images.shape[3:]).take(flat + columns[:, None], axis=0)
    return pixels, lines, columns


class Guider(nn.Module):
    """Labels every pixel of a window. Convolutions let it learn from a few hundred frames."""

    background: Tensor

    def __init__(self, grid: Grid, concepts: int, width: int) -> None:
        super().__init__()
        self.side = grid.side
        self.register_buffer("background", torch.zeros(grid.rows * grid.side, 3))
        self.look = nn.Conv2d(CHANNELS, width, 3)
        self.line = nn.Embedding(grid.rows * grid.side, width)
        self.column = nn.Embedding(grid.columns * grid.side, width)
        nn.init.zeros_(self.line.weight)
        nn.init.zeros_(self.column.weight)
        self.look_around = nn.Conv2d(width, width, 3, dilation=3)
        self.name = nn.Sequential(
            nn.ReLU(), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 1 + concepts)
        )

    def forward(self, frames: Pixels, frame: Indices, top: Indices, left: Indices) -> Tensor:
        """Logits [n, side, side, 1 + concepts], background first."""
        pixels, lines, columns = (
            torch.as_tensor(part, device=self.background.device)
            for part in windows(frames, frame, top, left, self.side, MARGIN)
        )
        planes = contrast(pixels, self.background[lines])
        inside = slice(MARGIN, -MARGIN)
        # Few pixels train each position's embedding, so it is scaled up to learn faster.
        line, column = 5 * self.line(lines[:, inside]), 5 * self.column(columns[:, inside])
        with mixed_precision(self, planes.device):
            near = self.look(planes.contiguous(memory_format=torch.channels_last)).relu()
            seen = self.look_around(near).permute(0, 2, 3, 1)
            logits: Tensor = self.name(seen + line[:, :, None] + column[:, None])
        return logits.float()
