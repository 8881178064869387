"""The foil: the other action with which a sentence compares the chosen one, and their odds."""

from typing import NamedTuple

import numpy as np

from policylens.v1.models_pb2 import Model
from policylens_common.display import action_names, merged_chances, name_pair, percent
from policylens_server.models.actions import ActionSpace
from policylens_server.models.contract import Flags, Floats

NEAR_TIE = 1.2  # neither of two actions is so many times as likely as the other
FAINT = 0.05  # a margin that is too small to be a reason, where the odds are close


def choose_foil(
    model: Model,
    actions: ActionSpace,
    logits: Floats,
    action: int,
    allowed: Flags | bool = True,
    asked: int | None = None,
) -> int:
    """The `asked` one if it is another of the same part, or else the likeliest that moves another
    way: "UP rather than UP+FIRE" tells little. That is an allowed one, if any other is allowed.
    """
    part = _part_of(actions, action)
    if asked is not None and asked in part and asked != action:
        return asked
    names, allowed = action_names(model), np.broadcast_to(allowed, logits.shape)
    chances = merged_chances(names, actions.probabilities(logits, allowed), part)
    scores = np.where(allowed, logits, -np.inf).tolist()
    others = [other for other in part if other != action]
    others.sort(key=lambda other: (not allowed[other], -chances[names[other]], -scores[other]))
    moves = [name.replace("FIRE", "").replace("NOOP", "") for name in actions.names]
    renamed = [other for other in others if allowed[other] and names[other] != names[action]]
    telling = [other for other in renamed if moves[other] != moves[action]]
    return (telling or renamed or others)[0]


class Matchup(NamedTuple):
    """How a sentence begins, and how it ends if the votes are not what settled the matter."""

    opening: str
    verdict: str = ""


def match_up(
    model: Model,
    actions: ActionSpace,
    logits: Floats,
    action: int,
    foil: int,
    margins: Floats,
    allowed: Flags | bool = True,
) -> Matchup:
    """Judges by the chances of the two names, which are what a page's bars show."""
    chosen, other = name_pair(model, action, foil)
    opening = f"{chosen} rather than {other}"
    if not np.broadcast_to(allowed, logits.shape)[foil] or logits[foil] == -np.inf:
        return Matchup(opening, "which is not allowed")
    if not actions.has_odds:
        return Matchup(opening)

    part, names = _part_of(actions, action), action_names(model)
    if names[action] == names[foil]:
        names = model.actions
    each = actions.probabilities(logits, allowed)
    chances = merged_chances(names, each, part)
    own, rival = chances[chosen], chances[other]
    if max(own, rival) < NEAR_TIE * min(own, rival):
        if logits[action] > logits[foil] and margins.max() >= FAINT:
            return Matchup(f"{opening} (a near tie)")
        return Matchup(opening, "in a near tie")

    def together(name: str) -> str:
        odds = f"{percent(max(own, rival))} to {percent(min(own, rival))}"
        count = sum(names[one] == name for one in part)
        return f"the {count} actions that mean {name} are likelier together ({odds})"

    if own < rival and each[action] < each[part].max():
        return Matchup(opening, "by chance: it was drawn, though less likely")
    if own < rival:
        return Matchup(opening, f"as the likeliest single action, though {together(other)}")
    if each[action] < np.exp(FAINT) * each[foil]:
        return Matchup(opening, f"since {together(chosen)}")
    return Matchup(opening)


def _part_of(actions: ActionSpace, action: int) -> range:
    return next(part for part in actions.parts if action in part)
