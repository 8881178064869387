"""Record what an agent does in a Gymnasium environment, as a trace for `policylens summarize`."""

import os
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, SupportsFloat

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate
from numpy.typing import ArrayLike

from policylens.step_log import StepLog


class Recorder(gym.Wrapper[Any, Any, Any, Any]):
    """Wraps a single or vector environment, and writes its steps to `path` when it is closed.

        with policylens.Recorder(gymnasium.make("CartPole-v1"), "trace.csv") as env:
            ...  # reset and step as usual, or env.step(action, value=v, probabilities=p)

    `path` ends in .csv, .tsv or .npz. `features` turns an observation into what is recorded of it:
    numbers, or a dictionary of numbers and words. `feature_names` names those values in order, and
    `action_names` the actions of a Discrete space.
    """

    def __new__(cls, env: Any = None, *args: Any, **options: Any) -> Any:
        if isinstance(env, VectorEnv):  # Gymnasium keeps the two kinds of wrapper apart
            return VectorRecorder(env, *args, **options)
        return super().__new__(cls)

    def __init__(
        self,
        env: gym.Env[Any, Any] | VectorEnv[Any, Any, Any],
        path: str | os.PathLike[str],
        *,
        features: Callable[[Any], Any] | None = None,
        feature_names: Sequence[str] = (),
        action_names: Sequence[str] = (),
    ) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"Recorder wraps a Gymnasium environment, not a {type(env).__name__}; "
                "with Stable-Baselines3, wrap the environment itself rather than its VecEnv"
            )
        super().__init__(env)
        spaces = env.observation_space, env.action_space
        self._log = StepLog(Path(path), 1, *spaces, features, feature_names, action_names)
        weakref.finalize(self, self._log.save)  # for programs that never call close

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._log.begin(0, observation)
        return observation, info

    def step(
        self,
        action: Any,
        *,
        value: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        q_values: ArrayLike | None = None,
    ) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """The value and the scores are those of the state in which `action` was chosen."""
        (decision,) = self._log.decisions([action], value, probabilities, q_values)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._log.step(0, decision, observation, reward, terminated, truncated)
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        self._log.save()
        super().close()


class VectorRecorder(VectorWrapper[Any, Any, Any, Any, Any]):
    """What `Recorder` gives for a vector environment. Values and scores have a row per copy."""

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        path: str | os.PathLike[str],
        *,
        features: Callable[[Any], Any] | None = None,
        feature_names: Sequence[str] = (),
        action_names: Sequence[str] = (),
    ) -> None:
        super().__init__(env)
        spaces = env.single_observation_space, env.single_action_space
        self._log = StepLog(
            Path(path), env.num_envs, *spaces, features, feature_names, action_names
        )
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._resets_at_once = mode is AutoresetMode.SAME_STEP
        weakref.finalize(self, self._log.save)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        mask = (options or {}).get("reset_mask")  # now, since the environment takes it out
        observations, infos = self.env.reset(seed=seed, options=options)
        for copy, observation in enumerate(iterate(self.observation_space, observations)):
            if mask is None or mask[copy]:
                self._log.begin(copy, observation)
        return observations, infos

    def step(
        self,
        actions: Any,
        *,
        value: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        q_values: ArrayLike | None = None,
    ) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        each = list(iterate(self.action_space, actions))
        decisions = self._log.decisions(each, value, probabilities, q_values)
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        for i, observation in enumerate(iterate(self.observation_space, observations)):
            self._log.step(i, decisions[i], observation, rewards[i], terminated[i], truncated[i])
            if self._resets_at_once and (terminated[i] or truncated[i]):
                self._log.begin(i, observation)
        return observations, rewards, terminated, truncated, infos

    def close(self, **options: Any) -> None:
        self._log.save()
        super().close(**options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
