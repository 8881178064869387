"""The one form in which every torch policy is exported."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

PROBES = 6  # made-up observations
TOLERANCE = 1e-4  # of the outputs' size


class PlainPolicy(NamedTuple):
    # It takes (observation, *state), and gives (scores, value if it has one, *next state).
    module: nn.Module
    probes: Tensor  # [n, ...]: observations that it takes
    state: tuple[Tensor, ...]  # zeros, for a batch of one
    has_value: bool
    # What the original gives over a game [steps, ...]: its scores and value [steps, outputs].
    play: Callable[[Tensor], NDArray[Any]]


def play_module(
    module: Callable[..., Sequence[Tensor]], state: Sequence[Tensor], game: Tensor
) -> NDArray[Any]:
    """`PlainPolicy.play` of a module in the plain form, one observation at a time."""
    steps, state = [], [part.clone() for part in state]
    for observation in game:
        outputs = module(observation[None].clone(), *state)
        count = len(outputs) - len(state)
        steps.append(torch.cat([part.flatten() for part in outputs[:count]]))
        state = outputs[count:]
    return torch.stack(steps).numpy()


def agree(found: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.bool_]:
    """For each row of outputs [..., outputs], whether the two differ only by rounding."""
    if found.shape != expected.shape:
        return np.zeros(expected.shape[:-1], np.bool_)
    size = np.median(np.abs(np.nan_to_num(expected, posinf=0, neginf=0)))
    close = np.isclose(found, expected, 10 * TOLERANCE, TOLERANCE * max(size, 1), equal_nan=True)
    return np.asarray(close.all(-1))


def batch_axis(state: Tensor) -> int:
    """Of a state for a batch of one. Torch puts an LSTM's second, after its layers."""
    return 1 if state.ndim == 3 and state.shape[1] == 1 else 0
