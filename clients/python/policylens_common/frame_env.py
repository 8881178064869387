"""Shows any Gymnasium environment as frames and numbered actions."""

import enum
import json
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from policylens.v1.models_pb2 import Environment
from policylens_common.errors import invalid
from policylens_common.patches import Pixels

MIN_SIDE = 16  # a smaller array is a grid of symbols, not a picture
TIME_LIMIT = 27_000  # steps, as in ALE, for an environment that has no limit of its own


class FrameEnv(gymnasium.Env[Pixels, Any]):
    """Its frames are the environment's observations if those are RGB, and else its renderings."""

    def __init__(self, environment: Environment) -> None:
        # A spec, not the id: `gymnasium.make` would import any module that an id names.
        spec, options = gymnasium.spec(environment.id), _options(environment)
        options.setdefault("max_episode_steps", spec.max_episode_steps or TIME_LIMIT)
        self.environment, self.game = environment, gymnasium.make(spec, **options)
        actions = self.game.action_space
        if not isinstance(actions, Discrete):
            kind = "continuous" if isinstance(actions, Box) else type(actions).__name__
            raise invalid(
                f"{spec.id} has {kind} actions, and an agent needs Discrete ones: set "
                "environment.options if it has a discrete form, or register a wrapper that "
                "numbers them"
            )
        self.rendered = not _is_picture(self.game.observation_space)
        if self.rendered:
            self.game.close()
            if "rgb_array" not in self.game.metadata.get("render_modes", ()):
                raise invalid(
                    f"{spec.id} has no frames: give it uint8 [H, W, 3] observations, or the "
                    "render mode `rgb_array`"
                )
            self.game = gymnasium.make(spec, render_mode="rgb_array", **options)
        self.first_action, self.action_space = int(actions.start), Discrete(actions.n)
        self.action_names = _action_names(self.game.unwrapped, self.first_action, int(actions.n))
        self.observation_space = Box(0, 255, self.reset(seed=0)[0].shape, np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Pixels, dict[str, Any]]:
        observation, info = self.game.reset(seed=seed, options=options)
        return self._frame(observation), info

    def step(self, action: int) -> tuple[Pixels, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(max(self.environment.frame_skip, 1)):
            seen, reward, terminated, truncated, info = self.game.step(self.first_action + action)
            total += float(reward)
            if terminated or truncated:
                break
        return self._frame(seen), total, bool(terminated), bool(truncated), info

    def close(self) -> None:
        self.game.close()

    def _frame(self, observation: Any) -> Pixels:
        picture = np.asarray(self.game.render() if self.rendered else observation)
        if picture.dtype != np.uint8 or picture.shape[2:] != (3,):
            raise invalid(
                f"{self.environment.id} shows {picture.dtype} {list(picture.shape)}, "
                "and a frame must be uint8 [H, W, 3]"
            )
        step = max(self.environment.shrink, 1)
        return picture[::step, ::step].copy()  # an environment may draw on one array again


def _options(environment: Environment) -> dict[str, Any]:
    """Never text, which some environments would take for a module or a file to load."""
    try:
        options = json.loads(environment.options or "{}")
    except (ValueError, RecursionError):
        options = None
    if not isinstance(options, dict) or not all(
        isinstance(value, int | float) for value in options.values()
    ):
        raise invalid("environment.options may hold only numbers and booleans")
    return options


def _is_picture(space: gymnasium.Space[Any]) -> bool:
    if not isinstance(space, Box) or space.dtype != np.uint8:
        return False
    return space.shape[2:] == (3,) and min(space.shape[:2]) >= MIN_SIDE


def _action_names(game: Any, first: int, count: int) -> tuple[str, ...]:
    """From `get_action_meanings()` as in ALE, or an enum named `actions` as in MiniGrid."""
    numbers, names = range(first, first + count), []
    if hasattr(game, "get_action_meanings"):
        names = [str(name) for name in game.get_action_meanings()]
    elif isinstance(getattr(game, "actions", None), enum.EnumMeta):
        names = [one.name.upper() for one in game.actions if one.value in numbers]
    distinct = len(set(names)) == len(names) == count
    return tuple(names if distinct else (f"ACTION_{number}" for number in numbers))
