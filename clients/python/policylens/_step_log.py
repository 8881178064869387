"""Turns what a Recorder sees into the rows of a trace."""

import json
import os
import threading
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, SupportsFloat, TypedDict

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from policylens._tables import TraceFile

_MAX_FEATURES = 1_000
_SAVING = threading.RLock()  # a worker that is terminated saves from a second thread

_Row = dict[str, float | str]


class RecorderOptions(TypedDict, total=False):
    """The keywords of `Recorder`, which describes them."""

    features: Callable[[Any], Any] | None
    feature_names: Sequence[str]
    action_names: Sequence[str]
    append: bool


class _Part(NamedTuple):
    """A number or word of an observation or action."""

    name: str  # empty unless a dictionary gives one
    value: float | str
    space: dict[str, Any]  # what its name and value leave unsaid, at the first part of an array


class StepLog:
    """The steps that are not yet saved, and where each copy of the environment stands."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        copies: int,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        *,
        features: Callable[[Any], Any] | None = None,
        feature_names: Sequence[str] = (),
        action_names: Sequence[str] = (),
        append: bool = False,
    ) -> None:
        # Refuse now what would otherwise fail only after the whole run.
        self._numbers = range(0)
        if isinstance(action_space, gym.spaces.Discrete):
            self._numbers = range(action_space.start, action_space.start + action_space.n)
        if action_names and len(action_names) != len(self._numbers):
            raise ValueError(f"{len(action_names)} action_names do not fit {action_space}")
        for names in (feature_names, action_names):
            if len(set(names)) < len(names) or not all(
                n.strip() and n.isprintable() for n in names
            ):
                raise ValueError(f"names must differ, and each be a line of text: {names!r}")
        self.file = TraceFile(Path(path), append)
        self.superseded = False  # a later Recorder has opened the file, and no step has come since
        self._observation_space, self._action_space = observation_space, action_space
        self._features, self._feature_names = features, feature_names
        self._action_names = dict(zip(self._numbers, action_names, strict=False))
        self._states: list[_Row | None] = [None] * copies  # None between episodes
        self._positions = [(0, 0)] * copies  # episode and step
        self._episodes = 0
        self._columns: dict[str, Any] = {}
        self._decided: set[str] = set()
        self._spaces: dict[str, dict[str, Any]] = {}  # by column

    def begin(self, copy: int, observation: Any) -> None:
        self._states[copy] = self._state(observation)
        self._positions[copy] = (0, 0)

    def decisions(
        self,
        actions: Sequence[Any],
        value: ArrayLike | None,
        probabilities: ArrayLike | None,
        q_values: ArrayLike | None,
    ) -> list[_Row]:
        rows: list[_Row] = []
        for action in actions:
            parts = [part.value for part in _flatten(action, self._action_space)]
            rows.append({f"action_{i}" if parts[1:] else "action": p for i, p in enumerate(parts)})
            if self._action_names:
                rows[-1]["action_name"] = self._action_names[int(parts[0])]
        for option, given, names in (
            ("value", value, ["value"]),
            ("probabilities", probabilities, [f"prob_{n}" for n in self._numbers]),
            ("q_values", q_values, [f"q_{n}" for n in self._numbers]),
        ):
            if given is None:
                continue
            numbers = np.asarray(_plain(given), float)
            if numbers.squeeze().shape != np.empty((len(rows), len(names))).squeeze().shape:
                raise ValueError(
                    f"{option} has the shape {numbers.shape}, but {len(rows)} environment(s) with "
                    f"actions in {self._action_space} need {(len(rows), len(names))}"
                )
            for row, own in zip(rows, numbers.reshape(len(rows), -1).tolist(), strict=True):
                row.update(zip(names, own, strict=True))
        # Checked before the environment moves, so that a refused step leaves no hole.
        self._decided = self._decided or set(rows[0])
        _check_same(self._decided, rows[0])
        return rows

    def step(
        self,
        copy: int,
        decision: _Row,
        observation: Any,
        reward: SupportsFloat,
        terminated: bool,
        truncated: bool,
    ) -> None:
        state = self._states[copy]
        if state is None:  # an autoreset took this step, and ignored the action
            self.begin(copy, observation)
            return
        episode, step = self._positions[copy]
        if step == 0:
            episode, self._episodes = self._episodes, self._episodes + 1
        outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
        row: _Row = {"episode": episode, "step": step, **state, **decision}
        with _SAVING:
            self._append(row | {name: float(number) for name, number in outcome.items()})
        self._positions[copy], self.superseded = (episode, step + 1), False
        self._states[copy] = None if terminated or truncated else self._state(observation)

    def save(self, *, apart: bool = False) -> None:
        with _SAVING:
            if not self._columns:
                return
            _, episodes = np.unique(np.array(self._columns["episode"]), return_inverse=True)
            order = np.argsort(episodes, kind="stable")
            columns = {name: np.array(cells)[order] for name, cells in self._columns.items()}
            columns["episode"] = episodes[order].astype(np.float64)
            self.file.add(columns, json.dumps(self._spaces) if self._spaces else "", apart=apart)
            self._columns = {}

    def _state(self, observation: Any) -> _Row:
        if self._features:
            parts = list(_flatten(self._features(observation), None))
        else:
            parts = list(_flatten(observation, self._observation_space))
        if self._feature_names and len(self._feature_names) != len(parts):
            raise ValueError(f"{len(self._feature_names)} feature_names for {len(parts)} values")
        names = self._feature_names or [part.name for part in parts]
        # The prefix keeps a feature called `value` or `=1+1` from meaning anything else.
        names = [f"obs.{name}" if name else f"obs_{i}" for i, name in enumerate(names)]
        if any("." in name for name in names):
            names = [name if "." in name else f"obs.{name}" for name in names]
        for name, part in zip(names, parts, strict=True):
            if part.space and not self._feature_names:
                self._spaces[name] = part.space
            elif "n" in part.space:
                self._spaces[name] = part.space | {"label": ""}
        return {name: part.value for name, part in zip(names, parts, strict=True)}

    def _append(self, row: _Row) -> None:
        if not self._columns:
            self._columns = {n: [] if isinstance(v, str) else array("d") for n, v in row.items()}
        _check_same(self._columns, row)
        for name, cell in row.items():  # before any column grows, so that all stay as long
            if isinstance(cell, str) != isinstance(self._columns[name], list):
                raise ValueError(f"{name} must be always a number or always text, not {cell!r}")
        for name, cell in row.items():
            self._columns[name].append(cell)


def _check_same(names: Iterable[str], row: _Row) -> None:
    if differ := row.keys() ^ names:
        raise ValueError(f"give the same things at every step; these differ: {sorted(differ)}")


def _flatten(
    value: Any, space: gym.Space[Any] | None, name: str = "", position: str = ""
) -> Iterator[_Part]:
    """`position` is the value's place within tuples, as in `[1]`."""
    if isinstance(value, Mapping):
        spaces = space.spaces if isinstance(space, gym.spaces.Dict) else dict.fromkeys(value)
        for key, inner in spaces.items():
            yield from _flatten(value[key], inner, f"{name}_{key}" if name else str(key))
    elif isinstance(value, tuple | list):
        inners = space.spaces if isinstance(space, gym.spaces.Tuple) else [None] * len(value)
        for i, (item, inner) in enumerate(zip(value, inners, strict=True)):
            yield from _flatten(item, inner, name and f"{name}_{i}", f"{position}[{i}]")
    else:
        items = np.asarray(value if isinstance(value, np.ndarray) else _plain(value))
        if items.size > _MAX_FEATURES:
            raise ValueError(
                f"an observation has {items.size:,} values, and the limit is {_MAX_FEATURES:,}; "
                "pass `features`, a function that picks out what matters"
            )
        known: dict[str, Any] = {}
        if items.ndim > 1 and items.size > 1:
            known = {"label": name or f"obs{position}", "shape": items.shape}
        # Two values are a flag, and a tuple's are usually counts, as Blackjack's are.
        elif isinstance(space, gym.spaces.Discrete) and space.n > 2 and not position:
            known = {"label": "" if name else "state", "start": int(space.start), "n": int(space.n)}
        for i, item in enumerate(items.ravel().tolist()):
            yield _Part(
                f"{name}_{i}" if name and items.size > 1 else name, item, {} if i else known
            )


def _plain(value: Any) -> Any:
    """A tensor as lists, wherever it lives and whether or not it has a gradient."""
    return value.tolist() if hasattr(value, "tolist") else value
