"""The `imitation` library's rollouts: episodes end to end, each with a last observation."""

from collections.abc import Mapping

import numpy as np

from policylens_server.errors import InvalidInputError
from policylens_server.traces.formats.arrays import Array
from policylens_server.traces.limits import check_size


def fits(arrays: Mapping[str, Array]) -> bool:
    names = ("obs", "acts", "terminal", "indices")
    if not all(name in arrays and arrays[name].shape and not arrays[name].flaw for name in names):
        return False
    observations, steps, episodes, joints = (arrays[name].shape[0] for name in names)
    return observations == steps + episodes and episodes == joints + 1


def by_step(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The same arrays, each with a row per step."""
    rest = dict(arrays)
    obs, terminal, indices = rest["obs"], rest.pop("terminal"), rest.pop("indices")
    steps = rest["acts"].shape[0]
    check_size(obs.shape[0], unpacked_bytes=obs.bytes + terminal.bytes + indices.bytes)
    if indices.dtype.kind not in "iuf" or len(indices.shape) > 1 or len(terminal.shape) > 1:
        raise InvalidInputError("its `indices` and `terminal` must be lists of numbers")
    ends = np.append(np.nan_to_num(indices.load()).astype(np.intp), steps)
    if ((lengths := np.diff(ends, prepend=0)) < 1).any():
        raise InvalidInputError(f"its `indices` do not cut {steps:,} steps into episodes")
    episode = np.repeat(np.arange(len(ends)), lengths)
    terminated = np.zeros(steps, np.bool_)
    terminated[ends - 1] = terminal.load() == 1
    rows = np.arange(steps) + episode
    return rest | {
        "obs": Array((steps, *obs.shape[1:]), obs.dtype, lambda: obs.load()[rows]),
        "episode": Array.of(episode),
        "terminated": Array.of(terminated),
    }
