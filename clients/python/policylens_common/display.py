"""How a decision is shown, in the server's pages and pictures and in the console alike."""

from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from policylens.v1.inference_pb2 import Explanation
from policylens.v1.models_pb2 import Model

STATIC = Path(__file__).with_name("static")  # the stylesheet, and the script that draws a decision
# Okabe and Ito's colours, which stay apart under colour blindness, then some of Paul Tol's.
COLOURS = (
    *("#56b4e9", "#f0e442", "#cc79a7", "#009e73", "#e69f00", "#0072b2", "#d55e00"),
    *("#99ddff", "#bbcc33", "#ffaabb", "#44bb99", "#aa4499"),
)
RATE = 15  # steps a second: Atari's own speed at frame skip 4


def percent(share: float) -> str:
    """Never 0% for what happens, nor 100% for what sometimes does not."""
    if 0 < share < 0.01:
        return "<1%"
    return ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def name_pair(model: Model, action: int, foil: int) -> tuple[str, str]:
    """What a player would call two actions, or their own names if those labels are the same."""
    labels = model.action_labels
    names = labels if labels and labels[action] != labels[foil] else model.actions
    return names[action], names[foil]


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
    return {
        "action": action,
        "sides": [f"for {foil}", f"for {action}"],
        "margins": margins.round(2).tolist(),
        "marks": marked_patches(model, explanation),
    }
