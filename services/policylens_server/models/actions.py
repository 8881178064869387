"""An action is a list of parts. Each is an amount, or a choice among names; amounts come first.

Scores are [..., actions]: one for each amount, and one for each name of each choice.
"""

from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Indices
from policylens_server.models.contract import Doubles, Flags, Floats


class ActionSpace:
    def __init__(self, model: Model) -> None:
        self.names = list(model.actions)
        self.outputs = model.imported.outputs  # what the scores are; empty for an SCT's logits
        sizes = list(model.imported.action_parts)
        self.amounts = len(self.names) - sum(sizes) if self.outputs == "amounts" else 0
        sizes = sizes if sizes or self.amounts else [len(self.names)]
        self.choices = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=self.amounts))]
        # The scores that belong to each part.
        self.parts = [range(amount, amount + 1) for amount in range(self.amounts)]
        self.parts += [range(choice.start, choice.stop) for choice in self.choices]
        self.is_array = bool(self.amounts or model.imported.action_parts)
        self.has_odds = bool(self.choices) and self.outputs != "q-values"
        self.takes_masks = bool(self.outputs and self.choices)

    def choose(self, scores: Floats, allowed: Flags | bool = True) -> Indices:
        """[..., parts]: the number of each part's best score."""
        if allowed is not True:
            scores = np.where(allowed, scores, -np.inf)
        if len(self.choices) == len(self.parts) == 1:
            return np.asarray(scores.argmax(-1, keepdims=True))
        chosen = np.empty((*scores.shape[:-1], len(self.parts)), np.intp)
        chosen[..., : self.amounts] = np.arange(self.amounts)
        for part, choice in enumerate(self.choices, self.amounts):
            chosen[..., part] = choice.start + scores[..., choice].argmax(-1)
        return chosen

    def draw(self, scores: Floats, allowed: Flags | bool, rng: np.random.Generator) -> Indices:
        """As `choose`, but by each choice's probability."""
        noise = rng.gumbel(size=scores.shape).astype(np.float32)
        return self.choose(self._logits(scores) + noise, allowed)

    def values(self, scores: Floats, chosen: Indices) -> Floats:
        """[..., parts], as an environment takes them: each amount, and each choice from 0."""
        values = (chosen - [part.start for part in self.parts]).astype(np.float32)
        values[..., : self.amounts] = scores[..., : self.amounts]
        return values

    def probabilities(self, scores: Floats, allowed: Flags | bool = True) -> Floats:
        """Of each name within its choice, and 0 for an amount. Q-values are taken to be greedy."""
        odds = np.zeros_like(scores)
        if not self.has_odds:
            np.put_along_axis(odds, self.choose(scores, allowed), 1, -1)
            return odds
        logits = np.where(allowed, self._logits(scores), -np.inf)
        for choice in self.choices:
            total = np.logaddexp.reduce(logits[..., choice], -1, keepdims=True)
            odds[..., choice] = np.exp(logits[..., choice] - total)
        return odds

    def centred(self, scores: NDArray[np.floating]) -> Doubles:
        """Less each choice's mean, since what favours all its names decides nothing."""
        centred = scores.astype(np.float64)
        for choice in self.choices:
            centred[..., choice] -= centred[..., choice].mean(-1, keepdims=True)
        return centred

    def leaves_a_choice(self, allowed: Flags) -> Flags:
        """Whether each of the masks [..., actions] allows some name of every choice."""
        return np.asarray(np.all([allowed[..., choice].any(-1) for choice in self.choices], 0))

    def _logits(self, scores: Floats) -> Floats:
        if self.outputs == "probabilities":
            return np.log(np.maximum(scores, np.float32(1e-30)))
        return scores
