"""Reads a caller's observation: a frame, or a vector of features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from policylens.v1.inference_pb2 import FeatureVector, Frame
from policylens.v1.models_pb2 import Model
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import grid_of, reads_frames
from policylens_server.runtime.screen import Screen, read_screen

LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class State:
    values: NDArray[np.float64]  # [features]
    allowed: NDArray[np.bool_] | None = None  # [actions], if the caller masked any


Observation = Screen | State


def read_observation(
    frame: Frame, model: Model, sequence: int, before: Observation | None
) -> Observation:
    """`before` is the last one of the same stream, on which a delta builds."""
    observation: Observation
    if reads_frames(model):
        if frame.HasField("features"):
            raise InvalidInputError(
                f"the model takes uint8 frames of [{model.frame_height}, {model.frame_width}, 3], "
                "not a vector of features"
            )
        assert not isinstance(before, State)
        observation = read_screen(frame, grid_of(model), sequence, before)
    else:
        observation = State(_read_features(frame, model))
    if frame.action_mask:
        return replace(observation, allowed=_read_mask(frame.action_mask, model))
    return observation


def check_finite(values: NDArray[np.float64], model: Model) -> NDArray[np.float64]:
    if not (sound := np.abs(values) <= LARGEST).all():
        first = sound.argmin()
        name = model.imported.features[first].name
        raise InvalidInputError(f"{name} is {values[first]}, but a feature must be a finite float")
    return values


def _read_features(frame: Frame, model: Model) -> NDArray[np.float64]:
    features = model.imported.features
    if not frame.HasField("features"):
        raise InvalidInputError(
            f"the model takes a vector of {len(features)} features, not a frame"
        )
    values = _joined(frame.features, model) if frame.features.parts else frame.features.values
    if len(values) != len(features):
        names = ", ".join(feature.name for feature in features[:12])
        raise InvalidInputError(
            f"the state has {len(values):,} values, but the model takes {len(features):,}: "
            f"{names}{', …' * (len(features) > 12)}"
        )
    return check_finite(np.array(values), model)


def _joined(vector: FeatureVector, model: Model) -> list[float]:
    keys = model.imported.observation_keys or [one.name for one in model.imported.features]
    for key in keys:
        if key not in vector.parts:
            given = ", ".join(sorted(vector.parts)[:12])
            raise InvalidInputError(f"the state has no {key!r}; it has {given}")
    return [value for key in keys for value in vector.parts[key].values]


def _read_mask(mask: Sequence[bool], model: Model) -> NDArray[np.bool_]:
    if model.imported.outputs in ("", "amounts"):
        raise InvalidInputError("only an imported policy with discrete actions takes a mask")
    if len(mask) != len(model.actions):
        raise InvalidInputError(
            f"the action mask has {len(mask):,} values, but there are {len(model.actions)} actions"
        )
    allowed = np.array(mask, np.bool_)
    starts = np.cumsum([0, *model.imported.action_parts[:-1]])
    if not np.logical_or.reduceat(allowed, starts).all():
        raise InvalidInputError("the action mask allows no action")
    return allowed
