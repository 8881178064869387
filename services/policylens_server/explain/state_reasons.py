"""Reasons for a policy on feature vectors, in the user's own names and predicates."""

import re
from collections.abc import Sequence

import numpy as np

from policylens.v1.inference_pb2 import FeatureChange, Reasons
from policylens.v1.models_pb2 import Model, PolicyFeature
from policylens_server.analysis.predicates import compile_groups
from policylens_server.analysis.spec import read_spec
from policylens_server.analysis.tree import Holds
from policylens_server.explain.actions import Mask, default_foil, parts_of
from policylens_server.explain.causes import leading_causes
from policylens_server.models.contract import Decision, Floats
from policylens_server.policies.shapley import Doubles
from policylens_server.policies.vector import Flip
from policylens_server.traces.trace import Feature

# How a predicate's text fits after "because": "it is tilting", "it is near the pad", "of a gap".
CLAUSE = re.compile(r"\b(is|are|has|have)\b", re.I)
STATE = re.compile(
    r"(\w+(ing|ed)|not|in|on|at|near|over|under|above|below|far|close|high|low|half|almost|too"
    r"|(left|right) of)\b|\w+$",
    re.I,
)


class FeatureWording:
    def __init__(self, model: Model) -> None:
        self.model, self.features = model, model.imported.features
        self._predicates = compile_predicates(model)

    def reasons(
        self,
        state: Doubles,
        decision: Decision,
        chosen: Sequence[int],
        foil: int | None,
        allowed: Mask | None,
    ) -> Reasons:
        """`chosen` has an output for each part. `foil` serves for the part that it belongs to."""
        parts = []
        for part, action in zip(parts_of(self.model), chosen, strict=True):
            if self.model.imported.outputs == "amounts":
                parts.append(self._amount(state, decision, action))
            else:
                usable = foil in part and foil != action
                other = (
                    foil
                    if foil is not None and usable
                    else default_foil(self.model, decision, action, allowed)
                )
                parts.append(self._choice(state, decision, action, other, allowed))
        if len(parts) == 1:
            return parts[0]
        reasons = Reasons(parts=parts)
        reasons.MergeFrom(max(parts, key=lambda part: abs(sum(part.concept_margins))))
        return reasons

    def change(self, state: Doubles, flip: Flip) -> FeatureChange:
        feature, value = self.features[flip.feature], float(state[flip.feature])
        return FeatureChange(
            feature=feature.name,
            value=value,
            new_value=flip.new_value,
            action=flip.action,
            sentence=f"It would choose {self.model.actions[flip.action]} if {_name(feature)} were "
            f"{flip.new_value:.10g}, not {value:.4g}",
        )

    def _choice(
        self, state: Doubles, decision: Decision, action: int, foil: int, allowed: Mask | None
    ) -> Reasons:
        margins = decision.concept_votes[:, action] - decision.concept_votes[:, foil]
        bias = float(decision.bias[action] - decision.bias[foil])
        if (allowed is not None and not allowed[foil]) or bias == np.inf:
            cause = "which is not allowed"
        elif decision.logits[action] < decision.logits[foil]:
            cause = "by chance: it was drawn, though less likely"
        else:
            cause = self._cause(state, margins, bias)
        sentence = f"{self.model.actions[action]} rather than {self.model.actions[foil]}, {cause}"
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


def _name(feature: PolicyFeature) -> str:
    return feature.label or feature.name
