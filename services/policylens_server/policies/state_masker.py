"""Hides features. A hidden one takes its value from each of a few background states in turn, and
the policy's outputs on those are averaged.

In a state, NaN marks a feature that is hidden throughout. No caller's state holds one.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from policylens.v1.inference_pb2 import WhatIfRequest
from policylens.v1.models_pb2 import Model, PolicyFeature
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import Doubles, Flags, Floats, Patches, concept_numbers

LARGEST = float(np.finfo(np.float32).max)


class StateMasker:
    def __init__(self, model: Model, backgrounds: Doubles) -> None:
        """`backgrounds` is [backgrounds, features]."""
        self.model, self.backgrounds = model, backgrounds
        self.concepts = np.array([feature.concept for feature in model.imported.features])

    def hide(self, state: Doubles, concepts: Iterable[str]) -> Doubles:
        hidden = np.isin(self.concepts, concept_numbers(self.model, concepts))
        return np.where(hidden, np.nan, state)

    def filled(self, states: Doubles) -> Doubles:
        """[n, backgrounds, features]: states [n, features], with each background where hidden."""
        return np.where(np.isnan(states)[:, None], self.backgrounds, states[:, None])

    def mixed(self, filled: Floats, shown: Flags, backgrounds: slice) -> Floats:
        """[n, subsets, backgrounds, features], for `shown` [subsets, backgrounds, concepts]."""
        if len(self.model.concepts) < len(self.concepts):
            shown = shown.take(self.concepts, -1)
        hidden = self.backgrounds[backgrounds].astype(filled.dtype)
        return np.where(shown, filled[:, None, backgrounds], hidden)

    def alter(self, observation: Doubles, seen: Patches | None, change: WhatIfRequest) -> Doubles:
        if change.hidden_regions or not (change.set_features or change.hidden_concepts):
            raise InvalidInputError("name a feature to set or to hide; a state has no region")
        features = self.model.imported.features
        state = self.hide(observation, change.hidden_concepts)
        columns = {one.label: column for column, one in enumerate(features) if one.label}
        columns |= {feature.name.casefold(): column for column, feature in enumerate(features)}
        columns |= {feature.name: column for column, feature in enumerate(features)}
        for name, value in change.set_features.items():
            if (column := columns.get(name, columns.get(name.casefold()))) is None:
                names = ", ".join(feature.name for feature in features[:24])
                raise InvalidInputError(f"{self.model.name} has no feature {name!r}: use {names}")
            if not abs(value) <= LARGEST:
                raise not_finite(np.array([value]), [features[column]])
            state[column] = value
        return state


def not_finite(state: Doubles, features: Sequence[PolicyFeature]) -> InvalidInputError:
    column = int(np.argmin(np.abs(state) <= LARGEST))
    return InvalidInputError(
        f"{features[column].name} is {state[column]}, but a feature must be a finite float"
    )
