"""What the policies that read frames share."""

from functools import cached_property

from policylens.v1.models_pb2 import Model
from policylens_server.explain.wording import SceneWording, Wording
from policylens_server.models.contract import grid_of
from policylens_server.policies.frame_masker import FrameMasker
from policylens_server.policies.frame_reader import FrameReader, empty_screen
from policylens_server.policies.policy import Policy
from policylens_server.policies.sessions import Runtime


class FramePolicy(Policy):
    masker: FrameMasker

    def __init__(self, model: Model, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self.grid, self.empty, self.masker = grid_of(model), empty_screen(model), FrameMasker(model)
        self.unsupported = {"smallest_change": "reads frames, so it has no feature to change"}

    def reader(self, count: int) -> FrameReader:
        return FrameReader(self.grid, self.empty, count)

    @cached_property
    def wording(self) -> Wording:  # type: ignore[override]
        return SceneWording(self.model, self.concept_finder.model)

    @property
    def concept_finder(self) -> "FramePolicy":
        """The cheapest policy that sees the same patches. Its logits are not to be read."""
        return self
