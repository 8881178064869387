"""An explanation, as `policylens explain` prints it."""

import math

from policylens import Explanation
from policylens.v1.inference_pb2 import Reasons
from policylens.v1.models_pb2 import Model
from policylens_cli.output import print_table
from policylens_common import display, state_display
from policylens_common.state_display import LEADING_PARTS, by_departure, is_amount, part_name


def print_explanation(model: Model, explanation: Explanation) -> None:
    parts = by_departure(explanation.reasons)
    print(*(part.sentence for part in parts[:LEADING_PARTS]), sep="\n")
    if change := explanation.message.smallest_change.sentence:
        print(change)
    print(", ".join(_facts(model, explanation)), end="\n\n")
    if not model.imported.features:
        _print_objects(explanation)
        return
    state = list(explanation.features.values())
    if len(parts) > 1:
        _print_parts(model, state, parts)
        print()
    rows = state_display.vote_rows(model, state, explanation.reasons, ranked=True)
    decimals = display.vote_decimals(margin for _, margin in rows)
    about = "on" if is_amount(parts[0]) else "for"
    print_table(
        ("FEATURE", f"VOTE {about} {part_name(model, parts[0])}", "VALUE"),
        [(voter.name, display.vote_text(margin, decimals), voter.value) for voter, margin in rows],
    )


def _facts(model: Model, explanation: Explanation) -> list[str]:
    action, facts = explanation.action, []
    if isinstance(action, int):
        names = display.action_names(model)
        facts.append(f"action {action} ({names[action]})")
        if explanation.message.outputs != "q-values":
            chances = display.merged_chances(names, explanation.probabilities)
            facts.append(f"probability {chances[names[action]]:.2f}")
    if not math.isnan(explanation.value):
        facts.append(f"value {explanation.value:.2f}")
    return [*facts, f"on {explanation.device}"]


def _print_parts(model: Model, state: list[float], parts: list[Reasons]) -> None:
    names, rows = [voter.name for voter in state_display.voters(model, state)], []
    for part in parts:
        margins, usual = list(part.concept_margins), part.bias_margin
        largest = max(margins, key=abs)
        voter = f"{names[margins.index(largest)]} {largest:+.3g}" if largest else ""
        numbers = f"{usual + sum(margins):.3g}", f"{usual:.3g}"
        departure = display.vote_text(state_display.departure(part), 1)
        rows.append((part_name(model, part), *numbers, f"{departure} sd", voter))
    print_table(("PART", "NOW", "AVERAGE", "DEPARTS BY", "LARGEST VOTE"), rows)


def _print_objects(explanation: Explanation) -> None:
    reasons = explanation.reasons
    rows = [
        (seen.concept, seen.margin, f"({seen.x:.0f}, {seen.y:.0f})", str(len(seen.places)))
        for seen in reasons.objects
    ]
    if explanation.message.outputs:  # an imported policy's concept can vote with no object
        in_view = {seen.concept for seen in reasons.objects}
        sharing = explanation.attention.max((0, 1)) >= display.SHARED_ATTENTION
        concepts = zip(explanation.concepts, reasons.concept_margins, sharing, strict=True)
        rows += [
            (name, margin, "in another's patch" if shares else "out of view", "")
            for name, margin, shares in concepts
            if margin and name not in in_view
        ]
    rows.append(("Bias", reasons.bias_margin, "", ""))
    decimals = display.vote_decimals(row[1] for row in rows)
    print_table(
        ("OBJECT", "VOTE", "AT", "PATCHES"),
        [(name, display.vote_text(margin, decimals), *rest) for name, margin, *rest in rows],
    )
