"""Answers StreamMany: a step of every game of a vector environment."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from policylens.v1.inference_pb2 import Explanation, Explanations, StreamManyRequest
from policylens_common.constants import OPTIONAL
from policylens_server.errors import InvalidInputError, RefusedError
from policylens_server.inference.batcher import Batcher, Pace
from policylens_server.inference.behaviour import LiveReplier
from policylens_server.models.contract import reads_frames
from policylens_server.policies.games import Flags, Games
from policylens_server.policies.readers import FrameReader, Refusals, Screens, read_states, unpack
from policylens_server.policies.screens import screen_of
from policylens_server.policies.sct.policy import Memory, SplitEngine, Turn
from policylens_server.policies.states import Observation, check_takes_masks, read_mask
from policylens_server.statuses import status_of
from policylens_server.telemetry import metrics

TERMS = {"value": "values", "logits": "logits", "bias": "bias", "concept_votes": "concept_votes"}
OF_PATCHES = ("places", "gates", "attention", "votes")


def open_games(batcher: Batcher, request: StreamManyRequest) -> "ManyGames":
    replier = LiveReplier(batcher.engine, request.options)
    if isinstance(batcher.engine, SplitEngine) and replier.fields.isdisjoint(OPTIONAL):
        return PackedGames(batcher.engine, replier, request.games)
    return SeparateGames(batcher, replier, request.games)


class ManyGames(ABC):
    frames: FrameReader | None = None

    def __init__(self, replier: LiveReplier, count: int) -> None:
        self.replier, self.model, self.count = replier, replier.model, count
        self.restarting = np.ones(count, np.bool_)  # until a game's next accepted frame

    async def answer(self, request: StreamManyRequest, reply: Explanations) -> None:
        masks = None
        try:
            if request.restarted:
                self.restarting |= unpack(request.restarted, "restarted", "u1", self.count) > 0
            if request.action_masks:
                check_takes_masks(self.model)
                shape = self.count, len(self.model.actions)
                masks = unpack(request.action_masks, "action_masks", "u1", *shape) > 0
            refusals = await self._step(request, masks, reply)
        except RefusedError:
            if self.frames:
                self.frames.has_base = False
            raise
        reply.source.CopyFrom(self.replier.engine.source)
        self.restarting &= self._flags(refusals)
        for game, error in refusals.items():
            reply.errors[game].CopyFrom(status_of(error))

    @abstractmethod
    async def _step(
        self, request: StreamManyRequest, masks: Flags | None, reply: Explanations
    ) -> Refusals: ...

    def _flags(self, games: Collection[int]) -> Flags:
        flags = np.zeros(self.count, np.bool_)
        flags[list(games)] = True
        return flags

    def _pack(self, reply: Explanations, answered: Flags | slice, **columns: ArrayLike) -> None:
        """Each of `columns` has the rows of the `answered` games, as a field of Explanation."""
        actions = len(self.model.actions)
        widths = {"value": 1, "concept_votes": len(self.model.concepts) * actions}
        chosen = np.full(self.count, -1, "<i4")
        chosen[answered] = columns["action"]
        reply.actions = chosen.tobytes()
        for field in self.replier.fields.intersection(TERMS):
            rows = np.full((self.count, widths.get(field, actions)), np.nan, "<f4")
            rows[answered] = np.reshape(columns[field], (-1, rows.shape[1]))
            setattr(reply, TERMS[field], rows.tobytes())
        if "patches" in self.replier.fields:
            counts = np.zeros(self.count, "<i4")
            counts[answered] = columns["patch_counts"]
            reply.patch_counts = counts.tobytes()
            for field in OF_PATCHES:
                kind = "<i4" if field == "places" else "<f4"
                setattr(reply, field, np.asarray(columns[field], kind).tobytes())


class PackedGames(ManyGames):
    """The quick way, for an SCT's usual fields. Nothing here loops over the games."""

    frames: FrameReader

    def __init__(self, engine: SplitEngine, replier: LiveReplier, count: int) -> None:
        super().__init__(replier, count)
        self._games, self._pace = Games(engine, count), Pace()
        self.frames = FrameReader(self.model, self._games.screens)

    async def _step(
        self, request: StreamManyRequest, masks: Flags | None, reply: Explanations
    ) -> Refusals:
        metrics.BATCH_SIZE.observe(self.count)
        work = partial(self._run, request, reply)
        if request.frames.delta:
            return await self._pace.run(self.count, work)
        return await asyncio.to_thread(work)

    def _run(self, request: StreamManyRequest, reply: Explanations) -> Refusals:
        changes, refusals = self.frames.read(request)
        skipped = self._flags(refusals) if refusals else None
        answered = slice(None) if skipped is None else ~skipped
        decision = self._games.step(changes, self.restarting, skipped)
        replier, seen, logits = self.replier, decision.seen, decision.logits[answered]
        actions = replier.choose_plainly(logits)
        if replier.checks_frames:
            warned = replier.frame_check.warnings_by_game(self._games.screens.pixels, seen)
            warned = {game: text for game, text in warned.items() if game not in refusals}
            for game, text in warned.items() if "warnings" in replier.fields else ():
                reply.rest[game].warnings.append(text)
            if replier.counter:
                chosen = [pair for pair in enumerate(np.bincount(actions).tolist()) if pair[1]]
                replier.counter.count(decision.concept_votes[answered], chosen, len(warned))
        columns: dict[str, Any] = {field: getattr(decision, field)[answered] for field in TERMS}
        if "patches" in replier.fields:
            kept = seen.gates[:, -1] != 0
            kept[list(refusals)] = False
            slots, columns["patch_counts"] = np.flatnonzero(kept), kept.sum(1)[answered]
            parts = seen.places[:, -1], seen.gates[:, -1], seen.attention, seen.votes
            for field, part in zip(OF_PATCHES, parts, strict=True):
                columns[field] = part.reshape(kept.size, -1).take(slots, 0)
        self._pack(reply, answered, action=actions, **columns)
        return refusals


class SeparateGames(ManyGames):
    """For any model and any options: each game is answered as a stream of its own would be."""

    def __init__(self, batcher: Batcher, replier: LiveReplier, count: int) -> None:
        super().__init__(replier, count)
        self._batcher, grid = batcher, batcher.engine.grid
        self._observations: list[Any] = [None] * count  # the last that were accepted
        self._memories: list[Memory | None] = [None] * count
        if reads_frames(self.model):
            black = np.zeros((grid.height, grid.width, 3), np.uint8)
            self.frames = FrameReader(self.model, Screens(grid, black, count))

    async def _step(
        self, request: StreamManyRequest, masks: Flags | None, reply: Explanations
    ) -> Refusals:
        observations, refusals = await asyncio.to_thread(self._read, request, masks)
        turns = [
            Turn(None if self.restarting[game] else self._memories[game], observation)
            for game, observation in observations.items()
        ]
        outcomes = await asyncio.gather(*map(self._batcher.submit, turns), return_exceptions=True)
        steps = {
            game: (observations[game], one)
            for game, one in zip(observations, outcomes, strict=True)
        }
        await asyncio.to_thread(self._reply, steps, refusals, reply)
        return refusals

    def _read(
        self, request: StreamManyRequest, masks: Flags | None
    ) -> tuple[dict[int, Observation], Refusals]:
        observations: dict[int, Observation] = {}
        if self.frames:
            screens, (_, refusals) = self.frames.screens, self.frames.read(request)
            for game, frame in enumerate(screens.frames):
                if game not in refusals:
                    before = self._observations[game]
                    observations[game] = screen_of(frame.copy(), screens.grid, 0, before)
        else:
            states, refusals = read_states(request, self.model, self.count)
            observations.update(states)
        for game, mask in enumerate(() if masks is None else masks):
            try:
                if observation := observations.pop(game, None):
                    allowed = read_mask(mask.tolist(), self.model)
                    observations[game] = replace(observation, allowed=allowed)
            except InvalidInputError as error:
                refusals[game] = error
        return observations, refusals

    def _reply(
        self, steps: dict[int, tuple[Observation, Any]], refusals: Refusals, reply: Explanations
    ) -> None:
        messages: list[Explanation] = []
        for game, (observation, outcome) in steps.items():
            try:
                if isinstance(outcome, Exception):
                    raise outcome
                self.replier.fill(reply.rest[game], observation, *outcome)
            except RefusedError as error:
                refusals[game] = error
                reply.rest.pop(game, None)
            else:
                self._observations[game], self._memories[game] = observation, outcome[0]
                messages.append(reply.rest[game])
        columns: dict[str, Any] = {
            field: [getattr(one, field) for one in messages] for field in ("action", *TERMS)
        }
        for field in OF_PATCHES:
            columns[field] = list(chain(*(getattr(one.patches, field) for one in messages)))
        counts = [len(one.patches.places) for one in messages]
        self._pack(reply, ~self._flags(refusals), patch_counts=counts, **columns)
        for message in messages:
            for field in ("action", "patches", "source", *TERMS):
                message.ClearField(field)  # type: ignore[arg-type]
