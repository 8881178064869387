"""The engine of a policy on frames. An SCT finds the concepts, and scenery is painted over them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Pixels
from policylens_server.explain.objects import find_objects
from policylens_server.models.contract import Decision, Floats, Patches
from policylens_server.policies.frame_input import FrameInput
from policylens_server.policies.frame_masker import kept_places, scenery
from policylens_server.policies.imported import Decided, ImportedEngine
from policylens_server.policies.network import OnnxPolicy
from policylens_server.policies.screens import Screen
from policylens_server.policies.sct.policy import Engine, Memory, Turn
from policylens_server.policies.sessions import Runtime
from policylens_server.policies.shapley import NoSubsets, Subsets


class FrameMemory(NamedTuple):
    step: Decided
    stack: NDArray[Any]  # [rows, history, ...]: each subset's own frames
    concepts: Memory  # of the SCT
    scenery: Pixels  # padded


class FrameEngine(ImportedEngine):
    def __init__(
        self,
        model: Model,
        policy: OnnxPolicy,
        subsets: Subsets,
        finder: Engine | None,
        runtime: Runtime,
    ) -> None:
        """Without a `finder` it hides nothing, and gives no patches."""
        cells = 3 * model.frame_height * model.frame_width
        super().__init__(model, policy, subsets, cells, runtime)
        self._finder, self._runtime, self._input = finder, runtime, FrameInput(model, policy)
        self.history = model.history if finder else self._input.history

    @cached_property
    def actor(self) -> Engine:
        subsets = NoSubsets(len(self.model.concepts))
        return FrameEngine(self.model, self.policy, subsets, None, self._runtime)

    @property
    def concept_finder(self) -> Engine:
        assert self._finder
        return self._finder

    def remember(self, turns: Sequence[Turn]) -> list[FrameMemory]:
        concepts: Sequence[Memory] = [None] * len(turns)
        seen: Sequence[Decision | None] = [None] * len(turns)
        if self._finder:
            concepts = self._finder.remember(
                [Turn(turn.memory and turn.memory.concepts, turn.observation) for turn in turns]
            )
            seen = self._finder.decide(concepts)
        stacks, sceneries = [], []
        for turn, found in zip(turns, seen, strict=True):
            screen: Screen = turn.observation
            frames, behind = screen.frame[None], screen.pixels
            if found:
                behind = scenery(self.grid, screen.pixels, kept_places(found.seen))
                shown = self.subsets.shown[:, 0, found.seen.attention.argmax(1)]
                frames = self._painted(screen, behind, found.seen, ~shown)
            stacks.append(self._input.push(turn.memory and turn.memory.stack, frames))
            sceneries.append(behind)
        earlier = [turn.memory and turn.memory.step.state for turn in turns]
        steps = self._run(turns, self._input.of(np.concatenate(stacks)), earlier)
        steps = [
            step._replace(decision=_with_patches(step.decision, found)) if found else step
            for step, found in zip(steps, seen, strict=True)
        ]
        return list(map(FrameMemory, steps, stacks, concepts, sceneries))

    def decide(self, memories: Sequence[FrameMemory]) -> list[Decision]:
        return [memory.step.decision for memory in memories]

    def by_object(self, memory: FrameMemory, decision: Decision) -> Decision:
        """Of a concept with several objects, each gets what hiding it alone from this frame does.

        The rest of the concept's vote is theirs jointly, or from earlier frames. They share it.
        """
        patches, screen = decision.seen, memory.step.observation
        assert isinstance(screen, Screen)
        seen = find_objects(patches)
        counts = np.bincount([one.concept for one in seen], minlength=len(self.model.concepts))
        crowd = [one for one in seen if counts[one.concept] > 1]
        if not crowd:
            return decision
        kept = patches.gates[-1] > 0
        members = np.array([kept & np.isin(patches.places[-1], one.places) for one in crowd])
        stacks = memory.stack[-1:].repeat(len(crowd), 0)
        stacks[:, -1] = self._input.reduce(self._painted(screen, memory.scenery, patches, members))
        scores = self._instead(memory.step, self._input.of(stacks)).scores
        effects = np.nan_to_num(decision.logits - scores, posinf=0, neginf=0)
        rest = decision.concept_votes.copy()
        np.subtract.at(rest, [one.concept for one in crowd], effects)
        own = (members / members.sum(1, keepdims=True)).T @ effects
        votes = (own + _spread(rest, patches)).astype(np.float32)
        return decision._replace(patches=patches._replace(votes=votes))

    def _painted(
        self, screen: Screen, behind: Pixels, patches: Patches, hidden: NDArray[np.bool_]
    ) -> Pixels:
        """A frame for each row of `hidden`, which is [rows, K], with those slots painted out."""
        row, slot = np.nonzero(hidden & (patches.gates[-1] > 0))
        places, frames = patches.places[-1][slot], screen.pixels[None].repeat(len(hidden), 0)
        down, across = np.divmod(places, self.grid.columns)
        self.grid.view(frames)[row, down, across] = self.grid.view(behind[None])[0, down, across]
        return self.grid.crop(frames)


def _with_patches(decision: Decision, found: Decision) -> Decision:
    patches = found.seen._replace(votes=_spread(decision.concept_votes, found.seen))
    return decision._replace(patches=patches, warnings=decision.warnings + found.warnings)


def _spread(concept_votes: Floats, patches: Patches) -> Floats:
    """[K, actions]: each concept's vote, shared equally by its objects and then by their area."""
    concepts = patches.attention.argmax(1)
    shares = patches.shares * (patches.gates[-1] > 0)
    totals = np.bincount(concepts, shares, len(concept_votes))
    votes = concept_votes[concepts] * (shares / np.maximum(totals, 1e-9)[concepts])[:, None]
    return np.asarray(votes, np.float32)
