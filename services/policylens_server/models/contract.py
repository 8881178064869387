"""What every model gives for a decision. docs/models.md describes it.

`logits == bias + concept_votes.sum(0)`, whatever the model. Patches and objects are optional.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Generic, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Grid
from policylens_server.errors import InvalidInputError

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Flags = NDArray[np.bool_]
Observation = NDArray[Any]  # a frame, uint8 [H, W, 3], or a state, [features]
# NumPy when served, and torch in training. The shapes below are of one decision; a batch of them
# has the games' axis in front.
Array = TypeVar("Array", default=NDArray[Any])

# A model's files. An uploaded one has only its graph.
GRAPH, WEIGHTS, CONFIG, CURVE = "model.onnx", "weights.safetensors", "config.yaml", "curve.csv"
STATES, CONCEPT_GRAPH = "states.npz", "concepts.onnx"  # an imported policy has one of these
PLAIN_GRAPH = "plain.onnx"  # an imported policy's GRAPH, rewritten as it is served
MAX_CONCEPTS = 12  # of a model that sees patches
SPLITTING = ("sparse", "unguided")  # architectures whose graphs split at `tokens`
OUTPUTS = (  # of an exported graph, in order
    *("logits", "bias", "value", "places", "gates", "attention", "votes"),
    *("concept_votes", "centres", "motions", "shares"),
)


class Patches(NamedTuple, Generic[Array]):
    """K slots for each frame, the kept patches first. A spare slot has a gate of 0."""

    places: Array  # [history, K]
    gates: Array  # [history, K]
    attention: Array  # [K, concepts]; this and the rest are of the newest frame
    votes: Array  # [K, actions], the concepts' votes, by the patches that show them
    centres: Array  # [K, 2], of the slot's object, as (x, y) in pixels
    motions: Array  # [K, 2]
    shares: Array  # [K], the part of its object that the patch holds
    tokens: Array | None = None  # [patches, 4 + concepts], if the graph splits: see docs/models.md


class Decision(NamedTuple, Generic[Array]):
    logits: Array  # [actions]
    bias: Array  # [actions]
    concept_votes: Array  # [concepts, actions]
    value: Array  # a scalar; NaN without a critic
    patches: Patches[Array] | None = None
    standard_errors: Array | None = None  # of `concept_votes`, if they are sampled
    unexplained: Array | None = None  # [actions]: true for a score that could be given no votes

    @property
    def seen(self) -> Patches[Array]:
        """`patches`, for a use that needs them."""
        if self.patches is None:
            raise InvalidInputError("this needs a model that reads frames")
        return self.patches


def to_outputs(decision: Decision[Array]) -> dict[str, Array]:
    named = decision._asdict() | decision.seen._asdict()
    return {name: named[name] for name in OUTPUTS}


def from_outputs(outputs: Sequence[Array]) -> Decision[Array]:
    logits, bias, value, places, gates, attention, votes, concept_votes, *objects = outputs
    patches = Patches(places, gates, attention, votes, *objects)
    return Decision(logits, bias, concept_votes, value, patches)


def grid_of(model: Model) -> Grid:
    return Grid(model.frame_height, model.frame_width, model.patch_size)


def reads_frames(model: Model) -> bool:
    return not model.imported.features


def concept_numbers(model: Model, names: Iterable[str]) -> list[int]:
    """Letter case matters only between concepts that differ in nothing else."""
    numbers = {concept.casefold(): number for number, concept in enumerate(model.concepts)}
    numbers |= {concept: number for number, concept in enumerate(model.concepts)}
    found = []
    for name in names:
        if (number := numbers.get(name, numbers.get(name.casefold()))) is None:
            known = ", ".join(model.concepts[:24])
            raise InvalidInputError(f"{model.name} has no concept {name!r}: use {known}")
        found.append(number)
    return found


def check_outputs(model: Model, outputs: Sequence[NDArray[Any]], count: int) -> None:
    """Refuses a graph's outputs for `count` decisions unless they keep the contract."""
    keep, actions, concepts = model.keep, len(model.actions), len(model.concepts)
    shapes = {
        **dict.fromkeys(("logits", "bias"), (actions,)),
        **dict.fromkeys(("places", "gates"), (model.history, keep)),
        **dict.fromkeys(("centres", "motions"), (keep, 2)),
        "value": (),
        "attention": (keep, concepts),
        "votes": (keep, actions),
        "concept_votes": (concepts, actions),
        "shares": (keep,),
    }
    for name, output in zip(OUTPUTS, outputs, strict=True):
        kind = np.int64 if name == "places" else np.float32
        if output.shape != (count, *shapes[name]) or output.dtype != kind:
            raise InvalidInputError(f"the model's {name} do not fit its metadata")
        if not np.isfinite(output).all():
            raise InvalidInputError(f"the model's {name} are not finite")
    batch = from_outputs(outputs)
    if not ((batch.seen.places >= 0) & (batch.seen.places < grid_of(model).size)).all():
        raise InvalidInputError("the model's places are off the grid")
    kept_votes = batch.seen.votes * (batch.seen.gates[:, -1, :, None] > 0)
    for name, votes in (("votes", kept_votes), ("concept_votes", batch.concept_votes)):
        if not np.allclose(batch.bias + votes.sum(1), batch.logits, 1e-3, 1e-3):
            raise InvalidInputError(f"the model's logits are not its bias plus its {name}")


def split(graph: bytes) -> tuple[bytes, bytes]:
    """The `encode` and `decide` halves."""
    import onnx.utils  # slow to import

    whole = onnx.utils.Extractor(onnx.load_from_string(graph))
    encode = whole.extract_model(["patches", "patch_places"], ["tokens"])
    decide = whole.extract_model(["tokens"], list(OUTPUTS))
    return encode.SerializeToString(), decide.SerializeToString()
