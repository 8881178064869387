"""A served model's decisions, and what followed each, gathered into rows."""

import copy
import math
from array import array

import numpy as np

from policylens.v1.inference_pb2 import StepOutcome
from policylens.v1.models_pb2 import PolicyFeature
from policylens_server.explain.wording import Moment
from policylens_server.policies.policy import Policy
from policylens_server.storage.parts import Rows
from policylens_server.storage.recorded_rows import ENDING, LIVES_AFTER, REWARD
from policylens_server.traces.trace import Ending

MASKED_Q = -1e100


class LiveSteps:
    """The rows are as `storage.recorded_rows` reads them."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.model, self.actions = policy, copy.deepcopy(policy.model), policy.actions
        if not (features := self.model.imported.features):  # it reads frames
            features.extend(PolicyFeature(name=measure.name) for measure in policy.wording.measures)
        self.is_full = False
        self._rows = array("d")
        self.episodes = self._count = self._width = self._unexplained_ends = 0

    def __len__(self) -> int:
        return self._count

    def is_past(self, cells: int) -> bool:
        """Whether one more step would make more numbers than this."""
        return len(self._rows) * (self._count + 1) > cells * self._count

    def add(self, moment: Moment, new_episode: bool) -> None:
        observation, decision, chosen, allowed = moment
        if new_episode and self._count and self._rows[ENDING] == Ending.CONTINUES:
            self._rows[ENDING] = Ending.TRUNCATED
            self._unexplained_ends += 1
        scores = decision.logits.astype(np.float64)
        if self.actions.has_odds and not self.actions.amounts:
            scores[:] = self.actions.probabilities(decision.logits, allowed)
        else:
            scores[~allowed] = MASKED_Q
        values = self.policy.wording.measure(observation, decision)
        self.episodes += not self._count or self._rows[ENDING] != Ending.CONTINUES
        last = Ending.CONTINUES, math.nan, math.nan, float(decision.value)
        row = [*values, *chosen, *scores.tolist(), *last]
        self._rows.extend(row)
        self._width = len(row)
        self._count += 1

    def report(self, outcome: StepOutcome) -> None:
        """What followed the last step."""
        if not self._count:
            return
        if outcome.HasField("reward"):
            self._rows[REWARD] = outcome.reward
        if outcome.HasField("lives"):
            self._rows[LIVES_AFTER] = outcome.lives
        if outcome.terminated or outcome.truncated:
            self._rows[ENDING] = Ending.TERMINATED if outcome.terminated else Ending.TRUNCATED

    def rows(self, start: int, stop: int) -> Rows:
        """A copy, so another thread may take it while steps are added."""
        numbers = self._rows[start * self._width : stop * self._width]
        return np.array(numbers).reshape(-1, self._width)

    def notes(self) -> list[str]:
        notes = []
        if self.is_full:
            notes.append(f"The recording stopped at its limit of {self._count:,} steps.")
        if self._unexplained_ends:
            notes.append(
                f"The caller did not say how {self._unexplained_ends:,} episode(s) ended, "
                "so they count as truncated."
            )
        return notes
