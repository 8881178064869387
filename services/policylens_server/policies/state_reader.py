"""Decodes vectors of features."""

from collections.abc import Sequence

import numpy as np

from policylens.v1.inference_pb2 import FeatureVector, Frame, StreamManyRequest
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import Doubles
from policylens_server.policies.reader import Reader, Refusals, unpack
from policylens_server.policies.state_masker import LARGEST, StateMasker, not_finite


class StateReader(Reader):
    name = "states"

    def __init__(self, masker: StateMasker, count: int) -> None:
        self._masker, self._about = masker, masker.model.imported
        self.observations = masker.backgrounds[:1].repeat(count, 0)

    def decode(self, frame: Frame) -> Doubles:
        features, vector = self._about.features, frame.features
        if not frame.HasField("features"):
            raise self._not_a_state()
        state = np.array(self._joined(vector) if vector.parts else vector.values)
        if len(state) != len(features):
            names = ", ".join(feature.name for feature in features[:12])
            raise InvalidInputError(
                f"the state has {len(state):,} values, but the model takes {len(features):,}: "
                f"{names}{', …' * (len(features) > 12)}"
            )
        if not (np.abs(state) <= LARGEST).all():
            raise not_finite(state, features)
        return self._masker.hide(state, vector.hidden) if vector.hidden else state

    def show(self, observations: Doubles) -> None:
        self.observations = observations

    def read_array(self, observations: Doubles) -> Refusals:
        finite = np.abs(observations).max(1) <= LARGEST
        self.show(np.where(finite[:, None], observations, self.observations))
        refused = np.flatnonzero(~finite).tolist()
        return {game: not_finite(observations[game], self._about.features) for game in refused}

    def read_many(self, request: StreamManyRequest) -> Refusals:
        if request.HasField("frames"):
            raise self._not_a_state()
        if not request.HasField("states"):
            return super().read_many(request)
        return self.read_array(unpack(request.states, "states", "<f8", *self.observations.shape))

    def _joined(self, vector: FeatureVector) -> Sequence[float]:
        keys = self._about.observation_keys or [feature.name for feature in self._about.features]
        for key in keys:
            if key not in vector.parts:
                given = ", ".join(sorted(vector.parts)[:12])
                raise InvalidInputError(f"the state has no {key!r}; it has {given}")
        return [value for key in keys for value in vector.parts[key].values]

    def _not_a_state(self) -> InvalidInputError:
        count = len(self._about.features)
        return InvalidInputError(f"the model takes a vector of {count} features, not a frame")
