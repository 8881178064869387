"""What every imported policy's engine does: run the subsets, and make a decision of the outputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Indices
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import Decision, Floats, reads_frames
from policylens_server.policies.network import OnnxPolicy, PolicyOutputs, RecurrentState
from policylens_server.policies.sct.policy import Engine, Turn
from policylens_server.policies.sessions import Runtime
from policylens_server.policies.shapley import AllSubsets, SampledOrders, Subsets
from policylens_server.policies.states import Observation

# Up to so many concepts, every subset is run. Past that, about so many rows are sampled.
EXACT_FEATURES, FEATURE_ROWS = 10, 8192
EXACT_CONCEPTS, FRAME_ROWS = 7, 128
# States of the trace that stand in for a hidden feature. Recurrent and wide policies get fewer.
BACKGROUNDS, FEW_BACKGROUNDS, WIDE = 32, 8, 128
BATCH_CELLS = 2**22  # of the inputs of the games that run together


def subsets_of(model: Model) -> Subsets:
    players, about = len(model.concepts), model.imported
    if reads_frames(model):
        exact, rows, backgrounds = EXACT_CONCEPTS, FRAME_ROWS, 1
    else:
        few = about.recurrent or len(about.features) > WIDE
        exact, rows = EXACT_FEATURES, FEATURE_ROWS // (4 if about.recurrent else 1)
        backgrounds = FEW_BACKGROUNDS if few else BACKGROUNDS
    if players <= exact:
        return AllSubsets(players, backgrounds)
    return SampledOrders(players, backgrounds, rows)


class Decided(NamedTuple):
    """One game's step."""

    observation: Observation
    decision: Decision
    earlier_state: RecurrentState  # of the unhidden input, before this step
    state: RecurrentState  # each row has its own, or what is hidden would live on in memory


class ImportedEngine(Engine):
    """`remember` does all the work, since running the policy is what moves its state on."""

    def __init__(
        self, model: Model, policy: OnnxPolicy, subsets: Subsets, cells: int, runtime: Runtime
    ) -> None:
        """`cells` is the size of one input."""
        super().__init__(model, runtime)
        self.policy, self.subsets = policy, subsets
        self.largest_batch = int(np.clip(BATCH_CELLS // (subsets.rows * cells), 1, 64))

    def _run(
        self,
        turns: Sequence[Turn],
        inputs: NDArray[Any],
        states: Sequence[RecurrentState | None],
        twins: Indices | None = None,
    ) -> list[Decided]:
        """`inputs` has each turn's rows in turn. A row whose twin is another row is not run."""
        rows = self.subsets.rows
        before = [state or self.policy.initial_state(rows) for state in states]
        joined = tuple(map(np.concatenate, zip(*before, strict=True)))
        observations = [turn.observation for turn in turns]
        masks = self._masks(observations, rows)
        if twins is None:
            scores, values, after = self.policy.run(inputs, joined, masks)
        else:
            distinct = twins == np.arange(len(twins))
            masks = None if masks is None else masks[distinct]
            scores, values, after = self.policy.run(inputs.compress(distinct, 0), joined, masks)
            places = (distinct.cumsum() - 1).take(twins)
            scores, values = scores.take(places, 0), values.take(places)
        return [
            Decided(
                observation,
                self._decision(scores[end - rows : end], values[end - 1]),
                tuple(part[-1:].copy() for part in earlier),
                tuple(part[end - rows : end].copy() for part in after),
            )
            for observation, earlier, end in zip(
                observations, before, range(rows, len(inputs) + 1, rows), strict=True
            )
        ]

    def _instead(self, step: Decided, inputs: NDArray[Any]) -> PolicyOutputs:
        """The outputs, had each row of `inputs` come in place of that step's input."""
        state = tuple(part.repeat(len(inputs), 0) for part in step.earlier_state)
        return self.policy.run(inputs, state, self._masks([step.observation], len(inputs)))

    def _masks(self, observations: Sequence[Observation], rows: int) -> NDArray[np.bool_] | None:
        if not self.policy.mask:
            return None
        every = np.ones(len(self.model.actions), np.bool_)
        masks = [every if one.allowed is None else one.allowed for one in observations]
        return np.repeat(masks, rows, axis=0)

    def _decision(self, scores: Floats, value: Floats) -> Decision:
        logits, outputs = scores[-1].copy(), scores.astype(np.float64)
        warnings: tuple[str, ...] = ()
        # Policies give a masked action -inf, from which nothing can be subtracted.
        unsound = np.zeros(len(logits), np.bool_)
        if not np.isfinite(scores).all():
            if not (logits < np.inf).all() or not np.isfinite(logits).any():
                raise InvalidInputError(f"the policy gives {logits.tolist()} on this input")
            unsound |= ~np.isfinite(scores).all(0)
            outputs[:, unsound] = 0
            if (lost := unsound & np.isfinite(logits)).any():
                name = self.model.actions[lost.argmax()]
                warnings = (
                    f"{name} has no votes: with some inputs hidden, its score is not finite",
                )
        bias, votes, errors = self.subsets.attribute(
            outputs.reshape(*self.subsets.shown.shape[:2], -1)
        )
        return Decision(
            logits,
            np.where(unsound, logits, bias).astype(np.float32),
            votes.astype(np.float32),
            value,
            standard_errors=None if errors is None else errors.astype(np.float32),
            warnings=warnings,
        )
