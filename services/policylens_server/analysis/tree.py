"""Trees of yes-or-no questions about a state. Their leaves are a graph's nodes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from policylens_server.analysis.arrays import Mask, Rows, States
from policylens_server.analysis.expressions import Condition


@dataclass(frozen=True)
class Below:
    feature: int
    threshold: float

    def __call__(self, states: States) -> Mask:
        return states[:, self.feature] < self.threshold


@dataclass(frozen=True)
class Among:
    feature: int
    categories: tuple[int, ...]

    def __call__(self, states: States) -> Mask:
        return np.isin(states[:, self.feature], self.categories)


@dataclass(frozen=True)
class Holds:
    """One of the user's predicates."""

    text: str
    condition: Condition

    def __call__(self, states: States) -> Mask:
        return self.condition(states)


Question: TypeAlias = Below | Among | Holds
Path: TypeAlias = tuple[tuple[Question, bool], ...]  # the answers that lead to a leaf
Q = TypeVar("Q")


@dataclass(frozen=True)
class Fork(Generic[Q]):
    """None is a leaf. Leaves are numbered in order, the yes side first."""

    question: Q
    yes: "Fork[Q] | None" = None
    no: "Fork[Q] | None" = None


Tree: TypeAlias = Fork[Question] | None


def paths(tree: Fork[Q] | None) -> Iterator[tuple[tuple[Q, bool], ...]]:
    if tree is None:
        yield ()
        return
    for answer, branch in ((True, tree.yes), (False, tree.no)):
        for rest in paths(branch):
            yield ((tree.question, answer), *rest)


def follows(path: Path, states: States) -> Mask:
    """Whether each state gives all the answers of `path`."""
    inside = np.ones(len(states), bool)
    for question, answer in path:
        inside &= question(states) == answer
    return inside


def size(tree: Fork[Q] | None) -> int:
    return 1 if tree is None else size(tree.yes) + size(tree.no)


def height(tree: Fork[Q] | None) -> int:
    return 0 if tree is None else 1 + max(height(tree.yes), height(tree.no))


def graft(
    tree: Fork[Q] | None, path: tuple[tuple[Q, bool], ...], branch: Fork[Q] | None
) -> Fork[Q] | None:
    """The tree with `branch` in place of what is at the end of `path`."""
    if tree is None or not path:
        return branch
    if path[0][1]:
        return Fork(tree.question, graft(tree.yes, path[1:], branch), tree.no)
    return Fork(tree.question, tree.yes, graft(tree.no, path[1:], branch))


def leaves_of(tree: Tree, states: States) -> Rows:
    """The leaf of each state."""
    if tree is None:
        return np.zeros(len(states), np.intp)
    yes, no = leaves_of(tree.yes, states), leaves_of(tree.no, states)
    return np.where(tree.question(states), yes, size(tree.yes) + no)
