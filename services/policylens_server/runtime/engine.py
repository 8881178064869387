"""Runs one version of one model on batches of games."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens.v1.inference_pb2 import Source
from policylens.v1.models_pb2 import Model
from policylens_server.models.contract import SPLITTING, Decision, from_outputs, grid_of, split
from policylens_server.runtime.sessions import Arrays, Runtime

CPU_BATCH = 32  # beyond it, tensors leave the cache
FIXED_BATCHES = (1, 8, 64, 256)
FIXED_PATCHES = (128, 1024, 8192)
Memory = Any  # what an engine keeps of a game between steps
History = NDArray[Any]  # an SCT's memory: [history, ...]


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
        self._open(graph, runtime)

    def remember(self, turns: Sequence[Turn]) -> list[History]:
        return [self._push(turn.memory, turn.observation.frame) for turn in turns]

    def decide(self, memories: Sequence[History]) -> list[Decision]:
        outputs = self._run(memories)
        return [from_outputs(fields) for fields in zip(*outputs, strict=True)]

    def _open(self, graph: bytes, runtime: Runtime) -> None:
        self._whole = runtime.open(graph, FIXED_BATCHES[:2])

    def _run(self, memories: Sequence[History]) -> Arrays:
        return self._whole.run(np.stack(memories))

    def _push(self, memory: History | None, newest: NDArray[Any]) -> History:
        if memory is None:
            return np.stack([newest] * self.model.history)
        return np.concatenate([memory[1:], newest[None]])


class SplitEngine(WholeEngine):
    """For a graph that splits at `tokens`: encodes only the patches that changed."""

    def remember(self, turns: Sequence[Turn]) -> list[History]:
        news = [
            turn.observation.every_patch() if turn.memory is None else turn.observation.changes
            for turn in turns
        ]
        # One spare patch is added: ONNX Runtime rounds differently when a product has a single row.
        places, patches = map(np.concatenate, zip(*news, self._spare, strict=True))
        (tokens,) = self._encode.run(patches, places)
        memories, start = [], 0
        for turn, (changed, _) in zip(turns, news, strict=True):
            fresh, start = tokens[start : start + len(changed)], start + len(changed)
            memory = self._push(turn.memory, fresh if turn.memory is None else turn.memory[-1])
            memory[-1, changed] = fresh
            memories.append(memory)
        return memories

    def decide(self, memories: Sequence[History]) -> list[Decision]:
        return [
            from_outputs([*fields, memory[-1]])
            for memory, *fields in zip(memories, *self._run(memories), strict=True)
        ]

    def _open(self, graph: bytes, runtime: Runtime) -> None:
        (encode, decide), tokens = split(graph), self.model.history * self.grid.size
        self._encode = runtime.open(encode, FIXED_PATCHES)
        self._decide = runtime.open(decide, [tokens * batch for batch in FIXED_BATCHES])
        side = self.model.patch_size
        self._spare = np.zeros(1, np.int64), np.zeros((1, side, side, 3), np.uint8)

    def _run(self, memories: Sequence[History]) -> Arrays:
        tokens = np.concatenate(memories)
        return self._decide.run(tokens.reshape(-1, tokens.shape[-1]))


def open_sct(model: Model, graph: bytes, runtime: Runtime) -> Engine:
    kind = SplitEngine if model.architecture in SPLITTING else WholeEngine
    return kind(model, graph, runtime)
