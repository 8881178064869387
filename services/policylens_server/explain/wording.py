"""What is said of a decision, for any kind of model, and how it is said of frames."""

from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from policylens.v1.inference_pb2 import Reasons
from policylens.v1.models_pb2 import Model
from policylens_server.explain.features import feature_names, feature_stems, feature_values
from policylens_server.explain.foils import choose_foil
from policylens_server.explain.reasons import give_reasons
from policylens_server.explain.scene import read_scene
from policylens_server.explain.unfamiliar import FrameCheck
from policylens_server.models.actions import ActionSpace
from policylens_server.models.contract import Decision, Flags, Observation


class Moment(NamedTuple):
    """One game's step."""

    observation: Observation
    decision: Decision
    chosen: list[int]  # a score for each part of the action
    allowed: Flags


class Measure(NamedTuple):
    """A column of the model's traces."""

    name: str
    label: str
    concept: int


class Wording(Protocol):
    measures: list[Measure]

    def measure(self, observation: Observation, decision: Decision) -> list[float]:
        """The value of each of `measures`."""

    def reasons(self, moment: Moment, foil: int | None) -> Reasons: ...

    def warnings(self, observations: NDArray[Any], decisions: Decision) -> dict[int, list[str]]:
        """By game, for those whose observation is unlike what the model knows."""


class SceneWording:
    def __init__(self, model: Model, concept_model: Model) -> None:
        self.model, self._actions, self._check = (
            model,
            ActionSpace(model),
            FrameCheck(concept_model),
        )
        stems = list(feature_stems(model.concepts).values())
        self.measures = []
        for name in feature_names(model):
            stem = max((stem for stem in stems if name.startswith(f"{stem}_")), key=len)
            self.measures.append(Measure(name, name, stems.index(stem)))

    def measure(self, observation: Observation, decision: Decision) -> list[float]:
        return feature_values(self.model, read_scene(self.model, decision.seen))

    def reasons(self, moment: Moment, foil: int | None) -> Reasons:
        _, decision, (action,), allowed = moment
        foil = choose_foil(self.model, self._actions, decision.logits, action, allowed, foil)
        scene = read_scene(self.model, decision.seen)
        return give_reasons(self.model, decision, scene, action, foil, allowed)

    def warnings(self, observations: NDArray[Any], decisions: Decision) -> dict[int, list[str]]:
        warned = self._check.warnings(observations, decisions.seen)
        return {game: [warning] for game, warning in warned.items()}
