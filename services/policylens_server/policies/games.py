"""Any number of games on one policy, each with its memory. Every decision is made through here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens.v1.inference_pb2 import Frame, StreamManyRequest
from policylens_server.cancellation import check_cancelled
from policylens_server.errors import InvalidInputError
from policylens_server.models.contract import Decision, Flags
from policylens_server.policies.arrays import each_array, join, put, repeat, take
from policylens_server.policies.policy import Batch, Detail, Memory, Policy
from policylens_server.policies.reader import Refusals, unpack

NO_ACTION = "the action mask allows no action"


class Outcome(NamedTuple):
    memory: Memory
    decisions: Decision | None  # None if there were none to make
    refusals: Refusals


class Bookmark(NamedTuple):
    """A lone game between two steps. Other games can go on from there."""

    memory: Memory
    restarting: Flags


class Games:
    """Give each game an observation, with `show` or a `read` method, and then `step`.

    A game that is refused keeps its memory. Its row of `decisions` means nothing.
    """

    def __init__(self, policy: Policy, count: int = 1, start: Bookmark | None = None) -> None:
        self.policy, self.count = policy, count
        self.reader, self.memory = policy.reader(count), policy.start(count)
        self.restarting = np.ones(count, np.bool_)  # until a game's next accepted observation
        if start:
            self.memory, self.restarting = repeat(start, count)
            self.reader.forget()
        self.first = self.restarting  # whether its last step began an episode
        self.allowed = self._unmasked = np.ones((count, len(policy.actions.names)), np.bool_)
        self.refusals: Refusals = {}
        self.decisions: Decision | None = None

    def restart(self, games: Flags | bool = True) -> None:
        self.restarting = self.restarting | games

    def bookmark(self) -> Bookmark:
        return Bookmark(self.memory, self.restarting)

    def show(self, observations: NDArray[Any], allowed: Flags | None = None) -> "Games":
        self.reader.show(observations)
        self.allowed, self.refusals = self._unmasked if allowed is None else allowed, {}
        return self

    def read_array(self, observations: NDArray[Any]) -> None:
        self.allowed, self.refusals = self._unmasked, self.reader.read_array(observations)

    def read(self, frame: Frame, sequence: int = 0) -> None:
        """For a lone game. `sequence` numbers the messages of its stream."""
        allowed = self._unmasked
        if frame.action_mask:
            allowed = self._read_masks(bytes(frame.action_mask[:]), "action_mask")
            if not self.policy.actions.leaves_a_choice(allowed[0]):
                raise InvalidInputError(NO_ACTION)
        self.reader.read(frame, sequence)
        self.allowed, self.refusals = allowed, {}

    def read_many(self, request: StreamManyRequest) -> None:
        if request.restarted:
            self.restart(unpack(request.restarted, "restarted", "u1", self.count) > 0)
        allowed, empty = self._unmasked, []
        if request.action_masks:
            allowed = self._read_masks(request.action_masks, "action_masks")
            empty = np.flatnonzero(~self.policy.actions.leaves_a_choice(allowed)).tolist()
            allowed[empty] = True
        refusals: Refusals = {game: InvalidInputError(NO_ACTION) for game in empty}
        self.allowed, self.refusals = allowed, refusals | self.reader.read_many(request)

    def step(self, detail: Detail = Detail.VOTES) -> "Games":
        step_together([self], detail)
        return self

    def raise_refusal(self) -> None:
        for refusal in self.refusals.values():
            raise refusal

    def result(self) -> Decision:
        """The last step's decisions, for a caller that can use them only if none was refused."""
        self.raise_refusal()
        assert self.decisions
        return self.decisions

    def decision(self) -> Decision:
        """A lone game's."""
        return take(self.result(), 0)

    def accept(self, outcome: Outcome) -> None:
        self.refusals = outcome.refusals | self.refusals
        self.decisions, self.first = outcome.decisions, self.restarting
        self.restarting = np.zeros(self.count, np.bool_)
        refused, memory = list(self.refusals), outcome.memory
        if refused:
            memory = each_array(np.ndarray.copy, memory)  # it may share arrays with the old one
            put(memory, refused, take(self.memory, refused))
            self.restarting[refused] = self.first[refused]
        self.memory = memory
        self.reader.settle(refused)

    def _read_masks(self, masks: bytes, name: str) -> Flags:
        actions = self.policy.actions
        if not actions.takes_masks:
            raise InvalidInputError("only an imported policy with discrete actions takes a mask")
        if len(masks) != self._unmasked.size:
            raise InvalidInputError(
                f"`{name}` has {len(masks):,} values, but there are {len(actions.names)} actions"
                + f" in each of {self.count:,} games" * (self.count > 1)
            )
        return np.frombuffer(masks, np.uint8).reshape(self.count, -1) > 0


def step_together(groups: Sequence[Games], detail: Detail) -> None:
    """Steps several callers' games, which have one policy, as one batch."""
    lead = groups[0]
    if len(groups) == 1:
        batch = Batch(lead.reader.inputs(), lead.restarting, lead.allowed)
        lead.accept(_run(lead.policy, lead.memory, batch, detail))
        return
    inputs = lead.reader.join([games.reader.inputs() for games in groups])
    memory, *flags = join([(games.memory, games.restarting, games.allowed) for games in groups])
    memory, decisions, refusals = _run(lead.policy, memory, Batch(inputs, *flags), detail)
    start = 0
    for games in groups:
        rows = range(start, start + games.count)
        # The memory is copied, or a stream that falls silent would keep the whole batch's.
        own_memory = take(memory, np.array(rows))
        own_refusals = {row - start: refusals[row] for row in rows if row in refusals}
        games.accept(Outcome(own_memory, take(decisions, slice(start, rows.stop)), own_refusals))
        start = rows.stop


def _run(policy: Policy, memory: Memory, batch: Batch, detail: Detail) -> Outcome:
    """In pieces if the batch is too large, and game by game if the policy fails on one of them."""
    count, size = len(batch.first), policy.largest_batch(detail)
    check_cancelled()
    if count <= size:
        try:
            return Outcome(*policy.step(memory, batch, detail), {})
        except InvalidInputError as error:
            if count == 1:
                return Outcome(memory, None, {0: error})
            size = 1
    after, decisions = each_array(np.ndarray.copy, memory), None
    refusals: Refusals = {}
    for start in range(0, count, size):
        rows = slice(start, start + size)
        piece = _run(policy, take(memory, rows), take(batch, rows), detail)
        put(after, rows, piece.memory)
        refusals |= {start + row: refusal for row, refusal in piece.refusals.items()}
        if piece.decisions:
            decisions = decisions or each_array(
                lambda array: np.zeros((count, *array.shape[1:]), array.dtype), piece.decisions
            )
            put(decisions, rows, piece.decisions)
    return Outcome(after, decisions, refusals)
