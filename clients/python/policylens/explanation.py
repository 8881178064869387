"""An explained action, as arrays."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from policylens.v1 import inference_pb2 as api

Floats = NDArray[np.float32]


class Explanation:
    """`logits == bias + votes.sum((0, 1))`. The arrays are made when they are first read."""

    def __init__(self, message: api.Explanation) -> None:
        self.message = message

    def __repr__(self) -> str:
        return f"<Explanation: {self.sentence or self.action_name or self.action}>"

    @property
    def action(self) -> int:
        return self.message.action

    @property
    def action_name(self) -> str:
        return self.message.action_name

    @property
    def value(self) -> float:
        return self.message.value

    @property
    def concepts(self) -> tuple[str, ...]:
        return tuple(self.message.source.concepts)

    @property
    def action_names(self) -> tuple[str, ...]:
        return tuple(self.message.source.actions)

    @property
    def model_version(self) -> int:
        return self.message.source.model_version

    @property
    def device(self) -> str:
        """`cpu` or `cuda`."""
        return self.message.source.device

    @cached_property
    def logits(self) -> Floats:
        """[actions]."""
        return np.array(self.message.logits, np.float32)

    @cached_property
    def probabilities(self) -> Floats:
        """[actions]."""
        odds = np.exp(self.logits - self.logits.max())
        probabilities: Floats = odds / odds.sum()
        return probabilities

    @cached_property
    def bias(self) -> Floats:
        """[actions]."""
        return np.array(self.message.bias, np.float32)

    @cached_property
    def mask(self) -> Floats:
        """[rows, cols], 0 where masked."""
        return self._dense(self.message.patches.places, self.message.patches.gates)

    @cached_property
    def attention(self) -> Floats:
        """[rows, cols, concepts]."""
        patches = self.message.patches
        return self._dense(patches.places, patches.attention, len(self.concepts))

    @cached_property
    def votes(self) -> Floats:
        """[rows, cols, actions]."""
        patches = self.message.patches
        return self._dense(patches.places, patches.votes, len(self.action_names))

    @cached_property
    def concept_votes(self) -> Floats:
        """[concepts, actions]: the same votes, summed by concept."""
        return np.array(self.message.concept_votes, np.float32).reshape(len(self.concepts), -1)

    @cached_property
    def earlier_masks(self) -> list[Floats]:
        """With `earlier_masks=True`: the mask of each earlier frame, oldest first."""
        return [self._dense(mask.places, mask.gates) for mask in self.message.earlier_masks]

    @property
    def reasons(self) -> api.Reasons:
        """With `reasons=True`: why this action and not another, by concept and by object."""
        return self.message.reasons

    @property
    def sentence(self) -> str:
        """With `reasons=True`."""
        return self.message.reasons.sentence

    @property
    def features(self) -> dict[str, float]:
        """With `features=True`: what the agent saw, as a row of a trace."""
        return {feature.name: feature.value for feature in self.message.features}

    @property
    def overlay(self) -> bytes:
        """With `overlay=True`: a PNG."""
        return self.message.overlay

    def _dense(self, places: Sequence[int], values: Sequence[float], *depth: int) -> Floats:
        source = self.message.source
        dense = np.zeros((source.rows * source.columns, *depth), np.float32)
        dense[list(places)] = np.reshape(values, (len(places), *depth))
        return dense.reshape(source.rows, source.columns, *depth)
