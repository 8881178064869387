"""What the agent sees: the vision encoder, the gate and the concept query, patch by patch."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from policylens_common.patches import Grid
from policylens_server.configs.schema import Network

CHANNELS = 5
FAINT = 3 / 64  # three levels of a colour channel


def contrast(pixels: Tensor, background: Tensor, tolerant: bool = False) -> Tensor:
    """Maps [n, h, w, 3] and each line's background [n, h, 3] to [n, CHANNELS, h, w].

    Besides colour, it marks what is not background and where a line changes colour. Those two
    look alike for sprites of any colour, and the second for any sky. If `tolerant`, differences
    too faint to see count as none.
    """
    planes = pixels.permute(0, 3, 1, 2).contiguous().float()
    colour = (planes - background.transpose(1, 2).contiguous()[..., None]) / 64
    if tolerant:
        colour = colour - colour.clamp(-FAINT, FAINT)
    unlike = colour.abs().sum(1, keepdim=True)
    edge = (unlike - torch.cat([unlike[..., :1], unlike[..., :-1]], 3)).abs()
    if tolerant:
        marks = [(2 * plane - 0.4).clamp(0, 1) for plane in (unlike, edge)]
    else:
        marks = [(4 * plane).clamp(max=1) for plane in (unlike, edge)]
    return torch.cat([colour, *marks], 1)


class Token(NamedTuple):
    """The named parts of the encoder's output. Nothing else of a patch reaches the policy."""

    gate: Tensor  # [...], a logit: the patch is masked unless it is above 0
    scores: Tensor  # [..., concepts], the logits of the concept query
    centre: Tensor  # [..., 2], of the object's pixels in the patch; (x, y), the edges at ±1
    extent: Tensor  # [...], the root of their coverage

    @staticmethod
    def of(tokens: Tensor) -> "Token":
        return Token(tokens[..., 0], tokens[..., 4:], tokens[..., 1:3], tokens[..., 3])


class Encoder(nn.Module):
    background: Tensor

    def __init__(self, grid: Grid, concepts: int, network: Network) -> None:
        super().__init__()
        self.grid, self.scenery, width = grid, network.scenery, network.encoder_width
        self.tolerant = network.revision > 1
        self.register_buffer("background", torch.zeros(grid.rows, grid.side, 3))
        self.pixels = nn.Linear(grid.side**2 * CHANNELS, width)
        self.row = nn.Parameter(0.1 * torch.randn(grid.rows, width))
        self.column = nn.Parameter(torch.zeros(grid.columns, width))
        self.embed = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.gate_and_shape = nn.Linear(width, 4)
        self.query = nn.Linear(width, 16)
        self.concepts = nn.Parameter(torch.randn(concepts, 16))

    def forward(self, patches: Tensor, places: Tensor) -> Tensor:
        """Maps uint8 [n, side, side, 3] and places [n] to tokens [n, 4 + concepts]."""
        row, column = places // self.grid.columns, places % self.grid.columns
        planes = contrast(patches, self.background[row], self.tolerant).flatten(2)
        if self.scenery == "changing":
            # A new sky differs from the stored one everywhere, which would outweigh any sprite.
            planes = planes - 0.9 * planes.mean(2, keepdim=True)
        pixels = self.pixels(planes.flatten(1))
        embedding = self.embed(pixels + self.row[row] + self.column[column])
        scores = self.query(embedding) @ self.concepts.T / self.concepts.shape[1] ** 0.5
        return torch.cat([self.gate_and_shape(embedding), scores], 1)
