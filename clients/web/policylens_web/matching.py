"""Which models could have made which traces."""

import re
from collections.abc import Iterable

from policylens.v1.models_pb2 import Model
from policylens.v1.summarizer_pb2 import Trace


def fits(model: Model, trace: Trace) -> bool:
    """Whether the trace has just the model's features, or for a game, a count of each concept."""
    features = _loosely(one.name for one in trace.features)
    if model.imported.features:
        return features == _loosely(one.name for one in model.imported.features)
    counts = _loosely(f"{concept}_count" for concept in model.concepts)
    return bool(counts) and counts <= features


def is_own(model: Model, trace: Trace) -> bool:
    """Whether the model was imported with it."""
    return bool(trace.checksum) and trace.checksum == model.imported.states_checksum


def _loosely(names: Iterable[str]) -> set[str]:
    return {re.sub(r"[\W_]+", "", name).casefold() for name in names}
