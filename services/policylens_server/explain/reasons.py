"""Why this action and not that one, by concept, by object and in a sentence."""

from policylens.v1.inference_pb2 import Reasons, SeenObject
from policylens.v1.models_pb2 import Model
from policylens_server.explain.actions import name_pair
from policylens_server.explain.features import approach
from policylens_server.explain.objects import SceneObject, find_anchor
from policylens_server.models.contract import Decision

LEVEL = 3  # pixels of offset that do not count as above or beside
STILL = 0.5  # pixels a step


def give_reasons(
    model: Model, decision: Decision, seen: list[SceneObject], action: int, foil: int
) -> Reasons:
    def margin(one: SceneObject) -> float:
        return float(one.votes[action] - one.votes[foil])

    ranked = sorted(seen, key=margin, reverse=True)
    bias = float(decision.bias[action] - decision.bias[foil])
    margins = decision.concept_votes[:, action] - decision.concept_votes[:, foil]
    # The concept that counts most, told by its strongest object.
    chief = [one for one in ranked if one.concept == margins.argmax()]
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
                concept=model.concepts[one.concept],
                **dict(zip(("x", "y"), one.centre.tolist(), strict=True)),
                **dict(zip(("vx", "vy"), one.motion.tolist(), strict=True)),
                places=one.places,
                margin=margin(one),
            )
            for one in ranked
        ],
    )


def _describe(model: Model, one: SceneObject, seen: list[SceneObject]) -> str:
    name = f"the {model.concepts[one.concept]}"
    anchor = find_anchor(seen, list(model.concepts).index(model.anchor) if model.anchor else None)
    if anchor is None or anchor.concept == one.concept:
        return f"{name}, {_heading(one)}"
    offset = one.centre - anchor.centre
    closing = approach(offset, one.motion)
    trend = " and approaching" if closing > STILL else " and leaving" if closing < -STILL else ""
    return f"{name}, {_side(model, *offset)} the {model.anchor}{trend}"


def _heading(one: SceneObject) -> str:
    across, down = one.motion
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
