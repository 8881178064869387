"""Picks what to draw of one explanation, by the fields that it has."""

import numpy as np

from policylens._vote_charts import Votes, bars, figure, grid, picture
from policylens.v1.inference_pb2 import Explanation, Reasons
from policylens_common.state_display import LEADING_PARTS, by_departure, is_amount


def draw(message: Explanation) -> str:
    """It needs its votes, or else its reasons or overlay."""
    parts = by_departure(message.reasons) if message.HasField("reasons") else []
    headings = [part.sentence for part in parts[:LEADING_PARTS]]
    remarks = [message.smallest_change.sentence, *(f"Warning: {w}" for w in message.warnings)]
    has_votes = message.concept_votes and message.bias and message.logits
    if message.overlay:
        drawing = picture(message.overlay)
    elif parts and message.source.concepts:
        drawing = _of_reasons(message)
    elif has_votes and (message.action_parts or len(message.logits) == 1):
        headings, drawing = ["Each vote for each output"], _of_outputs(message)
    elif has_votes:
        headings, drawing = _against_runner_up(message)
    else:
        drawing = ""
    return figure(headings or [message.action_name or str(message.action)], drawing, remarks)


def _of_reasons(message: Explanation) -> str:
    names, parts = message.source.actions, message.reasons.parts or [message.reasons]

    def title(part: Reasons) -> str:
        return names[part.action] + ("" if is_amount(part) else f" over {names[part.foil]}")

    margins = np.array([part.concept_margins for part in parts]).T
    bias = np.array([part.bias_margin for part in parts])
    votes = _votes(message, list(map(title, parts)), margins, [part.spread for part in parts])
    if parts[1:]:
        return grid(votes, {"average": bias, "now": bias + margins.sum(0)})
    if is_amount(parts[0]):
        return bars(votes, ("lowers it", "raises it"), ("average", bias[0]))
    return bars(votes, ("against", "for"), ("bias", bias[0]))


def _of_outputs(message: Explanation) -> str:
    table = np.reshape(message.concept_votes, (len(message.source.concepts), -1))
    votes = _votes(message, list(message.source.actions), table, np.abs(table).max(0).tolist())
    return grid(votes, {"average": np.array(message.bias), "now": np.array(message.logits)})


def _against_runner_up(message: Explanation) -> tuple[list[str], str]:
    names, action = message.source.actions, message.action
    odds = message.probabilities or [0.0] * len(names)  # they know of a mask
    others = [other for other in range(len(names)) if other != action]
    foil = max(others, key=lambda other: (odds[other], message.logits[other]))
    table = np.reshape(message.concept_votes, (-1, len(names)))
    votes = _votes(message, [names[action]], table[:, [action]] - table[:, [foil]], [1])
    sides = f"for {names[foil]}", f"for {names[action]}"
    bias = message.bias[action] - message.bias[foil]
    return [f"{names[action]} rather than {names[foil]}"], bars(votes, sides, ("bias", bias))


def _votes(
    message: Explanation, columns: list[str], table: np.ndarray, scales: list[float]
) -> Votes:
    values = {feature.name: feature.value for feature in message.features}
    sizes = np.array([scale if 0 < scale < np.inf else 1.0 for scale in scales])
    return Votes(message.source.concepts, values, columns, np.nan_to_num(table), sizes)
