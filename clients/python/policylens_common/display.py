"""How a decision is shown, in the server's pages and pictures and in the console alike."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens.v1.inference_pb2 import Explanation
from policylens.v1.models_pb2 import Model

STATIC = Path(__file__).with_name("static")  # the stylesheet, and the script that draws a decision
# Okabe and Ito's colours, which stay apart under colour blindness, then some of Paul Tol's.
COLOURS = (
    *("#56b4e9", "#f0e442", "#cc79a7", "#009e73", "#e69f00", "#0072b2", "#d55e00"),
    *("#99ddff", "#bbcc33", "#ffaabb", "#44bb99", "#aa4499"),
)
SHARED_ATTENTION = 0.15  # with so much of a patch's attention, a concept is in it too
RATE = 15  # steps a second: Atari's own speed at frame skip 4


def percent(share: float) -> str:
    """Never 0% for what happens, nor 100% for what sometimes does not."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def action_names(model: Model) -> Sequence[str]:
    """What a player would call each action. Actions that share a name are shown as one."""
    return model.action_labels or model.actions


def name_pair(model: Model, action: int, foil: int) -> tuple[str, str]:
    """The names of two actions, or the environment's own if those are the same."""
    names = action_names(model)
    if names[action] == names[foil]:
        names = model.actions
    return names[action], names[foil]


def merged_chances(
    names: Sequence[str], probabilities: NDArray[Any], among: range | None = None
) -> dict[str, float]:
    """The chance of each name, likeliest first. `among` are the actions of one part."""
    chances: defaultdict[str, float] = defaultdict(float)
    for action in among or range(len(names)):
        chances[names[action]] += float(probabilities[action])
    return dict(sorted(chances.items(), key=lambda named: -named[1]))


def vote_decimals(margins: Iterable[float]) -> int:
    """Two, or as many as show two digits of the largest margin."""
    largest = max((abs(margin) for margin in margins if math.isfinite(margin)), default=0)
    return max(2, 1 - math.floor(math.log10(largest))) if largest > 1e-6 else 2


def vote_text(margin: float, decimals: int) -> str:
    return f"{round(margin, decimals) + 0.0:+.{decimals}f}"  # adding 0 turns -0 into 0


def colour_key(model: Model) -> list[tuple[str, str]]:
    """Each concept, with its colour."""
    return list(zip(model.concepts, cycle(COLOURS), strict=False))


def marked_patches(model: Model, explanation: Explanation) -> list[tuple[int, int]]:
    """The place and concept of each patch that is outlined."""
    patches = explanation.patches
    concepts = np.reshape(patches.attention, (-1, len(model.concepts))).argmax(1).tolist()
    # Only the `paper` architecture has gates between 0 and 1.
    least = max(patches.gates, default=0) / 2
    kept = zip(patches.places, concepts, patches.gates, strict=True)
    return sorted((place, concept) for place, concept, gate in kept if gate >= least)


def screen_data(model: Model) -> dict[str, Any]:
    """What `decision.js` needs to know of a model on frames."""
    sizes = {"width": model.frame_width, "height": model.frame_height, "side": model.patch_size}
    return sizes | {"columns": model.columns, "key": colour_key(model)}


def decision_data(model: Model, explanation: Explanation) -> dict[str, Any]:
    """What `decision.js` draws of one decision on a frame, which must have its `reasons`."""
    reasons = explanation.reasons
    action, foil = name_pair(model, explanation.action, reasons.foil)
    margins = np.nan_to_num([*reasons.concept_margins, reasons.bias_margin], posinf=99, neginf=-99)
    decimals = vote_decimals(margins)
    return {
        "action": action,
        "sides": [f"for {foil}", f"for {action}"],
        "margins": margins.round(decimals).tolist(),
        "decimals": decimals,
        "marks": marked_patches(model, explanation),
    }
