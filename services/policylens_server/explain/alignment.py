"""How well the patches that a model keeps agree with annotations."""

from collections.abc import Sequence

import numpy as np

from policylens.v1.audit_pb2 import ConceptAudit
from policylens_common.patches import Pixels
from policylens_server.models.contract import Floats, Patches


def concepts_seen(patches: Patches, size: int) -> Pixels:
    """The model's own label for each of a frame's `size` patches."""
    seen = np.zeros(size, np.uint8)
    seen[patches.places[-1]] = (1 + patches.attention.argmax(1)) * (patches.gates[-1] > 0)
    return seen


def audit_concepts(names: Sequence[str], seen: Pixels, labels: Pixels) -> list[ConceptAudit]:
    """From the model's labels and the annotations' for the same patches."""
    audits = []
    for label, name in enumerate(names, 1):
        shown, named = labels == label, seen == label
        audit = ConceptAudit(concept=name, labelled_patches=int(shown.sum()))
        if (shown | named).any():
            audit.iou = iou(named, shown)
        if (shown & (seen > 0)).any():
            audit.accuracy = float(named[shown & (seen > 0)].mean())
        audits.append(audit)
    return audits


def iou(these: np.ndarray, those: np.ndarray) -> float:
    return float((these & those).sum() / max(1, (these | those).sum()))


def strongest(scores: Floats, count: int) -> np.ndarray:
    """Marks the `count` patches whose scores are furthest from 0, leaving out any at 0."""
    marked = np.zeros(len(scores), np.bool_)
    marked[np.argsort(-np.abs(scores), kind="stable")[:count]] = True
    marked &= scores != 0
    return marked
