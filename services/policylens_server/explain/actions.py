"""How actions are chosen, named and compared."""

from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Indices
from policylens_server.models.contract import Decision, Floats

Mask = NDArray[np.bool_]  # [actions]: those that are allowed


def name_pair(model: Model, action: int, foil: int) -> tuple[str, str]:
    """What a player would call two actions, or their own names if those labels are the same."""
    labels = model.action_labels
    names = labels if labels and labels[action] != labels[foil] else model.actions
    return names[action], names[foil]


def default_foil(model: Model, decision: Decision, action: int, allowed: Mask | None = None) -> int:
    """The likeliest action that moves another way: "UP rather than UP+FIRE" tells little.

    It is of the same part as `action`, and is allowed if any other is.
    """
    (part,) = [part for part in parts_of(model) if action in part]
    ranked = np.argsort(-_masked(decision.logits, allowed)).tolist()
    others = [other for other in ranked if other != action and other in part]
    open_to_it = [other for other in others if allowed is None or allowed[other]]
    moves = [name.replace("FIRE", "").replace("NOOP", "") for name in model.actions]
    return int(next((other for other in open_to_it if moves[other] != moves[action]), others[0]))


def parts_of(model: Model) -> list[range]:
    """The outputs that belong to each part of the action. Most actions have one part."""
    count, about = len(model.actions), model.imported
    sizes = [1] * count if about.outputs == "amounts" else about.action_parts or [count]
    return [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


def centred(model: Model, scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Scores [..., actions] less each part's mean, since what favours all decides nothing."""
    if model.imported.outputs == "amounts":
        return scores
    parts = [scores[..., part.start : part.stop] for part in parts_of(model)]
    return np.concatenate([part - part.mean(-1, keepdims=True) for part in parts], -1)


def choose(model: Model, scores: Floats, allowed: Mask | None = None) -> Indices:
    """The best output of each part [..., parts], from scores [..., actions]."""
    scores = _masked(scores, allowed)
    best = [part.start + scores[..., part.start : part.stop].argmax(-1) for part in parts_of(model)]
    return np.stack(best, -1)


def draw(model: Model, scores: Floats, allowed: Mask | None, rng: np.random.Generator) -> Indices:
    """As `choose`, but by each action's probability."""
    odds = probabilities(model, scores, allowed)
    return choose(model, odds / rng.standard_exponential(len(odds), np.float32), allowed)


def probabilities(model: Model, scores: Floats, allowed: Mask | None = None) -> Floats:
    """Of each action within its part, from scores [actions]. Q-values are taken to be greedy."""
    if model.imported.outputs == "q-values":
        return np.isin(np.arange(len(scores)), choose(model, scores, allowed)).astype(np.float32)
    if model.imported.outputs == "probabilities":
        scores = np.log(np.maximum(scores, np.float32(1e-30)))
    parts = [_masked(scores, allowed)[part.start : part.stop] for part in parts_of(model)]
    return np.concatenate([np.exp(part - np.logaddexp.reduce(part)) for part in parts])


def _masked(scores: Floats, allowed: Mask | None) -> Floats:
    return scores if allowed is None else np.where(allowed, scores, -np.inf)
