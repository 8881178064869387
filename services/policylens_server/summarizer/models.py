"""The models that a summary or a comparison runs."""

from policylens.v1.models_pb2 import Model
from policylens.v1.summary_pb2 import PredicateSpec
from policylens_server.analysis.spec import read_spec
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import reads_frames
from policylens_server.models.registry import key_of
from policylens_server.rpc.access import CALLER
from policylens_server.rpc.scopes import EXPLAIN
from policylens_server.summarizer.library import Library


def allowed_model(library: Library, name: str) -> Model:
    """A report tells how the model acts, so the caller must be one who may ask it that."""
    CALLER.get().require(EXPLAIN)
    return library.models.get(name)


def check_takes_states(model: Model) -> None:
    if reads_frames(model):
        raise InvalidInputError(
            f"{key_of(model)} reads frames, which a trace does not hold; only a policy on feature "
            "vectors can be run on a trace's states"
        )


def words_of(model: Model, given: PredicateSpec) -> PredicateSpec:
    """The spec that was `given` or, if that is empty, the model's own."""
    return (
        read_spec(model.predicates.encode()) if model.predicates and not given.ByteSize() else given
    )
