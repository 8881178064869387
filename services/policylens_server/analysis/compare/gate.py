"""A comparison's figures by name, and the predicate over them that fails a release."""

import numpy as np

from policylens.v1.summary_pb2 import Comparison
from policylens_server.analysis.expressions import Condition, parse
from policylens_server.errors import InvalidInputError
from policylens_server.traces.trace import Feature

_PLAY = "give an environment for two models to play, or traces with rewards"
# Each figure, and what it takes.
FIGURES = {
    "difference": "the agents must meet like states",
    "largest_gap": "the actions must be amounts, and the agents must meet like states",
    **dict.fromkeys(["return_a", "return_b"], _PLAY),
    **dict.fromkeys(
        ["return_change", "return_change_low", "return_change_high"],
        f"{_PLAY}, with two or more episodes each",
    ),
    **dict.fromkeys(["failure_rate_a", "failure_rate_b"], _PLAY),
}


def parse_gate(source: str) -> Condition:
    try:
        condition = parse(source, [Feature(name) for name in FIGURES])
        if not condition.features:
            raise InvalidInputError(f"it uses none of {', '.join(FIGURES)}")
    except InvalidInputError as error:
        cause = str(error).replace("no feature", "no figure").replace("the trace has", "there are")
        raise InvalidInputError(f"the condition to fail on: {cause}") from None
    return condition


def apply_gate(comparison: Comparison, source: str) -> None:
    """Fills in `figures` and, given a predicate, `fails`. It never passes on an unknown figure."""
    figures = _figures(comparison)
    comparison.figures.update(figures)
    if not source:
        return
    condition = parse_gate(source)
    for index, (name, need) in enumerate(FIGURES.items()):
        if index in condition.features and name not in figures:
            raise InvalidInputError(f"the condition to fail on: `{name}` is not known: {need}")
    comparison.fail_if = source
    comparison.fails = bool(condition(np.array([[figures.get(name, 0) for name in FIGURES]]))[0])


def _figures(comparison: Comparison) -> dict[str, float]:
    figures = {}
    if comparison.HasField("difference"):
        figures["difference"] = comparison.difference
        if comparison.parts:
            gaps = (gap.gap for region in comparison.regions for gap in region.gaps)
            figures["largest_gap"] = max(gaps, default=0.0)
    for letter, results in (("a", comparison.first_results), ("b", comparison.second_results)):
        if results.HasField("mean_return"):
            figures[f"return_{letter}"] = results.mean_return
        if results.HasField("failure_rate"):
            figures[f"failure_rate_{letter}"] = results.failure_rate
    if comparison.HasField("return_change"):
        change = comparison.return_change
        figures["return_change"] = change.mean
        figures["return_change_low"], figures["return_change_high"] = change.low, change.high
    return figures
