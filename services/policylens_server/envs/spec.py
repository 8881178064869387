"""What the rest of the server knows of an environment."""

from dataclasses import dataclass

from policylens.v1.models_pb2 import Model
from policylens_common.patches import SIDE, Grid

MAX_SIDE = 512  # of any frame
MAX_ACTIONS = 64


@dataclass(frozen=True)
class EnvironmentSpec:
    """Resolved when training is requested, and from then on read from the model."""

    height: int  # of a frame
    width: int
    actions: tuple[str, ...]

    @staticmethod
    def of(model: Model) -> "EnvironmentSpec":
        return EnvironmentSpec(model.frame_height, model.frame_width, tuple(model.actions))

    def grid(self, side: int = SIDE) -> Grid:
        return Grid(self.height, self.width, side)
