"""How a decision on a feature vector is shown, in a terminal and on a page alike."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from policylens.v1.inference_pb2 import Reasons
from policylens.v1.models_pb2 import Model

LEADING_PARTS = 3  # of an action, whose sentences are shown
VOTERS = 12  # that are shown for a decision; the rest are added up


class Voter(NamedTuple):
    name: str  # with any unit
    value: str  # empty for a group


def voters(model: Model, state: Sequence[float]) -> list[Voter]:
    """One for each of the model's concepts."""
    named = [Voter(concept, "") for concept in model.concepts]
    sizes = Counter(feature.concept for feature in model.imported.features)
    for feature, value in zip(model.imported.features, state, strict=True):
        if sizes[feature.concept] == 1:
            concept = model.concepts[feature.concept]
            name = feature.label if feature.label and concept == feature.name else concept
            named[feature.concept] = Voter(name, f"{value:.4g}")
    return named


def is_amount(reasons: Reasons) -> bool:
    return reasons.action == reasons.foil


def departure(reasons: Reasons) -> float:
    """How far the votes move one part of an action from its average, in spreads."""
    return sum(reasons.concept_margins) / reasons.spread if reasons.spread else 0.0


def by_departure(reasons: Reasons) -> list[Reasons]:
    """Those of each part, the furthest from its average first."""
    return sorted(reasons.parts or [reasons], key=lambda part: -abs(departure(part)))


def part_name(model: Model, reasons: Reasons) -> str:
    name = model.actions[reasons.action]
    return name if is_amount(reasons) else f"{name} over {model.actions[reasons.foil]}"


def vote_sides(model: Model, reasons: Reasons) -> list[str]:
    """What a negative margin is for, and what a positive one."""
    action, foil = model.actions[reasons.action], model.actions[reasons.foil]
    if is_amount(reasons):
        return [f"lowers {action}", f"raises {action}"]
    return [f"for {foil}", f"for {action}"]


def largest_voters(sizes: Sequence[float]) -> list[int]:
    """In their own order. Of many, those with no vote are left out."""
    if len(sizes) <= VOTERS:
        return list(range(len(sizes)))
    largest = np.argsort(-np.abs(sizes), kind="stable")[:VOTERS].tolist()
    return sorted(voter for voter in largest if sizes[voter])


def vote_rows(
    model: Model, state: Sequence[float], reasons: Reasons, ranked: bool = False
) -> list[tuple[Voter, float]]:
    """The largest voters with their margins, then all the others as one, and last the bias."""
    margins, named = list(reasons.concept_margins), voters(model, state)
    rows = [(named[concept], margins[concept]) for concept in largest_voters(margins)]
    if ranked:
        rows.sort(key=lambda row: -row[1])
    if others := len(margins) - len(rows):
        rest = sum(margins) - sum(margin for _, margin in rows)
        rows.append((Voter(f"{others:,} others", ""), rest))
    return [*rows, (Voter("Average" if is_amount(reasons) else "Bias", ""), reasons.bias_margin)]
