"""Runs one version of one model on batches of games."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, TypeVar

import numpy as np

from policylens.v1.inference_pb2 import Source
from policylens.v1.models_pb2 import Model
from policylens_common.patches import Indices, Pixels
from policylens_server.models.contract import (
    SPLITTING,
    Decision,
    Floats,
    Patches,
    from_outputs,
    grid_of,
    split,
)
from policylens_server.policies.screens import Changes, Screen, screen_of
from policylens_server.policies.sct.deciders import PlainDecider, open_decider
from policylens_server.policies.sessions import CPU_BATCH, FIXED_BATCHES, Runtime

FIXED_PATCHES = (128, 1024, 8192)
CPU_PATCHES = 512  # in one run of the encoder; with more, its tensors leave the cache
# With no more slots than this, one game alone is quicker in one run of the uncut graph.
LONE_SLOTS = 64
Entry = TypeVar("Entry")
Memory = Any  # what an engine keeps of a game between steps


@dataclass(frozen=True)
class Turn:
    """One game's request for a decision."""

    memory: Memory | None  # None at the start of a game
    observation: Any  # a Screen or a State, whichever the model reads


class Engine(ABC):
    largest_batch = CPU_BATCH

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self.grid = model, grid_of(model)
        self.history = model.history  # the frames that it reads, besides any recurrent state
        self.source = Source(
            model=model.name,
            model_version=model.version,
            device=runtime.device,
            concepts=model.concepts,
            actions=model.actions,
            rows=model.rows,
            columns=model.columns,
        )

    @abstractmethod
    def remember(self, turns: Sequence[Turn]) -> list[Memory]:
        """Each game's memory after its new observation. The old one is left as it was."""

    @abstractmethod
    def decide(self, memories: Sequence[Memory]) -> list[Decision]: ...

    def step(self, memory: Memory | None, observation: Any) -> tuple[Memory, Decision]:
        """`remember` and `decide`, for one game."""
        (memory,) = self.remember([Turn(memory, observation)])
        return memory, self.decide([memory])[0]

    def by_object(self, memory: Memory, decision: Decision) -> Decision:
        """`decision`, with each object's own vote on its patches, where that takes more work."""
        return decision

    @property
    def actor(self) -> "Engine":
        """The cheapest engine with the same logits. Its votes are not to be read."""
        return self

    @property
    def concept_finder(self) -> "Engine":
        """The cheapest engine with the same patches. Its logits are not to be read."""
        return self


class WholeEngine(Engine):
    """The plain way to run an SCT: the whole graph, on every frame of the history."""

    def __init__(self, model: Model, graph: bytes, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self.largest_batch = FIXED_BATCHES[-1] if runtime.fixed_sizes else CPU_BATCH
        self._whole = runtime.open(graph, FIXED_BATCHES[:2])

    def remember(self, turns: Sequence[Turn]) -> list[tuple[Pixels, ...]]:
        return [_push(turn.memory, turn.observation.frame, self.history) for turn in turns]

    def decide(self, memories: Sequence[tuple[Pixels, ...]]) -> list[Decision]:
        outputs = self._whole.run(np.array(memories))
        return [from_outputs(fields) for fields in zip(*outputs, strict=True)]


@dataclass(eq=False)
class EncodedFrame:
    tokens: Floats  # [patches, token]
    found: Floats | None = None  # by the decider, when it first needs it


History = tuple[EncodedFrame, ...]  # a SplitEngine's memory, oldest first


class SplitEngine(Engine):
    """For a graph that splits at `tokens`: encodes only the patches that changed."""

    def __init__(self, model: Model, graph: bytes, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self.largest_batch = FIXED_BATCHES[-1] if runtime.fixed_sizes else 2 * CPU_BATCH
        self._most_patches = FIXED_PATCHES[-1] if runtime.fixed_sizes else CPU_PATCHES
        encode, decide = split(graph)
        self._encode = runtime.open(encode, FIXED_PATCHES)
        self.decider = open_decider(model, decide, runtime)
        few_slots = model.keep <= LONE_SLOTS and not runtime.fixed_sizes
        self._lone = PlainDecider(model, decide, runtime) if few_slots else None
        # A game starts from the empty screen, so that even its first frame has few new patches.
        lines = np.frombuffer(model.background, np.uint8).reshape(-1, 1, 3)[: self.grid.height]
        self.empty = screen_of(lines.repeat(self.grid.width, 1), self.grid, 0, None)
        self.empty_tokens = self.encode(*self.empty.every_patch())

    def encode(self, places: Indices, patches: Pixels) -> Floats:
        """The token of each patch."""
        if len(places) < 2:  # ONNX Runtime rounds differently when a product has a single row
            spare = np.zeros((2, *patches.shape[1:]), np.uint8)
            return self.encode(np.append(places, [0, 0]), np.concatenate([patches, spare]))[:-2]
        if len(places) <= self._most_patches:
            return self._encode.run(patches, places)[0]
        runs = -(-len(places) // self._most_patches)
        ends = [len(places) * run // runs for run in range(runs + 1)]
        return np.concatenate([self.encode(places[a:b], patches[a:b]) for a, b in pairwise(ends)])

    def remember(self, turns: Sequence[Turn]) -> list[History]:
        news = [self._news(turn) for turn in turns]
        fresh, start = self.encode(*map(np.concatenate, zip(*news, strict=True))), 0
        memories = []
        for turn, (places, _) in zip(turns, news, strict=True):
            tokens = (turn.memory[-1].tokens if turn.memory else self.empty_tokens).copy()
            tokens[places], start = fresh[start : start + len(places)], start + len(places)
            memories.append(_push(turn.memory, EncodedFrame(tokens), self.history))
        return memories

    def decide(self, memories: Sequence[History]) -> list[Decision]:
        if self._lone and len(memories) == 1:
            decision = self._lone.decide([frame.tokens.reshape(1, -1) for frame in memories[0]])
        else:
            decision = self.decider.decide(self._find(memories))
        logits, bias, concept_votes, value, patches, *_ = decision
        assert patches
        seen = map(Patches, *patches[:-1], [memory[-1].tokens for memory in memories])
        return list(map(Decision, logits, bias, concept_votes, value, seen))

    def _find(self, memories: Sequence[History]) -> list[Floats]:
        """For each age, oldest first, a row for each game. No frame is searched twice."""
        if new := [frame for frame in dict.fromkeys(chain(*memories)) if frame.found is None]:
            rows = self.decider.find(np.array([frame.tokens for frame in new]))
            for frame, row in zip(new, rows, strict=True):
                frame.found = row.copy()  # or one frame would keep the whole batch in memory
        return [np.array([frame.found for frame in age]) for age in zip(*memories, strict=True)]

    def _news(self, turn: Turn) -> Changes:
        screen: Screen = turn.observation
        return screen.changes if turn.memory else screen.since(self.empty)


def _push(frames: tuple[Entry, ...] | None, newest: Entry, history: int) -> tuple[Entry, ...]:
    """A game's first frame stands in for those before it."""
    return (*frames[1:], newest) if frames else (newest,) * history


def open_sct(model: Model, graph: bytes, runtime: Runtime) -> Engine:
    kind = SplitEngine if model.architecture in SPLITTING else WholeEngine
    return kind(model, graph, runtime)
