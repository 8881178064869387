"""Why this action and not that one, by concept, by object and in a sentence."""

import numpy as np

from policylens.v1.inference_pb2 import Reasons, SeenObject
from policylens.v1.models_pb2 import Model
from policylens_server.explain.features import approach
from policylens_server.explain.objects import Decision, SceneObject, find_anchor, name_pair

LEVEL = 3  # pixels of offset that do not count as above or beside
STILL = 0.5  # pixels a step


def default_foil(model: Model, decision: Decision, action: int) -> int:
    """The likeliest action that moves another way: "UP rather than UP+FIRE" tells little."""
    moves = [name.replace("FIRE", "").replace("NOOP", "") for name in model.actions]
    others = [other for other in np.argsort(-decision.logits).tolist() if other != action]
    return int(next((other for other in others if moves[other] != moves[action]), others[0]))


def give_reasons(
    model: Model, decision: Decision, seen: list[SceneObject], action: int, foil: int
) -> Reasons:
    def margin(thing: SceneObject) -> float:
        return float(thing.votes[action] - thing.votes[foil])

    ranked = sorted(seen, key=margin, reverse=True)
    bias = float(decision.bias[action] - decision.bias[foil])
    margins = decision.concept_votes[:, action] - decision.concept_votes[:, foil]
    # The concept that counts most, told by its strongest object.
    chief = [thing for thing in ranked if thing.concept == margins.argmax()]
    if decision.logits[action] < decision.logits[foil]:
        cause = "by chance: it was drawn, though less likely"
    elif chief and margins.max() > max(bias, 0):
        cause = f"mostly because of {_describe(model, chief[0], seen)}"
    elif model.architecture == "cnn":
        cause = "for reasons that a black box does not give"
    else:
        cause = "mostly by default, not for anything in view"
    chosen, other = name_pair(model, action, foil)
    return Reasons(
        sentence=f"{chosen} rather than {other}, {cause}",
        foil=foil,
        bias_margin=bias,
        concept_margins=margins.tolist(),
        objects=[
            SeenObject(
                concept=model.concepts[thing.concept],
                **dict(zip(("x", "y"), thing.centre.tolist(), strict=True)),
                **dict(zip(("vx", "vy"), thing.motion.tolist(), strict=True)),
                places=thing.places,
                margin=margin(thing),
            )
            for thing in ranked
        ],
    )


def _describe(model: Model, thing: SceneObject, seen: list[SceneObject]) -> str:
    name = f"the {model.concepts[thing.concept]}"
    anchor = find_anchor(seen, list(model.concepts).index(model.anchor) if model.anchor else None)
    if anchor is None or anchor.concept == thing.concept:
        return f"{name}, {_heading(thing)}"
    offset = thing.centre - anchor.centre
    closing = approach(offset, thing.motion)
    trend = " and approaching" if closing > STILL else " and leaving" if closing < -STILL else ""
    return f"{name}, {_side(model, *offset)} the {model.anchor}{trend}"


def _heading(thing: SceneObject) -> str:
    across, down = thing.motion
    if max(abs(across), abs(down)) < STILL:
        return "standing still"
    if abs(across) > abs(down):
        return "moving right" if across > 0 else "moving left"
    return "moving down" if down > 0 else "moving up"


def _side(model: Model, across: float, down: float) -> str:
    """Along the axes on which the agent can move, since that is what it must decide."""
    moves = " ".join(model.action_labels or model.actions).upper()
    steers, climbs = "LEFT" in moves, "DOWN" in moves and "UP" in moves
    sides = []
    if climbs and abs(down) > LEVEL:
        sides.append("below" if down > 0 else "above")
    if steers and abs(across) > LEVEL:
        sides.append("right of" if across > 0 else "left of")
    return " and ".join(sides) or ("level with" if climbs else "in line with")
