"""How actions are named and compared."""

import numpy as np

from policylens.v1.models_pb2 import Model
from policylens_server.models.contract import Decision


def name_pair(model: Model, action: int, foil: int) -> tuple[str, str]:
    """What a player would call two actions, or their own names if those labels are the same."""
    labels = model.action_labels
    names = labels if labels and labels[action] != labels[foil] else model.actions
    return names[action], names[foil]


def default_foil(model: Model, decision: Decision, action: int) -> int:
    """The likeliest action that moves another way: "UP rather than UP+FIRE" tells little."""
    moves = [name.replace("FIRE", "").replace("NOOP", "") for name in model.actions]
    others = [other for other in np.argsort(-decision.logits).tolist() if other != action]
    return int(next((other for other in others if moves[other] != moves[action]), others[0]))
