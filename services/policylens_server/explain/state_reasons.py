"""Reasons for a policy on feature vectors, in the user's own names and predicates."""

import math
import re

import numpy as np

from policylens.v1.inference_pb2 import FeatureChange, Reasons
from policylens.v1.models_pb2 import Model, PolicyFeature
from policylens_common.state_display import by_departure
from policylens_server.analysis.amounts import split_unit, with_unit
from policylens_server.analysis.predicates import compile_groups
from policylens_server.analysis.spec import read_spec
from policylens_server.analysis.tree import Holds
from policylens_server.explain.causes import leading_causes, leading_objection
from policylens_server.explain.foils import choose_foil, match_up
from policylens_server.explain.wording import Measure, Moment
from policylens_server.models.actions import ActionSpace
from policylens_server.models.contract import Decision, Doubles, Flags, Floats
from policylens_server.traces.trace import Feature

# How a predicate's text fits after "because": "it is tilting", "it is near the pad", "of a gap".
CLAUSE = re.compile(r"\b(is|are|has|have)\b", re.I)
STATE = re.compile(
    r"(\w+(ing|ed)|not|in|on|at|near|over|under|above|below|far|close|high|low|half|almost|too"
    r"|(left|right) of)\b|\w+$",
    re.I,
)
UNFAMILIAR = 0.5  # how far past a feature's known range, in widths of that range, gives a warning
MOST_WARNINGS = 3
# Of an amount's spread. So near its average it is ordinary, and a smaller vote is slight.
NEAR = 0.5


class StateWording:
    def __init__(self, model: Model, usual_scores: Floats) -> None:
        """`usual_scores` [states, actions] are the policy's on the stand-in states."""
        self.model, self.features = model, model.imported.features
        self._actions, self._usual_scores = ActionSpace(model), usual_scores
        self.measures = [
            Measure(one.name, one.label or one.name, one.concept) for one in self.features
        ]
        self._predicates = compile_predicates(model)
        low, high = np.array([(feature.low, feature.high) for feature in self.features]).T
        slack = UNFAMILIAR * (high - low) + 1e-6 * np.abs(high)
        self._lowest, self._highest = low - slack, high + slack

    def measure(self, observation: Doubles, decision: Decision) -> list[float]:
        return list(observation.tolist())

    def reasons(self, moment: Moment, foil: int | None) -> Reasons:
        """`foil` serves for the part that it belongs to."""
        state, decision, chosen, allowed = moment
        amounts = self._actions.amounts
        parts = [self._amount(state, decision, amount) for amount in range(amounts)]
        for action in chosen[amounts:]:
            other = choose_foil(self.model, self._actions, decision.logits, action, allowed, foil)
            parts.append(self._choice(state, decision, action, other, allowed))
        if len(parts) == 1:
            return parts[0]
        reasons = Reasons(parts=parts)
        reasons.MergeFrom(by_departure(reasons)[0])
        return reasons

    def warnings(self, observations: Doubles, decisions: Decision) -> dict[int, list[str]]:
        outside = (observations < self._lowest) | (observations > self._highest)
        return {
            game: [
                _out_of_range(self.features[column], observations[game, column])
                for column in np.flatnonzero(outside[game])[:MOST_WARNINGS]
            ]
            for game in np.flatnonzero(outside.any(1)).tolist()
        }

    def _choice(
        self, state: Doubles, decision: Decision, action: int, foil: int, allowed: Flags
    ) -> Reasons:
        margins = decision.concept_votes[:, action] - decision.concept_votes[:, foil]
        bias = float(decision.bias[action] - decision.bias[foil])
        terms = np.append(margins, bias)
        opening, verdict = match_up(
            self.model, self._actions, decision.logits, action, foil, terms, allowed
        )
        gaps = self._usual_scores[:, action] - self._usual_scores[:, foil]
        return Reasons(
            sentence=f"{opening}, {verdict or self._cause(state, margins, bias)}",
            action=action,
            foil=foil,
            bias_margin=bias,
            concept_margins=margins.tolist(),
            spread=spread_of(gaps),
        )

    def _amount(self, state: Doubles, decision: Decision, part: int) -> Reasons:
        votes, spread = decision.concept_votes[:, part], spread_of(self._usual_scores[:, part])
        amount, usual = float(decision.logits[part]), float(decision.bias[part])
        name, unit = split_unit(self.model.actions[part])
        shown, average = (_quantity(number, unit, spread) for number in (amount, usual))
        margins = votes if amount >= usual else -votes
        against = leading_objection(margins, margins.clip(min=0).sum())
        cancelled = against is not None and -margins[against] > NEAR * spread
        if against is not None and cancelled and abs(amount - usual) < NEAR * spread:
            pull = _although(self._phrase(state, int(margins.argmax())))
            why = f", near its average of {average} {pull}, because {self._phrase(state, against)}"
        elif shown == average:
            why = ", as on average"
        else:
            why = f" rather than its average of {average}, {self._cause(state, margins, 0)}"
        return Reasons(
            sentence=f"{name} {shown}{why}",
            action=part,
            foil=part,
            bias_margin=usual,
            concept_margins=votes.tolist(),
            spread=spread,
        )

    def _cause(self, state: Doubles, margins: Floats, bias: float) -> str:
        against = leading_objection(margins, margins.clip(min=0).sum() + max(bias, 0))
        objection = "" if against is None else f", {_although(self._phrase(state, against))}"
        return self._support(state, margins, bias) + objection

    def _support(self, state: Doubles, margins: Floats, bias: float) -> str:
        leaders, majority = leading_causes([*margins, bias])
        if not leaders:
            return "in a tie"
        if leaders == [len(margins)]:
            return "mostly by default: it prefers that on average"
        phrases = [
            "it prefers that on average" if leader == len(margins) else self._phrase(state, leader)
            for leader in leaders
        ]
        if len(phrases) == 1:
            return f"mostly because {phrases[0]}"
        return f"{'' if majority else 'partly '}because {phrases[0]}, and because {phrases[1]}"

    def _phrase(self, state: Doubles, concept: int) -> str:
        """It follows "because"."""
        own = [index for index, feature in enumerate(self.features) if feature.concept == concept]
        feature, value = self.features[own[0]], state[own[0]]
        name, unit = _name_and_unit(feature)
        quantity = _quantity(value, unit, feature.std)
        measure = self.model.concepts[concept] if own[1:] else f"{name} {quantity}"
        if text := self._predicate(state, set(own)):
            lead = "" if CLAUSE.search(text) else "it is " if STATE.match(text) else "of "
            return f"{lead}{text} ({measure})"
        if own[1:]:
            return f"of {measure}"
        if feature.categories or (feature.whole and feature.high - feature.low <= 1):
            return f"{name} is {with_unit(f'{value:g}', unit)}"
        if abs(value - feature.mean) < feature.std / 2:
            return f"{name} is {quantity}"
        return f"{name} is {'high' if value > feature.mean else 'low'} ({quantity})"

    def _predicate(self, state: Doubles, features: set[int]) -> str:
        """The first that holds and speaks only of `features`: any other might hold by chance."""
        codes = state.copy()
        for index in features:  # a predicate knows a category by its place
            if categories := [float(text) for text in self.features[index].categories]:
                codes[index] = categories.index(state[index]) if state[index] in categories else -1
        for predicate in self._predicates:
            used = predicate.condition.features
            if used and used <= features and predicate(codes[None])[0]:
                return predicate.text
        return ""


def compile_predicates(model: Model) -> list[Holds]:
    if not model.predicates:
        return []
    features = [Feature(f.name, tuple(f.categories), f.label) for f in model.imported.features]
    groups = compile_groups(read_spec(model.predicates.encode()), features)
    return [predicate for group in groups for predicate in group.predicates]


def spread_of(scores: Floats) -> float:
    """Their standard deviation, or 0 if that is only rounding error."""
    finite = scores[np.isfinite(scores)].astype(np.float64)
    if not len(finite) or finite.std() <= 1e-6 * np.abs(finite).max():
        return 0.0
    return float(finite.std())


def describe_change(
    model: Model,
    state: Doubles,
    column: int,
    new_value: float,
    action: int,
    amounts: tuple[float, float] | None = None,
) -> FeatureChange:
    """If `action` is an amount, `amounts` are what it is and what it would be."""
    feature, value = model.imported.features[column], float(state[column])
    change = FeatureChange(feature=feature.name, value=value, new_value=new_value, action=action)
    outcome = f"choose {model.actions[action]}"
    if amounts:
        change.amount, change.new_amount = amounts
        part, unit = split_unit(model.actions[action])
        old, new = (_quantity(one, unit, abs(amounts[1] - amounts[0])) for one in amounts)
        outcome = f"set {part} to {new}, not {old},"
    name, unit = _name_and_unit(feature)
    old, new = with_unit(f"{value:.4g}", unit), with_unit(f"{new_value:.10g}", unit)
    change.sentence = f"It would {outcome} if {name} were {new}, not {old}"
    return change


def _although(phrase: str) -> str:
    return f"despite {phrase[3:]}" if phrase.startswith("of ") else f"although {phrase}"


def _quantity(value: float, unit: str, spread: float) -> str:
    """To three digits, or as many as tell a tenth of its spread. What is far below that is 0."""
    if not (spread and math.isfinite(value) and value):
        return with_unit(f"{value:.3g}", unit)
    size, scale = (math.floor(math.log10(abs(number))) for number in (value, spread))
    decimals = min(max(2 - size, 1 - scale), 3 - scale)
    return with_unit(f"{round(float(value), decimals) + 0.0:.10g}", unit)


def _out_of_range(feature: PolicyFeature, value: float) -> str:
    name, unit = _name_and_unit(feature)
    known = with_unit(f"{feature.low:.4g} to {feature.high:.4g}", unit)
    return (
        f"{name} is {value:.4g}, but was {known} in the "
        "model's trace: are the features in its order and units?"
    )


def _name_and_unit(feature: PolicyFeature) -> tuple[str, str]:
    return split_unit(feature.label or feature.name)
