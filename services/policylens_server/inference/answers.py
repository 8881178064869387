"""Makes the fields of an explanation that a caller asks for, for all its games at once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens.v1.inference_pb2 import ExplainOptions, Explanation
from policylens_common.constants import OPTIONAL
from policylens_common.patches import Indices
from policylens_server.errors import InvalidInputError
from policylens_server.explain.wording import Moment
from policylens_server.inference.behaviour import count_decisions
from policylens_server.models.contract import Decision
from policylens_server.policies.arrays import take
from policylens_server.policies.games import Games
from policylens_server.policies.policy import Detail, Policy
from policylens_server.telemetry import metrics

FIELDS = frozenset(Explanation.DESCRIPTOR.fields_by_name)
TERMS = ("value", "logits", "bias", "concept_votes")  # a Decision has them by the same names
NEED_VOTES = ("bias", "concept_votes", "patches")
NEED_OBJECTS = ("reasons", "overlay")


class Answers(NamedTuple):
    """A step's. Each array has a row for each game that was not refused."""

    games: Games
    answered: list[int]  # the game of each row
    decisions: Decision
    chosen: Indices  # [rows, parts]
    columns: dict[str, NDArray[Any]]  # by field of Explanation
    warnings: dict[int, list[str]]  # by game

    def moment(self, row: int = 0) -> Moment:
        games, game = self.games, self.answered[row]
        observation, chosen = games.reader.observations[game], self.chosen[row].tolist()
        return Moment(observation, take(self.decisions, row), chosen, games.allowed[game])


class Question:
    """A caller's options. `live` decisions, unlike a what-if's, are counted in the metrics."""

    def __init__(self, policy: Policy, options: ExplainOptions, live: bool = True) -> None:
        self.policy, actions = policy, policy.actions
        if unknown := set(options.read_mask.paths) - FIELDS:
            raise InvalidInputError(f"read_mask: Explanation has no field {min(unknown)!r}")
        self.fields = set(options.read_mask.paths) or set(FIELDS.difference(OPTIONAL))
        self.fields |= {field for field in OPTIONAL if getattr(options, field)}
        for field in self.fields.intersection(policy.unsupported):
            raise InvalidInputError(f"{field}: {policy.model.name} {policy.unsupported[field]}")
        if not 0 <= options.foil < len(actions.names):
            raise InvalidInputError(f"foil must be an action, from 0 to {len(actions.names) - 1}")
        if options.sample and not actions.has_odds:
            raise InvalidInputError(
                f"{policy.model.name} gives {actions.outputs}, so it has no odds to sample by"
            )
        self.foil = options.foil if options.HasField("foil") else None
        seed = options.seed if options.HasField("seed") else None
        self._rng = np.random.default_rng(seed) if options.sample else None
        self._counted = live and metrics.DECISIONS.collector is not None
        self.detail = Detail.VOTES if self.fields.intersection(NEED_VOTES) else Detail.ACTION
        if self.fields.intersection(NEED_OBJECTS):
            self.detail = Detail.OBJECTS

    def answer(self, games: Games) -> Answers:
        """For their last step, in which some game must have been accepted."""
        actions, decisions, allowed = self.policy.actions, games.decisions, games.allowed
        assert decisions
        answered = [game for game in range(games.count) if game not in games.refusals]
        warnings = {}
        if self._counted or "warnings" in self.fields:
            warnings = self._warnings(games, decisions)
        if games.refusals:
            decisions, allowed = take((decisions, allowed), answered)
        logits, masks = decisions.logits, allowed if actions.takes_masks else True
        chosen = (
            actions.draw(logits, masks, self._rng) if self._rng else actions.choose(logits, masks)
        )
        if self._counted:
            count_decisions(self.policy, decisions.concept_votes, chosen, len(warnings))

        columns = {term: getattr(decisions, term) for term in TERMS if term in self.fields}
        if "action" in self.fields and actions.is_array:
            columns["action_parts"] = actions.values(logits, chosen)
        if "logits" in self.fields and actions.takes_masks:  # or else a softmax gives them
            columns["probabilities"] = actions.probabilities(logits, allowed)
        if "concept_votes" in self.fields and decisions.standard_errors is not None:
            columns["standard_errors"] = decisions.standard_errors
        return Answers(games, answered, decisions, chosen, columns, warnings)

    def _warnings(self, games: Games, decisions: Decision) -> dict[int, list[str]]:
        warnings = self.policy.wording.warnings(games.reader.observations, decisions)
        if decisions.unexplained is not None:
            for game in np.flatnonzero(decisions.unexplained.any(1)).tolist():
                name = self.policy.actions.names[decisions.unexplained[game].argmax()]
                warnings.setdefault(game, []).append(
                    f"{name} has no votes: with some inputs hidden, its score is not finite"
                )
        return {game: texts for game, texts in warnings.items() if game not in games.refusals}
