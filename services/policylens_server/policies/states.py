"""Reads a caller's observation: a frame, or a vector of features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from policylens.v1.inference_pb2 import FeatureVector, Frame
from policylens.v1.models_pb2 import Model
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import grid_of, reads_frames
from policylens_server.policies.screens import Screen, read_screen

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
        check_kind(model, is_frame=not frame.HasField("features"))
        assert not isinstance(before, State)
        observation = read_screen(frame, grid_of(model), sequence, before)
    else:
        observation = State(read_features(frame, model))
    if frame.action_mask:
        return replace(observation, allowed=read_mask(frame.action_mask, model))
    return observation


def check_kind(model: Model, is_frame: bool) -> None:
    if is_frame and not reads_frames(model):
        count = len(model.imported.features)
        raise InvalidInputError(f"the model takes a vector of {count} features, not a frame")
    if not is_frame and reads_frames(model):
        raise InvalidInputError(
            f"the model takes uint8 frames of [{model.frame_height}, {model.frame_width}, 3], "
            "not a vector of features"
        )


def check_takes_masks(model: Model) -> None:
    if model.imported.outputs in ("", "amounts"):
        raise InvalidInputError("only an imported policy with discrete actions takes a mask")


def check_finite(values: NDArray[np.float64], model: Model) -> NDArray[np.float64]:
    if not (sound := np.abs(values) <= LARGEST).all():
        first = sound.argmin()
        name = model.imported.features[first].name
        raise InvalidInputError(f"{name} is {values[first]}, but a feature must be a finite float")
    return values


def read_features(frame: Frame, model: Model) -> NDArray[np.float64]:
    features = model.imported.features
    check_kind(model, is_frame=not frame.HasField("features"))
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


def read_mask(mask: Sequence[bool], model: Model) -> NDArray[np.bool_]:
    check_takes_masks(model)
    if len(mask) != len(model.actions):
        raise InvalidInputError(
            f"the action mask has {len(mask):,} values, but there are {len(model.actions)} actions"
        )
    allowed = np.array(mask, np.bool_)
    starts = np.cumsum([0, *model.imported.action_parts[:-1]])
    if not np.logical_or.reduceat(allowed, starts).all():
        raise InvalidInputError("the action mask allows no action")
    return allowed
