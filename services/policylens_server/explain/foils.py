"""The foil: the other action with which a sentence compares the chosen one."""

import numpy as np

from policylens_server.models.actions import ActionSpace
from policylens_server.models.contract import Flags, Floats


def choose_foil(
    actions: ActionSpace,
    logits: Floats,
    action: int,
    allowed: Flags | bool = True,
    asked: int | None = None,
) -> int:
    """The `asked` one if it is another of the same part, or else the likeliest that moves another
    way: "UP rather than UP+FIRE" tells little. That is an allowed one, if any other is allowed.
    """
    (part,) = [part for part in actions.parts if action in part]
    if asked is not None and asked in part and asked != action:
        return asked
    allowed = np.broadcast_to(allowed, logits.shape)
    ranked = np.argsort(-np.where(allowed, logits, -np.inf)).tolist()
    others = [other for other in ranked if other != action and other in part]
    moves = [name.replace("FIRE", "").replace("NOOP", "") for name in actions.names]
    telling = (other for other in others if allowed[other] and moves[other] != moves[action])
    return int(next(telling, others[0]))
