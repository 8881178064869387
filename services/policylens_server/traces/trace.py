"""A trace in memory: what every reader makes and the summarizer takes."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Ending(IntEnum):
    """What follows a step."""

    CONTINUES = 0  # the next row is the next step of the same episode
    TERMINATED = 1
    TRUNCATED = 2  # cut short by a time limit, or the recording stops without saying why


@dataclass(frozen=True)
class Feature:
    name: str
    categories: tuple[str, ...] = ()  # if any, a state holds an index into them
    label: str = ""  # what a sentence calls it, if not by its name: `image[3,5,0]` for `image_78`

    @property
    def numbers(self) -> NDArray[np.float64] | None:
        """The number that each category is, if all are numbers, as a Discrete observation's are."""
        try:
            return np.array(self.categories, np.float64) if self.categories else None
        except ValueError:
            return None


@dataclass(frozen=True)
class Action:
    number: int  # as in the file; named and continuous actions are numbered from 0
    name: str


@dataclass(frozen=True)
class ColumnUse:
    """What a column of the file was taken for. See TraceColumn in summarizer.proto."""

    name: str
    role: str
    count: int
    example: str


def masked(q_values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Where a Q-value such as −1e8 only says that the action is not allowed. [steps, actions]"""
    usual = float(np.median(np.abs(q_values.max(axis=1))))
    return q_values <= -max(1e6, 1000 * usual)


@dataclass(frozen=True)
class ActionRanges:
    """How continuous actions were grouped: the name of each part, and where it is cut."""

    names: tuple[str, ...]
    cuts: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Trace:
    """Steps in order, episode after episode. Every number is finite; the last step is an end."""

    features: tuple[Feature, ...]
    states: NDArray[np.float64]  # [steps, features]
    action_table: tuple[Action, ...]  # empty only for a policy's states, if they have no actions
    actions: NDArray[np.intp]  # [steps], an index into action_table
    endings: NDArray[np.int8]  # [steps], an Ending
    rewards: NDArray[np.float64] | None = None  # [steps]
    values: NDArray[np.float64] | None = None  # [steps]
    probabilities: NDArray[np.float64] | None = None  # [steps, len(action_table)]
    q_values: NDArray[np.float64] | None = None  # [steps, len(action_table)]
    notes: tuple[str, ...] = ()  # what the reader decided, in sentences for the user
    # Kept so that `align` can group a second trace's continuous actions as this one's are.
    action_ranges: ActionRanges | None = None
    continuous_actions: NDArray[np.float64] | None = None  # [steps, parts]
    columns: tuple[ColumnUse, ...] = ()
