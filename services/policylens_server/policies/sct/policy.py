"""The policy of an SCT."""

from collections.abc import Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Indices, Pixels
from policylens_server.models.contract import Decision, Flags, Floats, from_outputs, split
from policylens_server.policies.arrays import is_traced, repeat
from policylens_server.policies.device.compiling import compile_step
from policylens_server.policies.frame_masker import FrameMasker
from policylens_server.policies.frame_reader import Changes
from policylens_server.policies.frames import FramePolicy
from policylens_server.policies.policy import Batch, Detail, History, Memory, push
from policylens_server.policies.sct.deciders import Decider, PlainDecider, open_decider
from policylens_server.policies.sessions import (
    CPU_BATCH,
    FIXED_BATCHES,
    Arguments,
    Runtime,
    Session,
    batch_sizes,
)

FIXED_PATCHES = (4096, 32768)  # in a GPU's step; it also has a shape in which every patch is new
CPU_PATCHES = 512  # in one run of the encoder; with more, its tensors leave the cache
LONE_SLOTS = 64  # with no more, a game alone is a sixth quicker in one run of the uncut graph


class SctMemory(NamedTuple):
    tokens: History  # [n, patches, token]
    found: History  # by the decider, in the frames that the next decision reads again
    unsearched: Flags  # [n]: `found` is out of date, since the game last stepped alone


class PatchEncoder:
    """Apart from the policy, so that its masker makes no cycle that would keep it loaded."""

    def __init__(self, graph: bytes, runtime: Runtime) -> None:
        self._session = Session(graph, runtime)

    def __call__(self, places: Indices, patches: Pixels) -> Floats:
        if len(places) < 2:  # ONNX Runtime rounds differently when a product has a single row
            spare = np.zeros((2, *patches.shape[1:]), np.uint8)
            return self(np.append(places, [0, 0]), np.concatenate([patches, spare]))[:-2]
        if len(places) <= CPU_PATCHES or is_traced(patches):
            return self._session.run(patches, places)[0]
        runs = -(-len(places) // CPU_PATCHES)
        ends = [len(places) * run // runs for run in range(runs + 1)]
        return np.concatenate([self(places[a:b], patches[a:b]) for a, b in pairwise(ends)])


class SctPolicy(FramePolicy):
    """Encodes only the patches that changed, and looks for objects only once in each frame."""

    def __init__(self, model: Model, graph: bytes, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        encode, decide = split(graph)
        self._encode = PatchEncoder(encode, runtime)
        self._open_decider = partial(open_decider, model, decide, runtime)
        if model.architecture == "sparse":  # an unguided one's concepts mean nothing
            self.masker = FrameMasker(model, self._encode)
        # A GPU does best with few operators and one shape, so it always runs the uncut graph.
        is_quicker = model.keep <= LONE_SLOTS or runtime.fixed_sizes
        self._uncut = PlainDecider(model, decide, runtime) if is_quicker else None
        tokens = self.tokens_of(self.empty)
        found = () if runtime.fixed_sizes else (self.decider.find(tokens),) * (self.history - 1)
        start = SctMemory((tokens,) * self.history, found, np.array([False]))
        self._compiled, self._start = compile_step(runtime, self._advance, start, self._shapes())

    @cached_property
    def decider(self) -> Decider:
        """Beside a GPU, only audits use it."""
        return self._open_decider()

    def start(self, count: int) -> Memory:
        return repeat(self._start, count)

    def largest_batch(self, detail: Detail) -> int:
        return FIXED_BATCHES[-1]

    def step(self, memory: Memory, batch: Batch, detail: Detail) -> tuple[Memory, Decision | None]:
        changes: Changes = batch.inputs
        arrays = batch.first, changes.games, changes.places, changes.patches
        if self._compiled:
            return self._compiled(memory, *arrays)
        return self._advance(memory, *arrays, detail)

    def _advance(
        self,
        memory: SctMemory,
        first: Flags,
        games: Indices,
        places: Indices,
        patches: Pixels,
        detail: Detail = Detail.VOTES,
    ) -> tuple[SctMemory, Decision | None]:
        newest = memory.tokens[-1].copy()
        newest[games, places] = self._encode(places, patches)
        tokens = push(memory.tokens[1:], newest, first)
        if self._uncut and (len(first) == 1 or is_traced(first)):
            decider: Decider = self._uncut
            found, after = tokens, SctMemory(tokens, memory.found, np.ones(len(first), np.bool_))
        else:
            decider, older = self.decider, memory.found
            if memory.unsearched.any():
                older = tuple(map(decider.find, tokens[:-1]))
            found = push(older, decider.find(newest), first)
            after = SctMemory(tokens, found[1:], np.zeros(len(first), np.bool_))
        if detail == Detail.MEMORY:
            return after, None
        decisions = decider.decide(found)
        return after, decisions._replace(patches=decisions.seen._replace(tokens=newest))

    def _shapes(self) -> Iterator[Arguments]:
        side = self.grid.side
        for games in FIXED_BATCHES:
            every = games * self.grid.size
            for count in (*(some for some in FIXED_PATCHES if some < every), every):
                patches = np.zeros((count, side, side, 3), np.uint8)
                no_game, places = np.full(count, games), np.zeros(count, np.intp)
                yield np.zeros(games, np.bool_), no_game, places, patches

    def tokens_of(self, frames: Pixels) -> Floats:
        """[n, patches, token], from padded frames."""
        grid = self.grid
        patches = grid.view(frames).reshape(-1, grid.side, grid.side, 3)
        places = np.arange(len(patches)) % grid.size
        return self._encode(places, patches).reshape(len(frames), grid.size, -1)


class BaselineMemory(NamedTuple):
    frames: Pixels  # the newest, padded
    older: Memory


class BaselinePolicy(FramePolicy):
    """For `paper` and `cnn`, which mix a frame's patches, so their graphs can only run whole."""

    def __init__(self, model: Model, graph: bytes, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self._session, empty = Session(graph, runtime), self.grid.crop(self.empty)
        self._largest = FIXED_BATCHES[1] if runtime.fixed_sizes else CPU_BATCH
        shapes = ((np.zeros(n, np.bool_), repeat(empty, n)) for n in batch_sizes(self._largest))
        older = (empty,) * (self.history - 1)
        self._compiled, self._older = compile_step(runtime, self._advance, older, shapes)

    def start(self, count: int) -> BaselineMemory:
        return repeat(BaselineMemory(self.empty, self._older), count)

    def largest_batch(self, detail: Detail) -> int:
        return self._largest

    def step(
        self, memory: BaselineMemory, batch: Batch, detail: Detail
    ) -> tuple[BaselineMemory, Decision | None]:
        padded = batch.inputs.applied(self.grid, memory.frames)
        arrays = memory.older, batch.first, self.grid.crop(padded)
        advanced = self._compiled(*arrays) if self._compiled else self._advance(*arrays, detail)
        return BaselineMemory(padded, advanced[0]), advanced[1]

    def _advance(
        self, older: History, first: Flags, newest: Pixels, detail: Detail = Detail.VOTES
    ) -> tuple[History, Decision | None]:
        frames = push(older, newest, first)
        if detail == Detail.MEMORY:
            return frames[1:], None
        return frames[1:], from_outputs(self._session.run(np.stack(frames, 1)))
