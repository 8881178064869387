"""The policy of an SCT."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from policylens.v1.models_pb2 import Model
from policylens_common.patches import Indices, Pixels
from policylens_server.models.contract import Decision, Flags, Floats, from_outputs, split
from policylens_server.policies.arrays import repeat
from policylens_server.policies.frame_masker import FrameMasker
from policylens_server.policies.frame_reader import Changes
from policylens_server.policies.frames import FramePolicy
from policylens_server.policies.policy import Batch, Detail, History, push
from policylens_server.policies.sct.deciders import Decider, PlainDecider, open_decider
from policylens_server.policies.sessions import FIXED_BATCHES, Runtime

FIXED_PATCHES = (128, 1024, 8192)
CPU_PATCHES = 512  # in one run of the encoder; with more, its tensors leave the cache
LONE_SLOTS = 64  # with no more, a game alone is a sixth quicker in one run of the uncut graph


class SctMemory(NamedTuple):
    tokens: History  # [n, patches, token]
    found: History  # by the decider, in the frames that the next decision reads again
    unsearched: Flags  # [n]: `found` is out of date, since the game last stepped alone


class PatchEncoder:
    """Apart from the policy, so that its masker makes no cycle that would keep it loaded."""

    def __init__(self, graph: bytes, runtime: Runtime) -> None:
        self._most_patches = FIXED_PATCHES[-1] if runtime.fixed_sizes else CPU_PATCHES
        self._session = runtime.open(graph, FIXED_PATCHES)

    def __call__(self, places: Indices, patches: Pixels) -> Floats:
        if len(places) < 2:  # ONNX Runtime rounds differently when a product has a single row
            spare = np.zeros((2, *patches.shape[1:]), np.uint8)
            return self(np.append(places, [0, 0]), np.concatenate([patches, spare]))[:-2]
        if len(places) <= self._most_patches:
            return self._session.run(patches, places)[0]
        runs = -(-len(places) // self._most_patches)
        ends = [len(places) * run // runs for run in range(runs + 1)]
        return np.concatenate([self(places[a:b], patches[a:b]) for a, b in pairwise(ends)])


class SctPolicy(FramePolicy):
    """Encodes only the patches that changed, and looks for objects only once in each frame."""

    def __init__(self, model: Model, graph: bytes, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        encode, decide = split(graph)
        self._encode = PatchEncoder(encode, runtime)
        self.decider = open_decider(model, decide, runtime)
        if model.architecture == "sparse":  # an unguided one's concepts mean nothing
            self.masker = FrameMasker(model, self._encode)
        alone_is_quicker = model.keep <= LONE_SLOTS and not runtime.fixed_sizes
        self._uncut = PlainDecider(model, decide, runtime) if alone_is_quicker else None
        tokens = self.tokens_of(self.empty)
        found = (self.decider.find(tokens),) * (self.history - 1)
        self._start = SctMemory((tokens,) * self.history, found, np.array([False]))

    def start(self, count: int) -> SctMemory:
        return repeat(self._start, count)

    def largest_batch(self, detail: Detail) -> int:
        return FIXED_BATCHES[-1]

    def step(
        self, memory: SctMemory, batch: Batch, detail: Detail
    ) -> tuple[SctMemory, Decision | None]:
        changes: Changes = batch.inputs
        newest = memory.tokens[-1].copy()
        newest[changes.games, changes.places] = self._encode(changes.places, changes.patches)
        tokens = push(memory.tokens[1:], newest, batch.first)
        if self._uncut and changes.count == 1:
            decider: Decider = self._uncut
            found, after = tokens, SctMemory(tokens, memory.found, np.array([True]))
        else:
            decider, older = self.decider, memory.found
            if memory.unsearched.any():
                older = tuple(map(decider.find, tokens[:-1]))
            found = push(older, decider.find(newest), batch.first)
            after = SctMemory(tokens, found[1:], np.zeros(changes.count, np.bool_))
        if detail == Detail.MEMORY:
            return after, None
        decisions = decider.decide(found)
        return after, decisions._replace(patches=decisions.seen._replace(tokens=newest))

    def tokens_of(self, frames: Pixels) -> Floats:
        """[n, patches, token], from padded frames."""
        grid = self.grid
        patches = grid.view(frames).reshape(-1, grid.side, grid.side, 3)
        places = np.arange(len(patches)) % grid.size
        return self._encode(places, patches).reshape(len(frames), grid.size, -1)


class BaselinePolicy(FramePolicy):
    """For `paper` and `cnn`, which mix a frame's patches, so their graphs can only run whole."""

    def __init__(self, model: Model, graph: bytes, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self._session = runtime.open(graph, FIXED_BATCHES[:2])

    def start(self, count: int) -> History:
        return repeat((self.empty,) * self.history, count)

    def step(
        self, memory: History, batch: Batch, detail: Detail
    ) -> tuple[History, Decision | None]:
        frames = push(memory[1:], batch.inputs.applied(self.grid, memory[-1]), batch.first)
        if detail == Detail.MEMORY:
            return frames, None
        histories = np.stack([self.grid.crop(frame) for frame in frames], 1)
        return frames, from_outputs(self._session.run(histories))
