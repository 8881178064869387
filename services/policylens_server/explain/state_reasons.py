"""Reasons for a policy on feature vectors, in the user's own names and predicates."""

import re

import numpy as np

from policylens.v1.inference_pb2 import FeatureChange, Reasons
from policylens.v1.models_pb2 import Model, PolicyFeature
from policylens_server.analysis.predicates import compile_groups
from policylens_server.analysis.spec import read_spec
from policylens_server.analysis.tree import Holds
from policylens_server.explain.causes import leading_causes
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


class StateWording:
    def __init__(self, model: Model) -> None:
        self.model, self.features, self._actions = (
            model,
            model.imported.features,
            ActionSpace(model),
        )
        self.measures = [Measure(one.name, _name(one), one.concept) for one in self.features]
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
        reasons.MergeFrom(max(parts, key=lambda part: abs(sum(part.concept_margins))))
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
        sentence = f"{opening}, {verdict or self._cause(state, margins, bias)}"
        return Reasons(
            sentence=sentence, foil=foil, bias_margin=bias, concept_margins=margins.tolist()
        )

    def _amount(self, state: Doubles, decision: Decision, part: int) -> Reasons:
        votes, amount, usual = (
            decision.concept_votes[:, part],
            decision.logits[part],
            decision.bias[part],
        )
        sentence = f"{self.model.actions[part]} {amount:.3g}"
        if f"{amount:.3g}" == f"{usual:.3g}":
            sentence += ", as on average"
        else:
            cause = self._cause(state, votes * np.sign(amount - usual), 0)
            sentence += f" rather than its average of {usual:.3g}, {cause}"
        return Reasons(
            sentence=sentence, foil=part, bias_margin=float(usual), concept_margins=votes.tolist()
        )

    def _cause(self, state: Doubles, margins: Floats, bias: float) -> str:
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
        own = [index for index, feature in enumerate(self.features) if feature.concept == concept]
        feature, value = self.features[own[0]], state[own[0]]
        measure = self.model.concepts[concept] if own[1:] else f"{_name(feature)} {value:.3g}"
        if text := self._predicate(state, set(own)):
            lead = "" if CLAUSE.search(text) else "it is " if STATE.match(text) else "of "
            return f"{lead}{text} ({measure})"
        if own[1:]:
            return f"of {measure}"
        if feature.categories or (feature.whole and feature.high - feature.low <= 1):
            return f"{_name(feature)} is {value:g}"
        if abs(value - feature.mean) < feature.std / 2:
            return f"{_name(feature)} is {value:.3g}"
        return f"{_name(feature)} is {'high' if value > feature.mean else 'low'} ({value:.3g})"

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


def describe_change(
    model: Model, state: Doubles, column: int, new_value: float, action: int
) -> FeatureChange:
    feature, value = model.imported.features[column], float(state[column])
    return FeatureChange(
        feature=feature.name,
        value=value,
        new_value=new_value,
        action=action,
        sentence=f"It would choose {model.actions[action]} if {_name(feature)} were "
        f"{new_value:.10g}, not {value:.4g}",
    )


def _out_of_range(feature: PolicyFeature, value: float) -> str:
    return (
        f"{_name(feature)} is {value:.4g}, but was {feature.low:.4g} to {feature.high:.4g} in the "
        "model's trace: are the features in its order and units?"
    )


def _name(feature: PolicyFeature) -> str:
    return feature.label or feature.name
