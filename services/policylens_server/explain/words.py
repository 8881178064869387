"""The one meaning of each word for a place, a motion or a level. docs/sentences.md lists them."""

from policylens.v1.models_pb2 import Model
from policylens_common.display import action_names
from policylens_server.analysis.concept_features import MOTIONS, OFFSETS, STILL
from policylens_server.explain.scene import Anchor, Bearing

LEVEL = 2  # pixels of offset that do not count as above or beside
SLANT = 0.4  # of the motion along one axis, that does not count along the other
FULLNESS = ((0.25, "nearly empty"), (0.5, "under half full"), (0.75, "over half full"))


def fullness(level: float) -> str:
    fullest = "full" if level > 0.95 else "nearly full"
    return next((words for limit, words in FULLNESS if level < limit), fullest)


def heading(thing: Anchor | Bearing) -> str:
    # A sprite's centre shifts when something covers part of it, so a slight slant is left out.
    least = max(STILL, SLANT * abs(thing.vx), SLANT * abs(thing.vy))
    ways = _beyond(thing.vy, least, *MOTIONS["vy"]) + _beyond(thing.vx, least, *MOTIONS["vx"])
    return " and ".join(ways).replace("and moving", "and") or "standing still"


def trend(bearing: Bearing) -> list[str]:
    return _beyond(bearing.approach, STILL, *MOTIONS["approach"])


def side(model: Model, bearing: Bearing) -> str:
    """Such as "above and left of", to be followed by the anchor."""
    steers, climbs = _axes(model)
    sides = _beyond(bearing.dy * climbs, LEVEL, *OFFSETS["dy"])
    sides += _beyond(bearing.dx * steers, LEVEL, *OFFSETS["dx"])
    return " and ".join(sides) or ("in line with" if steers and not climbs else "level with")


def place(model: Model, x: float, y: float) -> str:
    """By thirds of the screen."""
    (steers, climbs), width, height = _axes(model), model.frame_width, model.frame_height
    thirds = _beyond((y - height / 2) * climbs, height // 6, "high up", "low down")
    thirds += _beyond((x - width / 2) * steers, width // 6, "on the left", "on the right")
    return " ".join(thirds) or "in the middle"


def _axes(model: Model) -> tuple[bool, bool]:
    """Whether words tell of x, and of y: those along which the agent can move, or else both."""
    moves = " ".join(action_names(model)).upper()
    steers, climbs = "LEFT" in moves, "DOWN" in moves and "UP" in moves
    return steers or not climbs, climbs or not steers


def _beyond(value: float, tolerance: float, negative: str, positive: str) -> list[str]:
    return [positive if value > 0 else negative] if abs(value) > tolerance else []
