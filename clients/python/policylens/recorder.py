"""Record what an agent does in a Gymnasium environment, as a trace for `policylens summarize`."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, SupportsFloat

import gymnasium as gym
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate
from numpy.typing import ArrayLike

from policylens._closing import Closing
from policylens._step_log import StepLog

if TYPE_CHECKING:
    _VectorWrapper = VectorWrapper[Any, Any, Any, Any, Any]
else:  # it is not generic before Gymnasium 1.4
    _VectorWrapper = VectorWrapper


class Recorder(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Wraps an environment, and writes each step to `path` as it is taken.

    Args:
        env: A Gymnasium environment, single or vector, or a Stable-Baselines3 `VecEnv`.
        path: Ends in .csv, .tsv or .npz. The recorders of one program share the file, with its
            workers'. A later program's replace it.
        features: Turns an observation into what is recorded of it: numbers, or a dictionary of
            numbers and words.
        feature_names: A name for each recorded value, in order.
        action_names: A name for each action of a Discrete space, or each amount of a Box. Any
            name may end in its unit: `power (kW)`.
        append: Keeps the steps that an earlier program wrote to the file.

    Example:
        >>> with policylens.Recorder(gymnasium.make("CartPole-v1"), "trace.csv") as env:
        ...     env.reset()
        ...     env.step(0)
    """

    def __new__(cls, env: Any = None, *args: Any, **options: Any) -> Any:
        # Each kind of environment has its own kind of wrapper.
        if isinstance(env, VectorEnv):
            return VectorRecorder(env, *args, **options)
        sb3 = sys.modules.get("stable_baselines3.common.vec_env")
        if sb3 and isinstance(env, sb3.VecEnv):
            from policylens._vec_recorder import VecRecorder

            return VecRecorder(env, *args, **options)
        return super().__new__(cls)

    def __init__(
        self,
        env: Any,
        path: str | os.PathLike[str],
        *,
        features: Callable[[Any], Any] | None = None,
        feature_names: Sequence[str] = (),
        action_names: Sequence[str] = (),
        append: bool = False,
    ) -> None:
        options: dict[str, Any] = {
            "features": features,
            "feature_names": feature_names,
            "action_names": action_names,
            "append": append,
        }
        if not isinstance(env, gym.Env):
            raise TypeError(
                "Recorder wraps a Gymnasium environment or a Stable-Baselines3 VecEnv, "
                f"not a {type(env).__name__}"
            )
        gym.utils.RecordConstructorArgs.__init__(
            self, path=os.fspath(path), _disable_deepcopy=True, **options
        )
        gym.Wrapper.__init__(self, env)
        self._log = StepLog(path, 1, env.observation_space, env.action_space, **options)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """As the environment's. An episode that was under way counts as truncated.

        Args:
            seed: As for the environment.
            options: As for the environment.

        Example:
            >>> observation, info = env.reset(seed=0)
        """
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
        """As the environment's. Give the same keywords at every step, as arrays or tensors.

        Args:
            action: What the agent chose.
            value: A number: the value of the state in which it chose.
            probabilities: [actions], in that state.
            q_values: [actions], in that state. A forbidden action's may be −inf.

        Example:
            >>> env.step(1, value=20.5, probabilities=[0.1, 0.9])
        """
        (decision,) = self._log.decisions([action], value, probabilities, q_values)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._log.step(0, decision, observation, reward, terminated, truncated)
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        """Finishes the file, and closes the environment.

        Example:
            >>> env.close()
        """
        self._log.close()
        super().close()


class VectorRecorder(_VectorWrapper, Closing):
    """What `Recorder` gives for a Gymnasium vector environment, in any autoreset mode."""

    def __init__(
        self,
        env: "VectorEnv[Any, Any, Any]",
        path: str | os.PathLike[str],
        **options: Any,
    ) -> None:
        super().__init__(env)
        spaces = env.single_observation_space, env.single_action_space
        self._log = StepLog(path, env.num_envs, *spaces, **options)
        # Environments may share one `metadata`, which then has the mode of the last one made.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._resets_at_once = mode is AutoresetMode.SAME_STEP

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """As the environment's. `options["reset_mask"]`, bool [envs], resets only some."""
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
        """As `Recorder.step`, with `value` [envs] and the scores [envs, actions]."""
        each = list(iterate(self.action_space, actions))
        decisions = self._log.decisions(each, value, probabilities, q_values)
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        for i, observation in enumerate(iterate(self.observation_space, observations)):
            self._log.step(i, decisions[i], observation, rewards[i], terminated[i], truncated[i])
            if self._resets_at_once and (terminated[i] or truncated[i]):
                self._log.begin(i, observation)
        return observations, rewards, terminated, truncated, infos

    def close(self, **options: Any) -> None:
        """Finishes the file, and closes the environment with `options`."""
        self._log.close()
        super().close(**options)
