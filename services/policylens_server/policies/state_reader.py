"""Decodes vectors of features."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from policylens.v1.inference_pb2 import FeatureVector, Frame, StreamManyRequest
from policylens_common.constants import MAX_REPLAYED
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import Doubles
from policylens_server.policies.grids import grids_of, squeezed
from policylens_server.policies.reader import Reader, Refusals, unpack
from policylens_server.policies.state_masker import LARGEST, StateMasker, not_finite
from policylens_server.traces.columns import OBSERVATIONS
from policylens_server.traces.table import plain


class StateReader(Reader):
    name = "states"

    def __init__(self, masker: StateMasker, count: int) -> None:
        self._masker, self._about = masker, masker.model.imported
        self.observations = masker.backgrounds[:1].repeat(count, 0)

    def decode(self, frame: Frame) -> Doubles:
        features, vector = self._about.features, frame.features
        if not frame.HasField("features"):
            raise self._not_a_state()
        self._check_shapes(vector)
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

    def unstack(self, frames: Sequence[Frame]) -> Sequence[Frame]:
        """An array that has not the shape of one state is a sequence of states."""
        if len(frames) != 1 or self._fits(vector := frames[0].features):
            return frames
        steps, *shape = vector.shape
        if min(vector.shape) < 1 or math.prod(vector.shape) != len(vector.values):
            raise InvalidInputError("the state's shape does not fit its values")
        rows = np.reshape(vector.values, (steps, -1))[-MAX_REPLAYED:].tolist()
        states = [
            Frame(features=FeatureVector(values=row, shape=shape, hidden=vector.hidden))
            for row in rows
        ]
        states[-1].action_mask.extend(frames[0].action_mask)
        return [Frame()] * (steps - len(states)) + states  # the oldest are never read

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

    def _fits(self, vector: FeatureVector) -> bool:
        """Whether it is flat, or has the shape of the policy's one input."""
        shapes = [squeezed(one.shape) for one in self._about.inputs]
        return len(vector.shape) < 2 or [squeezed(vector.shape)] == shapes

    def _check_shapes(self, vector: FeatureVector) -> None:
        """The same values with their axes in another order would be read scrambled."""
        inputs = self._about.inputs
        if not self._fits(vector) and squeezed(vector.shape)[1:]:
            shapes = " and ".join(f"{one.name!r} {list(one.shape)}" for one in inputs[:12])
            raise InvalidInputError(
                f"the state has the shape {list(vector.shape[:8])}, but the model takes "
                f"{shapes or f'{len(self._about.features):,} values in one axis'}"
            )
        for one in inputs:
            given = squeezed(vector.parts[one.name].shape) if one.name in vector.parts else []
            if given[1:] and squeezed(one.shape)[1:] and given != squeezed(one.shape):
                raise InvalidInputError(
                    f"the state's {one.name!r} has the shape {given[:8]}, but the model takes "
                    f"{list(one.shape)}"
                )

    def _joined(self, vector: FeatureVector) -> Sequence[float]:
        """By the policy's own keys, or else by its features' names. Other parts are ignored."""
        keys, parts = list(self._about.observation_keys), vector.parts
        inputs = {one.name: math.prod(one.shape) for one in self._about.inputs}
        if all(name in parts and len(parts[name].values) == inputs[name] for name in inputs):
            keys = keys or list(inputs)
        if keys and all(key in parts for key in keys):
            return [value for key in keys for value in parts[key].values]
        named = _by_feature_name(parts)
        state: list[float] = []
        for feature in self._about.features:
            values = _look_up(named, feature.name)
            if values is None:
                missing = next((key for key in keys if key not in parts), feature.name)
                given = ", ".join(sorted(parts)[:12])
                raise InvalidInputError(f"the state has no {missing!r}; it has {given}")
            if len(values) != 1:
                raise InvalidInputError(f"the state's {feature.name!r} is not a number")
            state += values
        return state

    def _not_a_state(self) -> InvalidInputError:
        count = len(self._about.features)
        cameras = [grid.name for grid in grids_of(self._about.inputs)]
        hint = (
            f": send a picture by its input's name, as {{{cameras[0]!r}: picture}}"
            if cameras
            else ""
        )
        return InvalidInputError(f"the model takes a vector of {count} features, not a frame{hint}")


def _by_feature_name(parts: Mapping[str, FeatureVector]) -> dict[str, Sequence[float]]:
    """Each part under the names that a trace would give such a column."""
    named: dict[str, Sequence[float]] = {name: parts[name].values for name in sorted(parts)}
    # `obs.value` is the feature `value`, even beside a column of the critic's values.
    for name in list(named):
        source, dot, feature = name.partition(".")
        if dot and plain(source) in OBSERVATIONS:
            named[feature] = named[name]
        elif plain(name) in OBSERVATIONS:  # its values are `obs_0`, `obs_1` and so on
            named.setdefault("obs", named[name])
    return {plain(name): values for name, values in named.items()} | named


def _look_up(named: Mapping[str, Sequence[float]], feature: str) -> Sequence[float] | None:
    """`ball_1` is a part of that name, or else the second value of the part `ball`."""
    if (values := named.get(feature, named.get(plain(feature)))) is not None:
        return values
    stem, _, index = feature.rpartition("_")
    array = named.get(stem, ())
    return [array[int(index)]] if index.isdecimal() and int(index) < len(array) else None
