"""What imported policies share: they run on subsets of their input, and the outputs give votes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens_common.patches import Indices
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import Decision, Flags, Floats
from policylens_server.policies.arrays import each_array, put, repeat, take
from policylens_server.policies.network import Network, RecurrentState
from policylens_server.policies.policy import Batch
from policylens_server.policies.shapley import EVERY, Estimator

CELLS_AT_ONCE = 2**22  # of the inputs, outputs or states of the rows that are held together
MOST_GAMES = 256
# From what is shown, and which backgrounds, to inputs [n, subsets, backgrounds, ...].
Hide = Callable[[Flags, slice], NDArray[Any]]


class NetworkMemory(NamedTuple):
    # [n, subsets, backgrounds, ...]. Each has its own, or what is hidden would live on in memory.
    state: RecurrentState
    earlier: RecurrentState  # [n, backgrounds, ...]: with nothing hidden, before the last step


def start_network(network: Network, estimator: Estimator, count: int) -> NetworkMemory:
    def zeros(*rows: int) -> RecurrentState:
        one = network.initial_state(1)
        return each_array(lambda part: np.broadcast_to(part, (1, *rows, *part.shape[1:])), one)

    subsets, backgrounds = estimator.subsets, estimator.backgrounds
    return repeat(NetworkMemory(zeros(subsets, backgrounds), zeros(backgrounds)), count)


def games_at_once(estimator: Estimator, width: int) -> int:
    """`width` is the most numbers that a row has as input, output or state."""
    cells = estimator.subsets * estimator.backgrounds * width
    return min(max(CELLS_AT_ONCE // cells, 1), MOST_GAMES)


def decide(
    network: Network,
    estimator: Estimator,
    hide: Hide,
    memory: NetworkMemory,
    batch: Batch,
    twins: Indices | None = None,
) -> tuple[NetworkMemory, Decision]:
    """One step of each game. A row whose twin is another row is not run."""
    state = each_array(np.ndarray.copy, memory.state)
    put(state, batch.first, (0,) * len(state))
    earlier = each_array(lambda part: part[:, -1].copy(), state)
    unhidden: list[tuple[Floats, Floats]] = []

    def play(shown: Flags, backgrounds: slice) -> Floats:
        inputs, own = hide(shown, backgrounds), (EVERY, EVERY, backgrounds)
        shape = inputs.shape[:3]
        rows, before = each_array(_flattened, (inputs, take(state, own)))
        allowed = batch.allowed.repeat(math.prod(shape[1:]), 0) if network.mask else None
        if twins is None:
            outputs = network.run(rows, before, allowed)
        else:
            distinct = twins == np.arange(len(twins))
            rows, allowed = each_array(lambda array: array.compress(distinct, 0), (rows, allowed))
            sources = (distinct.cumsum() - 1).take(twins)
            outputs = each_array(
                lambda array: array.take(sources, 0), network.run(rows, (), allowed)
            )
        scores, values, after = each_array(lambda a: a.reshape(*shape, *a.shape[1:]), outputs)
        put(state, own, after)
        unhidden.append((scores[:, -1].copy(), values[:, -1]))
        return scores

    with np.errstate(invalid="ignore"):
        bias, votes, errors = estimator.attribute(play)
    logits, value = (
        np.concatenate(outputs, 1).mean(1, np.float64).astype(np.float32)
        for outputs in zip(*unhidden, strict=True)
    )
    failed = ~(logits < np.inf).all(1) | ~np.isfinite(logits).any(1)
    if failed.any():
        raise InvalidInputError(f"the policy gives {logits[failed][0].tolist()} on this input")
    # Policies give a masked action -inf, from which nothing can be subtracted.
    finite = np.isfinite(bias) & np.isfinite(votes).all(1)
    votes, errors = each_array(
        lambda term: np.where(finite[:, None], term, 0).astype(np.float32), (votes, errors)
    )
    decisions = Decision(
        logits,
        np.where(finite, bias, logits).astype(np.float32),
        votes,
        value,
        standard_errors=errors,
        unexplained=~finite & np.isfinite(logits),
    )
    return NetworkMemory(state, earlier), decisions


def run_instead(
    network: Network, inputs: NDArray[Any], earlier: RecurrentState, allowed: Flags
) -> Floats:
    """The scores, had each of `inputs` [tries, backgrounds, ...] been one game's last input."""
    tries, backgrounds = inputs.shape[:2]
    state = tuple(np.concatenate([part[:backgrounds]] * tries) for part in earlier)
    masks = allowed[None].repeat(tries * backgrounds, 0)
    scores = network.run(inputs.reshape(-1, *inputs.shape[2:]), state, masks).scores
    return np.asarray(scores.reshape(tries, backgrounds, -1).mean(1))


def _flattened(array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(-1, *array.shape[3:])
