"""An imported policy on frames. An SCT finds the concepts, and scenery is painted over them."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Pixels
from policylens_server.explain.objects import find_objects
from policylens_server.models.contract import Decision, Flags, Floats, Patches
from policylens_server.policies import imported
from policylens_server.policies.arrays import repeat, take
from policylens_server.policies.device.compiling import compile_step
from policylens_server.policies.frame_input import FrameInput
from policylens_server.policies.frame_masker import Canvas, FrameMasker
from policylens_server.policies.frames import FramePolicy
from policylens_server.policies.imported import NetworkMemory, Scored
from policylens_server.policies.network import Network, RecurrentState
from policylens_server.policies.policy import Batch, Detail, History, Memory, push
from policylens_server.policies.sessions import Arguments, Runtime
from policylens_server.policies.shapley import AllSubsets, Estimator, NoSubsets, SampledOrders

# Up to so many concepts, every subset is run. Past that, about so many rows are sampled.
EXACT_CONCEPTS, SAMPLED_ROWS = 7, 128
# From which each subset's frame is made: `FrameInput.layers`, or a canvas for each game. With no
# subsets to run, it is the reduced frames.
Scene = NDArray[Any] | list[Canvas]


class PixelMemory(NamedTuple):
    frames: Pixels  # the newest, padded
    finder: Memory
    network: NetworkMemory


class Remembered(NamedTuple):
    older: History  # [n, subsets, ...]: each subset's own frames, as the network reads them
    state: RecurrentState


def frame_estimator(concepts: int) -> Estimator:
    if concepts <= EXACT_CONCEPTS:
        return AllSubsets(concepts, 1)
    return SampledOrders(concepts, 1, SAMPLED_ROWS, SAMPLED_ROWS)


class PixelPolicy(FramePolicy):
    def __init__(
        self, model: Model, network: Network, finder: FramePolicy | None, runtime: Runtime
    ) -> None:
        """Without a `finder` it hides nothing, and gives no votes or patches."""
        super().__init__(model, runtime)
        self.network, self._finder, self._runtime = network, finder, runtime
        self._input, self.recurrent = FrameInput(model, network), bool(network.states)
        self.history = model.history if finder else self._input.history
        self.masker = FrameMasker(model, finder.masker.encode if finder else None)
        self._plain = NoSubsets(len(model.concepts), 1)
        self.estimator = frame_estimator(len(model.concepts)) if finder else self._plain
        subsets, empty = self.estimator.subsets, self._input.reduce(self.grid.crop(self.empty))
        older = (repeat(empty, subsets)[None],) * (self._input.history - 1)
        start = Remembered(older, imported.blank_state(network, subsets, 1))
        self._compiled, start = compile_step(runtime, self._advance, start, self._shapes())
        self._start = NetworkMemory(start, imported.blank_state(network, 1))

    @cached_property
    def actor(self) -> FramePolicy:
        return PixelPolicy(self.model, self.network, None, self._runtime)

    @property
    def concept_finder(self) -> FramePolicy:
        return self._finder or self

    def largest_batch(self, detail: Detail) -> int:
        return imported.games_at_once(self._estimator_for(detail), self.empty.size)

    def start(self, count: int) -> PixelMemory:
        frames, network = repeat((self.empty, self._start), count)
        return PixelMemory(frames, self._finder and self._finder.start(count), network)

    def step(
        self, memory: PixelMemory, batch: Batch, detail: Detail
    ) -> tuple[PixelMemory, Decision | None]:
        padded = batch.inputs.applied(self.grid, memory.frames)
        frames, finder, found = self.grid.crop(padded), None, None
        if self._finder:
            finder, found = self._finder.step(memory.finder, batch, Detail.ACTION)
        estimator, canvases = self._estimator_for(detail), []
        if found and estimator is not self._plain:
            canvases = [self.masker.canvas(f, take(found.seen, n)) for n, f in enumerate(frames)]
        arguments = self._scene(frames, canvases), batch.first, batch.allowed, estimator
        state, (scored, older) = (self._compiled or self._advance)(memory.network.state, *arguments)
        after = PixelMemory(padded, finder, NetworkMemory(state, scored.earlier))
        decisions = imported.decisions_of(scored)
        if not found:
            return after, decisions
        decisions = decisions._replace(patches=found.seen)
        for game in range(len(frames)):
            decision = take(decisions, game)
            if canvases:
                _note_sharing(decision.seen, canvases[game])
            votes = _spread(decision.concept_votes, decision.seen)
            if detail == Detail.OBJECTS:
                context = take((older, scored.earlier, batch.allowed), game)
                votes = self._votes_by_object(decision, canvases[game], *context)
            decision.seen.votes[:] = votes
        return after, decisions

    def _scene(self, frames: Pixels, canvases: list[Canvas]) -> Scene:
        if not canvases:
            return self._input.reduce(frames[:, None])
        if not (self._compiled or self._input.is_grey):  # the CPU only pastes a few patches
            return canvases
        concepts = len(self.model.concepts)
        hidden = np.eye(1 + concepts, concepts, -1, np.bool_)
        return self._input.layers(np.stack([one.without_concepts(hidden) for one in canvases]))

    def _advance(
        self,
        memory: Remembered,
        scene: Scene,
        first: Flags,
        allowed: Flags,
        estimator: Estimator,
    ) -> tuple[Remembered, tuple[Scored, History]]:
        """Its results end with the older frames, with nothing hidden."""
        history: History = ()

        def hide(shown: Flags, backgrounds: slice) -> NDArray[Any]:
            nonlocal history
            if isinstance(scene, list):
                newest = np.stack([canvas.without_concepts(~shown[:, 0]) for canvas in scene])
            else:
                newest = scene if estimator is self._plain else self._input.mix(scene, shown[:, 0])
            history = push(memory.older, newest, first, self.model.environment.atari_wrapper)
            return self._input.of(history)[:, :, None]

        state, scored = imported.score(self.network, estimator, hide, memory.state, first, allowed)
        return Remembered(history[1:], state), (scored, take(history[:-1], np.s_[:, -1]))

    def _shapes(self) -> Iterator[Arguments]:
        empty = self._input.reduce(self.grid.crop(self.empty))
        with_concepts = np.zeros((1, 1 + len(self.model.concepts), *empty.shape[1:]), np.float32)
        details = {self._estimator_for(detail): detail for detail in Detail}
        for estimator, detail in details.items():
            layers = empty[None] if estimator is self._plain else with_concepts
            most = self.largest_batch(detail)
            yield from imported.padded_steps(layers, len(self.actions.names), estimator, most)

    def _estimator_for(self, detail: Detail) -> Estimator:
        """A policy that remembers runs every subset, since a later step's votes need their past."""
        remembers = self.recurrent or self._input.history > 1
        return self.estimator if remembers or detail >= Detail.VOTES else self._plain

    def _votes_by_object(
        self,
        decision: Decision,
        canvas: Canvas,
        older: History,
        earlier: RecurrentState,
        allowed: Flags,
    ) -> Floats:
        """Of a concept with several objects, each gets what hiding it alone from this frame does.

        The rest of the concept's vote is theirs jointly, or from earlier frames. They share it.
        """
        patches, objects = decision.seen, find_objects(decision.seen)
        counts = np.bincount([one.concept for one in objects], minlength=len(self.model.concepts))
        crowd = [one for one in objects if counts[one.concept] > 1]
        if not crowd:
            return _spread(decision.concept_votes, patches)
        newest = self._input.reduce(canvas.without_objects(crowd))
        inputs = self._input.of(np.broadcast_arrays(*older, newest))[:, None]
        scores = imported.run_instead(self.network, inputs, earlier, allowed)
        effects = np.nan_to_num(decision.logits - scores, posinf=0, neginf=0)
        rest = decision.concept_votes.copy()
        np.subtract.at(rest, [one.concept for one in crowd], effects)
        kept = patches.gates[-1] > 0
        members = np.array([kept & np.isin(patches.places[-1], one.places) for one in crowd])
        own = (members / members.sum(1, keepdims=True)).T @ effects
        return np.asarray(own + _spread(rest, patches), np.float32)


def _note_sharing(patches: Patches, canvas: Canvas) -> None:
    """In a shared patch, the concept that was seen gets twice the attention of each other one."""
    kept = np.flatnonzero(patches.gates[-1] > 0)
    present = canvas.concepts_in_patches(patches.attention.shape[1])[: len(kept)]
    shared = present.sum(1) > 1
    slots = kept[shared]
    weights = present[shared].astype(np.float32)
    weights[np.arange(len(slots)), patches.attention[slots].argmax(1)] = 2
    patches.attention[slots] = weights / weights.sum(1, keepdims=True)


def _spread(concept_votes: Floats, patches: Patches) -> Floats:
    """[K, actions]: each concept's vote, shared equally by its objects and then by their area."""
    concepts = patches.attention.argmax(1)
    shares = patches.shares * (patches.gates[-1] > 0)
    totals = np.bincount(concepts, shares, len(concept_votes))
    votes = concept_votes[concepts] * (shares / np.maximum(totals, 1e-9)[concepts])[:, None]
    return np.asarray(votes, np.float32)
