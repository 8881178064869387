"""TorchRL's rollouts: what a step led to is under `next`, and time is the last axis of a batch."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from policylens_server.traces.formats.arrays import Array
from policylens_server.traces.limits import check_size

NAMES = {"collector.traj_ids": "episode", "is_init": "is_first", "action_value": "q_values"}
# These are under `next` as well, as an observation is.
NOT_OBSERVED = ("done", "terminated", "truncated", "reward", "step_count", "episode_reward")
MEMORY = "recurrent_state"


def fits(arrays: Mapping[str, Array]) -> bool:
    done = arrays.get("next.done")
    return "action" in arrays and done is not None and len(done.shape) > 1 and done.shape[-1] == 1


def by_step(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The same arrays, each with a row per step, and under our names."""
    batch = arrays["next.done"].shape[:-1]
    check_size(steps := math.prod(batch))
    observed = [
        name
        for name in arrays
        if f"next.{name}" in arrays and not name.startswith((*NOT_OBSERVED, *NAMES, MEMORY))
    ]
    names = NAMES if observed == ["observation"] else NAMES | {n: f"obs.{n}" for n in observed}
    flat = {names.get(name, name): _flat(array, batch) for name, array in arrays.items()}
    if len(batch) > 1 and steps:
        flat["env"] = Array.of(np.arange(steps) // batch[-1])
    flat["action"] = _numbered(flat["action"])
    return flat


def _flat(array: Array, batch: tuple[int, ...]) -> Array:
    if array.shape[: len(batch)] != batch:
        return array
    shape = (math.prod(batch), *array.shape[len(batch) :])
    return replace(array, shape=shape, load=lambda: array.load().reshape(shape))


def _numbered(action: Array) -> Array:
    """A discrete action is a one-hot by default."""
    if action.flaw or action.dtype.kind not in "biu" or len(action.shape) != 2 or action.width < 2:
        return action
    check_size(action.shape[0], action.width)
    values = action.load()
    is_one_hot = np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all()
    return Array.of(values.argmax(axis=1) if is_one_hot else values)
