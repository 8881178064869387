"""What every kind of model offers. Nothing outside `kinds.py` asks which kind it has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from policylens.v1.inference_pb2 import FeatureChange, Source, WhatIfRequest
from policylens.v1.models_pb2 import Model
from policylens_server.explain.wording import Wording
from policylens_server.models.actions import ActionSpace
from policylens_server.models.contract import Decision, Flags, Observation, Patches
from policylens_server.policies.arrays import arrays_in
from policylens_server.policies.reader import Reader
from policylens_server.policies.sessions import CPU_BATCH, Runtime

Memory = Any  # what a policy keeps of its games between steps: nested tuples of arrays
History = tuple[NDArray[Any], ...]  # an array for each frame, oldest first


class Detail(IntEnum):
    """How much of a step's work is wanted. A policy may always do more."""

    MEMORY = 0  # the observation is only history
    ACTION = 1
    VOTES = 2
    OBJECTS = 3  # each object's own vote, where that takes more work than its concept's


class Batch(NamedTuple):
    """The next observation of each of n games."""

    inputs: Any  # as the policy's reader gives them
    first: Flags  # [n]: the game's episode begins here
    allowed: Flags  # [n, actions]


class Masker(Protocol):
    """Says what hiding means for one kind of input. Votes, what-ifs and reliance all use it."""

    def alter(
        self, observation: Observation, seen: Patches | None, change: WhatIfRequest
    ) -> Observation:
        """One game's observation, with what `change` hides or sets."""


class Policy(ABC):
    masker: Masker
    wording: Wording
    unsupported: dict[str, str]  # optional fields of an explanation, and why it lacks each
    recurrent = False  # it remembers more than its last `history` observations

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self.actions, self.history = model, ActionSpace(model), model.history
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
    def reader(self, count: int) -> Reader:
        """Decodes the observations of `count` games."""

    @abstractmethod
    def start(self, count: int) -> Memory:
        """Of `count` games that have seen nothing."""

    @abstractmethod
    def step(self, memory: Memory, batch: Batch, detail: Detail) -> tuple[Memory, Decision | None]:
        """The new memory and the decisions, with the games' axis first. `memory` is left as it was.

        It raises InvalidInputError if the model fails on any game's input.
        """

    def largest_batch(self, detail: Detail) -> int:
        """The most games that one step may have."""
        return CPU_BATCH

    def smallest_change(
        self, observation: Observation, memory: Memory, allowed: Flags
    ) -> FeatureChange | None:
        """The least change to one game's last observation that changes its action."""
        return None

    @cached_property
    def game_bytes(self) -> int:
        """Of one game's memory and observation."""
        held = arrays_in((self.start(1), self.reader(1).observations))
        # On a GPU, a memory's array holds only an object that stands for it.
        return sum((one.item() if one.dtype == object else one).nbytes for one in held)

    @property
    def window(self) -> int:
        """The last observations that a what-if changes. What it remembers of others stays."""
        return 1 if self.recurrent else self.history

    @property
    def actor(self) -> "Policy":
        """The cheapest policy with the same logits. Its votes are not to be read."""
        return self


def push(
    older: Sequence[NDArray[Any]], newest: NDArray[Any], first: Flags, blank: bool = False
) -> History:
    """A whole history. An episode's first frame stands in for those before it, or zeros do."""
    if older and first.any():
        restarted = by_game(first, newest)
        older = [np.where(restarted, 0 if blank else newest, frame) for frame in older]
    return (*older, newest)


def by_game(flags: Flags, array: NDArray[Any]) -> Flags:
    """`flags` [n], to be broadcast over the other axes of `array`."""
    return flags.reshape(-1, *[1] * (array.ndim - 1))
