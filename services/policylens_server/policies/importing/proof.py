"""Checks that a plain file gives what the file that it was rewritten from gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.models.contract import Doubles, Flags, Floats
from policylens_server.policies.importing.batching import all_allowed
from policylens_server.policies.importing.exported import ExportedFile, Tensors
from policylens_server.policies.importing.heads import SWITCHES, Head, heads_of
from policylens_server.policies.importing.readings import Reading
from policylens_server.policies.importing.rewrite import switch_logits
from policylens_server.policies.network import Network

MAX_ACTIONS = 1024
TOLERANCE = 1e-3
REPEATED_STEPS = 12
TIES = 0.01  # of the choices may differ, where rounding decides between equal scores


def head_scores(file: ExportedFile, played: Tensors) -> Doubles:
    """[steps, size]: the original's scores, side by side."""
    if (count := sum(played[head.tensor].shape[1] for head in file.heads)) > MAX_ACTIONS:
        raise LimitError(f"the action has {count:,} scores; the limit is {MAX_ACTIONS:,}")
    scores = np.hstack([_scores(head, played) for head in file.heads]).astype(np.float64)
    if not (finite := (scores < np.inf).all(1)).all():
        raise InvalidInputError(
            f"expected finite scores; found NaN or infinity, at step {finite.argmin()}"
        )
    return scores


def check_repeats(file: ExportedFile, observations: NDArray[Any], starts: Flags) -> None:
    rows = np.arange(REPEATED_STEPS) % len(observations)
    first, second = (file.play(observations[rows], starts[rows]) for _ in range(2))
    if not all(np.array_equal(first[name], second[name], equal_nan=True) for name in first):
        raise InvalidInputError(
            "expected the same outputs for the same input; found that they differ: export the "
            "scores in evaluation mode, without sampling or dropout"
        )


def play_plain(
    network: Network, observations: NDArray[Any], starts: Flags
) -> tuple[Floats, Floats]:
    """The scores and the value of each step."""
    if not network.states:
        return network.run(observations, (), all_allowed(network, len(observations)))[:2]
    steps, state = [], network.initial_state(1)
    for observation, start in zip(observations, starts, strict=True):
        state = network.initial_state(1) if start else state
        scores, values, state = network.run(observation[None], state, all_allowed(network, 1))
        steps.append((scores[0], values[0]))
    return np.array([step[0] for step in steps]), np.array([step[1] for step in steps])


def prove(
    file: ExportedFile, reading: Reading, played: Tensors, scores: Floats, values: Floats
) -> None:
    """The scores and values must be the original's, and the best scores must be its choices."""
    amounts, choices = reading.split(head_scores(file, played))
    expected = np.hstack([amounts, *choices])
    is_same = np.allclose(scores, expected, TOLERANCE, TOLERANCE)
    if file.value:
        is_same &= np.allclose(values, played[file.value][:, 0], TOLERANCE, TOLERANCE, True)
    for output in {head.output for head in file.heads if head.choice}:
        made = np.hstack([_action(file, head, played) for head in heads_of(file.graph, output)])
        if (
            made.shape != played[output].shape
            or not np.isclose(made, played[output]).mean() >= 1 - TIES
        ):
            is_same = False
    if not is_same:
        raise InvalidInputError(
            f"the scores found behind {file.heads[0].output!r} do not give what the file gives: "
            "export the scores as its first output"
        )


def _scores(head: Head, played: Tensors) -> NDArray[Any]:
    scores = played[head.tensor]
    return scores @ switch_logits(scores.shape[1]) if head.kind == SWITCHES else scores


def _action(file: ExportedFile, head: Head, played: Tensors) -> NDArray[Any]:
    scores = _scores(head, played)
    if not head.choice:
        return scores
    return np.asarray(scores.reshape(len(scores), file.head_size(head.choice), -1).argmax(2))
