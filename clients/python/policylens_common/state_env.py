"""An environment as a policy on feature vectors sees it. Needs the `atari` extra."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from gymnasium.wrappers import TimeLimit, TransformAction, TransformObservation

from policylens.v1.models_pb2 import Model
from policylens_common.environments import check_registered
from policylens_common.errors import invalid

MAX_STEPS = 10_000  # of an episode, where the environment has no time limit


def make_state_environment(model: Model) -> gymnasium.Env[Any, Any]:
    """Its observations are flat states, and it clips amounts to their bounds, as trainers do."""
    check_registered(model.environment.id)
    spec = gymnasium.spec(model.environment.id)  # `make` would import any module that an id names
    try:
        env = gymnasium.make(spec)
    except (gymnasium.error.Error, TypeError) as error:
        raise invalid(f"{spec.id} cannot be made: {error}") from None
    space = env.action_space
    _check_actions(model, space)
    env = env if spec.max_episode_steps else TimeLimit(env, MAX_STEPS)
    env = TransformAction(env, lambda action: _action(action, space), None)
    return TransformObservation(env, lambda observation: _state(observation, model), None)


def _check_actions(model: Model, space: gymnasium.Space[Any]) -> None:
    parts, count = list(model.imported.action_parts), len(model.actions)
    if model.imported.outputs == "amounts":
        fits, own = isinstance(space, Box) and space.low.size == count, f"{count} amount(s)"
    elif parts:
        sizes = space.nvec.ravel().tolist() if isinstance(space, MultiDiscrete) else []
        sizes = [2] * int(np.prod(space.shape)) if isinstance(space, MultiBinary) else sizes
        fits, own = sizes == parts, f"choices among {parts}"
    else:
        fits, own = (
            isinstance(space, Discrete) and bool(space.n == count),
            f"one of {count} actions",
        )
    if not fits:
        raise invalid(f"{model.name} gives {own}, but {model.environment.id} takes {space}")


def _action(action: Any, space: Any) -> Any:
    if isinstance(space, Box):
        return np.clip(np.reshape(action, space.shape), space.low, space.high).astype(space.dtype)
    if isinstance(space, Discrete):
        return action + int(space.start)
    return np.reshape(action, space.shape) + getattr(space, "start", 0)


def _state(observation: Any, model: Model) -> Any:
    features = model.imported.features
    if isinstance(observation, Mapping):
        keys = model.imported.observation_keys or [feature.name for feature in features]
        by_key = all(key in observation for key in keys)
        observation = tuple(observation[key] for key in (keys if by_key else observation))
    parts = observation if isinstance(observation, tuple) else [observation]
    state = np.concatenate([np.ravel(part) for part in parts]).astype(np.float64)
    if len(state) != len(features):
        raise invalid(
            f"{model.name} takes {len(features):,} features, but an observation of "
            f"{model.environment.id} has {len(state):,}"
        )
    return state
