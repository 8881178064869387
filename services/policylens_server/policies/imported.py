"""What imported policies share: they run on subsets of their input, and the outputs give votes."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens_common.patches import Indices
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import Decision, Flags, Floats
from policylens_server.policies.arrays import each_array, repeat, take
from policylens_server.policies.network import Network, RecurrentState
from policylens_server.policies.policy import Memory, by_game
from policylens_server.policies.sessions import Arguments, batch_sizes
from policylens_server.policies.shapley import EVERY, Attribution, Estimator

CELLS_AT_ONCE = 2**22  # of the inputs, outputs or states of the rows that are held together
MOST_GAMES = 256
# From what is shown, and which backgrounds, to inputs [n, subsets, backgrounds, ...].
Hide = Callable[[Flags, slice], NDArray[Any]]


class NetworkMemory(NamedTuple):
    state: Memory  # of the step's `advance`, which a GPU keeps
    earlier: RecurrentState  # [n, backgrounds, ...]: with nothing hidden, before the last step


class Scored(NamedTuple):
    """What a step's rows come to, with the games' axis first. Any of it may be infinite."""

    logits: Floats
    value: Floats
    attribution: Attribution
    earlier: RecurrentState


def blank_state(network: Network, *rows: int) -> RecurrentState:
    """[1, *rows, ...], for one game."""
    one = network.initial_state(1)
    return each_array(lambda part: np.broadcast_to(part, (1, *rows, *part.shape[1:])), one)


def games_at_once(estimator: Estimator, width: int) -> int:
    """`width` is the most numbers that a row has as input, output or state."""
    cells = estimator.subsets * estimator.backgrounds * width
    return min(max(CELLS_AT_ONCE // cells, 1), MOST_GAMES)


def padded_steps(
    blank: NDArray[Any], actions: int, estimator: Estimator, most: int
) -> Iterator[Arguments]:
    """The shapes of a GPU's steps, for up to `most` games. `blank` is one game's input."""
    for games in batch_sizes(most):
        first, allowed = np.zeros(games, np.bool_), np.ones((games, actions), np.bool_)
        yield repeat(blank, games), first, allowed, estimator


def score(
    network: Network,
    estimator: Estimator,
    hide: Hide,
    state: RecurrentState,
    first: Flags,
    allowed: Flags,
    twins: Indices | None = None,
) -> tuple[RecurrentState, Scored]:
    """One step of each game, which can be traced. A row whose twin is another row is not run.

    `state` is [n, subsets, backgrounds, ...]. Each has its own, or what is hidden would live on.
    """
    if state and first.any():
        state = each_array(lambda part: np.where(by_game(first, part), 0, part), state)
    states: list[RecurrentState] = []
    unhidden: list[tuple[Floats, Floats]] = []

    def play(shown: Flags, backgrounds: slice) -> Floats:
        inputs, own = hide(shown, backgrounds), (EVERY, EVERY, backgrounds)
        shape = inputs.shape[:3]
        rows, before = each_array(_flattened, (inputs, take(state, own)))
        masks = allowed.repeat(math.prod(shape[1:]), 0) if network.mask else None
        if twins is None:
            outputs = network.run(rows, before, masks)
        else:
            distinct = twins == np.arange(len(twins))
            rows, masks = each_array(lambda array: array.compress(distinct, 0), (rows, masks))
            sources = (distinct.cumsum() - 1).take(twins)
            outputs = each_array(lambda array: array.take(sources, 0), network.run(rows, (), masks))
        scores, values, after = each_array(lambda a: a.reshape(*shape, *a.shape[1:]), outputs)
        states.append(after)
        unhidden.append((scores[:, -1].copy(), values[:, -1]))
        return scores

    with np.errstate(invalid="ignore"):
        attribution = estimator.attribute(play)
    logits, value = (
        np.concatenate(outputs, 1).mean(1, np.float64).astype(np.float32)
        for outputs in zip(*unhidden, strict=True)
    )
    after = states[0]
    if len(states) > 1:
        after = each_array(lambda *parts: np.concatenate(parts, 2), *states)
    earlier = each_array(lambda part: part[:, -1].copy(), state)
    return after, Scored(logits, value, attribution, earlier)


def decisions_of(scored: Scored) -> Decision:
    logits, value, (bias, votes, errors), _ = scored
    failed = ~(logits < np.inf).all(1) | ~np.isfinite(logits).any(1)
    if failed.any():
        raise InvalidInputError(f"the policy gives {logits[failed][0].tolist()} on this input")
    # Policies give a masked action -inf, from which nothing can be subtracted.
    finite = np.isfinite(bias) & np.isfinite(votes).all(1)
    votes, errors = each_array(
        lambda term: np.where(finite[:, None], term, 0).astype(np.float32), (votes, errors)
    )
    return Decision(
        logits,
        np.where(finite, bias, logits).astype(np.float32),
        votes,
        value,
        standard_errors=errors,
        unexplained=~finite & np.isfinite(logits),
    )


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
