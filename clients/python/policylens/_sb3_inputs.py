"""What stands between an environment and a Stable-Baselines3 policy: stacking, normalising and
transposing. A saved model has lost these wrappers, so they are worked out from what is left.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import (
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_wrapper,
)
from torch import Tensor

from policylens._trace_input import States
from policylens_common.errors import invalid

GREY_STACK = (4, 84, 84)
FITTED_STATES = 2000


@dataclass
class Input:
    """The whole observation, or one key of a dictionary."""

    shape: tuple[int, ...]  # of the stack, as the environment lays it out
    transposed: bool  # the environment gives its channels last, and the policy takes them first
    axis: int  # along which steps are stacked, counting from the end
    moments: Any  # the normaliser's, or None
    normalizer: Any
    stacked_here: int = 1  # steps that this stacks itself, as its memory

    @property
    def normalized_first(self) -> bool:
        """Whether each step is normalised before it is stacked."""
        return self.moments is not None and self.moments.mean.shape != self.shape

    @property
    def step_shape(self) -> tuple[int, ...]:
        """Of the observation that it is given."""
        shape = list(self.shape)
        shape[self.axis] //= self.stacked_here
        return tuple(shape)

    @property
    def memory_shape(self) -> tuple[int, ...]:
        shape = list(self.shape)
        shape[self.axis] -= self.step_shape[self.axis]
        return tuple(shape)

    def prepare(self, given: Tensor, memory: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """What the policy takes, and the next memory [n, values]."""
        if memory is None:
            stack = self._normalized_steps(given) if self.normalized_first else given
        else:
            earlier = memory.reshape(-1, *self.memory_shape)
            stack = torch.cat(
                [earlier, self._normalized(given) if self.normalized_first else given], self.axis
            )
            start, length = self.step_shape[self.axis], self.memory_shape[self.axis]
            memory = stack.narrow(self.axis, start, length).flatten(1)
        if self.moments is not None and not self.normalized_first:
            stack = self._normalized(stack)
        return stack.permute(0, 3, 1, 2) if self.transposed else stack, memory

    def _normalized(self, values: Tensor) -> Tensor:
        mean, spread = self.moments.mean, np.sqrt(self.moments.var + self.normalizer.epsilon)
        scaled = (values - torch.as_tensor(mean).float()) / torch.as_tensor(spread).float()
        return scaled.clamp(-self.normalizer.clip_obs, self.normalizer.clip_obs)

    def _normalized_steps(self, stack: Tensor) -> Tensor:
        """Each step of a stack. The zeros that stand for steps before the first stay zeros."""
        *earlier, last = stack.split(self.moments.mean.shape[self.axis], self.axis)
        steps, seen = [], torch.zeros(1)
        for step in earlier:
            seen = seen + step.abs().sum(tuple(range(1, step.ndim)), keepdim=True)
            steps.append(self._normalized(step) * (seen > 0))
        return torch.cat([*steps, self._normalized(last)], self.axis)


def inputs_of(
    model: Any, on_frames: bool, vec_normalize: Any, states: States | None
) -> dict[str, Input]:
    """By key; a lone observation has the key ""."""
    whole, normalizer = model.observation_space, _normalizer(model, vec_normalize)
    parts = _in_order(whole, states) if isinstance(whole, spaces.Dict) else {"": whole}
    if (
        on_frames
        and whole.shape != GREY_STACK
        and (len(whole.shape or ()) != 3 or whole.shape[0] != 3)
    ):
        raise invalid(f"concepts need a policy on RGB frames or 4×84×84 stacks, not on {whole}")
    inputs = {}
    for key, space in parts.items():
        shape, moments = space.shape or (1,), None
        transposed = shape != GREY_STACK if on_frames else _is_transposed(model, space, states)
        if normalizer and normalizer.norm_obs:
            moments = normalizer.obs_rms.get(key) if key else normalizer.obs_rms
        axis = -3 if is_image_space(space) and not transposed else -1
        shape = (*shape[1:], shape[0]) if transposed else shape
        inputs[key] = Input(shape, transposed, axis, moments, normalizer)
        if moments is not None:
            _check_moments(inputs[key])
    if states is not None:
        _stack_to_fit(inputs, parts, states.values.shape[1], model.get_env() or normalizer)
    if normalizer is None and vec_normalize is None and _had_normalizer(model, inputs, states):
        raise invalid(
            "this model seems to have been trained inside a VecNormalize, which its zip does not "
            "hold: give `vec_normalize=VecNormalize.load(path, venv)`. If the states are as the "
            "network takes them, give `vec_normalize=False`"
        )
    return inputs


def _in_order(whole: spaces.Dict, states: States | None) -> dict[str, Any]:
    """As the trace has its keys, if it names them all. Some wrappers sort the model's."""
    named = []
    for name in states.names if states else ():
        keys = [key for key in whole.spaces if f"{name}_".startswith(f"{key}_")]
        named.append(max(keys, key=len, default=""))
    order = named if set(named) == set(whole.spaces) else list(whole.spaces)
    return {key: whole[key] for key in order}


def _normalizer(model: Any, given: Any) -> Any:
    if given is False:
        return None
    found = (
        model.get_vec_normalize_env() if given is None else unwrap_vec_wrapper(given, VecNormalize)
    )
    if given is not None and found is None:
        raise invalid("vec_normalize must be the VecNormalize itself: load it first")
    if found and found.norm_obs and model.num_timesteps:
        moments = found.obs_rms.values() if isinstance(found.obs_rms, dict) else [found.obs_rms]
        if any(one.count < 1 for one in moments):
            raise invalid("this VecNormalize is a new one: load the one that was saved in training")
    return found


def _check_moments(part: Input) -> None:
    """They must be of the whole stack, or of one of its steps."""
    learnt = part.moments.mean.shape
    sizes = list(zip(learnt, part.shape, strict=False))
    axes = [axis - len(sizes) for axis, (step, stack) in enumerate(sizes) if step != stack]
    if len(learnt) != len(part.shape) or axes[1:] or any(stack % step for step, stack in sizes):
        raise invalid(
            f"the VecNormalize is for observations of shape {list(learnt)}, but the model takes "
            f"{list(part.shape)}"
        )
    part.axis = axes[0] if axes else part.axis


def _is_transposed(model: Any, space: Any, states: States | None) -> bool:
    """The model's own space has its channels first, whichever way the environment had them."""
    if not is_image_space(space):
        return False
    sides = space.shape[1:]
    shapes = [shape for shape in (states.shapes if states else ()) if len(shape) == 3]
    first, last = any(s[1:] == sides for s in shapes), any(s[:2] == sides for s in shapes)
    if first != last:
        return last
    wrapper = unwrap_vec_wrapper(model.get_env(), VecTransposeImage)
    return wrapper is not None and not wrapper.skip


def _stack_to_fit(inputs: dict[str, Input], parts: dict[str, Any], width: int, env: Any) -> None:
    """If the states are single steps of a VecFrameStack's, the export stacks them itself."""
    steps, rest = divmod(sum(math.prod(part.shape) for part in inputs.values()), width)
    if steps < 2 or rest or any(part.shape[part.axis] % steps for part in inputs.values()):
        return
    shown = any(
        part.normalized_first or _repeats(parts[key], steps) for key, part in inputs.items()
    )
    if shown or unwrap_vec_wrapper(env, VecFrameStack):
        for part in inputs.values():
            part.stacked_here = steps


def _repeats(space: Any, steps: int) -> bool:
    """Whether each bound comes `steps` times running, as VecFrameStack leaves them."""
    if not isinstance(space, spaces.Box):
        return False
    bounds = np.stack([space.low, space.high]).reshape(2, -1, steps)
    return bool((bounds == bounds[..., :1]).all() and (bounds != bounds[:, :1]).any())


def _had_normalizer(model: Any, inputs: dict[str, Input], states: States | None) -> bool:
    """An on-policy model keeps its last raw observation only if it had one."""
    if model._last_original_obs is None:
        return False
    if not isinstance(model, OffPolicyAlgorithm):
        return True
    if model._last_obs is None or states is None or any(p.transposed for p in inputs.values()):
        return False
    # An off-policy model always keeps two observations. With a normaliser they are one state, raw
    # and normalised. Without, they are successive states. The user's states tell which fits better.
    raw, seen = (_last_step(last, inputs) for last in (model._last_original_obs, model._last_obs))
    values = states.values[:FITTED_STATES]
    varies = values.std(0) > 0
    if raw.shape[1] != len(varies) or not varies.any():
        return False
    values, raw, seen = values[:, varies], raw[:, varies], seen[:, varies]
    mean, spread = values.mean(0), values.std(0)
    scaled, scaled_raw = (values - mean) / spread, (raw - mean) / spread
    dynamics = np.linalg.lstsq(scaled[:-1], scaled[1:], rcond=1e-3)[0]
    as_successor = np.abs((seen - mean) / spread - scaled_raw @ dynamics).mean()
    return bool(np.abs(seen - scaled_raw).mean() < as_successor)


def _last_step(observations: Any, inputs: dict[str, Input]) -> NDArray[Any]:
    """The model's own observations, as flat states [environments, features]."""
    parts = []
    for key, part in inputs.items():
        stacks = np.reshape(observations[key] if key else observations, (-1, *part.shape))
        parts.append(np.split(stacks, part.stacked_here, part.axis)[-1].reshape(len(stacks), -1))
    return np.concatenate(parts, 1, dtype=np.float64)
