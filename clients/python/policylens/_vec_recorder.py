"""The Recorder of a Stable-Baselines3 VecEnv. Only this module needs that library."""

import os
from collections.abc import Iterator
from typing import Any

from gymnasium.vector.utils import batch_space, iterate
from numpy.typing import ArrayLike
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from policylens._closing import Closing
from policylens._step_log import StepLog


class VecRecorder(VecEnvWrapper, Closing):
    """What `Recorder` gives for a VecEnv. Inside `VecNormalize`, it records the raw numbers."""

    def __init__(self, env: VecEnv, path: str | os.PathLike[str], **options: Any) -> None:
        super().__init__(env)
        self._log = StepLog(path, env.num_envs, env.observation_space, env.action_space, **options)
        self._batch_space = batch_space(env.observation_space, env.num_envs)

    def reset(self) -> Any:
        """As the environment's. Episodes that were under way count as truncated."""
        observations = self.venv.reset()
        for copy, observation in self._each(observations):
            self._log.begin(copy, observation)
        return observations

    def step(self, actions: Any, **scores: ArrayLike | None) -> Any:
        """As `Recorder.step`, with `value` [envs] and the scores [envs, actions]."""
        self.step_async(actions, **scores)
        return self.step_wait()

    def step_async(
        self,
        actions: Any,
        *,
        value: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        q_values: ArrayLike | None = None,
    ) -> None:
        """Starts a `step`."""
        self._decisions = self._log.decisions(list(actions), value, probabilities, q_values)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        """Ends a `step`."""
        observations, rewards, dones, infos = self.venv.step_wait()
        for i, observation in self._each(observations):
            truncated = dones[i] and infos[i].get("TimeLimit.truncated", False)
            terminated = dones[i] and not truncated
            self._log.step(i, self._decisions[i], observation, rewards[i], terminated, truncated)
            if dones[i]:
                self._log.begin(i, observation)
        return observations, rewards, dones, infos

    def close(self) -> None:
        """Finishes the file, and closes the environment."""
        self._log.close()
        super().close()

    def _each(self, observations: Any) -> Iterator[tuple[int, Any]]:
        return enumerate(iterate(self._batch_space, observations))
