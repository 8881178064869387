"""Turns what a Recorder sees into the rows of a trace."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from policylens._observations import flatten, plain
from policylens._trace_files import SUFFIXES
from policylens._trace_writer import TraceWriter, version_of
from policylens_common.recordings import SPACES

_MAX_FEATURES = 1_900  # a trace may have 2,000 columns, with the actions and their scores

_Row = dict[str, float | str]


class StepLog:
    """Writes each step, and knows where each copy of the environment stands."""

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
        count, self._part_names = len(self._numbers), list[str]()
        if isinstance(action_space, gym.spaces.Box):
            count, self._part_names = action_space.low.size, list(action_names)
        if action_names and len(action_names) != count:
            raise ValueError(f"{len(action_names)} action_names do not fit {action_space}")
        for names in (feature_names, action_names):
            if len(set(names)) < len(names) or not all(
                n.strip() and n.isprintable() for n in names
            ):
                raise ValueError(f"names must differ, and each be a line of text: {names!r}")
        path = Path(path)
        if path.suffix.lower() not in SUFFIXES:
            raise ValueError(f"the trace's name must end in .csv, .tsv or .npz: {path}")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path.parent.resolve() / path.name
        self._replaces = None if append else version_of(self._path)
        self._writer: TraceWriter | None = None  # from the first step until `close`
        self._muted = False
        self._observation_space, self._action_space = observation_space, action_space
        self._features, self._feature_names = features, feature_names
        self._action_names = dict(zip(self._numbers, action_names, strict=False))
        self._states: list[_Row | None] = [None] * copies  # None between episodes
        self._steps = [0] * copies
        self._episodes: dict[int, int] = {}  # by copy, once its episode has a row
        self._is_text: dict[str, bool] = {}  # by column
        self._decided: set[str] = set()
        self._spaces: dict[str, dict[str, Any]] = {}  # by column

    def begin(self, copy: int, observation: Any) -> None:
        self._states[copy] = self._state(observation)
        self._steps[copy] = 0
        self._episodes.pop(copy, None)

    def decisions(
        self,
        actions: Sequence[Any],
        value: ArrayLike | None,
        probabilities: ArrayLike | None,
        q_values: ArrayLike | None,
    ) -> list[_Row]:
        rows: list[_Row] = []
        for action in actions:
            parts = [part.value for part in flatten(action, self._action_space)]
            numbered = [f"action_{i}" for i in range(len(parts))] if parts[1:] else ["action"]
            columns = [f"action.{name}" for name in self._part_names] or numbered
            rows.append(dict(zip(columns, parts, strict=True)))
            if self._action_names:
                rows[-1]["action_name"] = self._action_names[int(parts[0])]
        for option, given, names in (
            ("value", value, ["value"]),
            ("probabilities", probabilities, [f"prob_{n}" for n in self._numbers]),
            ("q_values", q_values, [f"q_{n}" for n in self._numbers]),
        ):
            if given is None:
                continue
            numbers = np.asarray(plain(given), float)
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
        outcome = {"reward": reward, "terminated": terminated, "truncated": truncated}
        row: _Row = {"episode": 0, "step": self._steps[copy], **state, **decision}
        self._write(copy, row | {name: float(number) for name, number in outcome.items()})
        self._steps[copy] += 1
        self._states[copy] = None if terminated or truncated else self._state(observation)

    def close(self) -> None:
        if self._writer:
            self._writer, self._episodes = None, {}
            self._close_writer()

    def __getstate__(self) -> dict[str, Any]:
        """A copy that is made during a recording, as a planner's look-ahead is, records nothing."""
        muted = {"_writer": None, "_close_writer": None, "_muted": True}
        return vars(self) | (muted if self._is_text else {})

    def _state(self, observation: Any) -> _Row:
        if self._features:
            parts = list(flatten(self._features(observation), None))
        else:
            parts = list(flatten(observation, self._observation_space))
        if len(parts) > _MAX_FEATURES:
            raise ValueError(
                f"an observation has {len(parts):,} values, and the limit is {_MAX_FEATURES:,}; "
                "pass `features`, a function that picks out what matters"
            )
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

    def _write(self, copy: int, row: _Row) -> None:
        self._is_text = self._is_text or {name: isinstance(cell, str) for name, cell in row.items()}
        _check_same(self._is_text, row)
        for name, cell in row.items():
            if isinstance(cell, str) != self._is_text[name]:
                raise ValueError(f"{name} must be always a number or always text, not {cell!r}")
        if self._muted:
            return
        if not self._writer:
            row |= {SPACES: json.dumps(self._spaces)} if self._spaces else {}
            self._writer = TraceWriter(self._path, row, self._replaces)
            # It also runs when the Recorder is dropped, or its process ends. Unlike atexit, it does
            # so in a worker process too, and not in a fork of this one.
            self._close_writer = Finalize(self, self._writer.close, exitpriority=0)
        if copy not in self._episodes:
            self._episodes[copy] = self._writer.new_episode()
        self._writer.write(row | {"episode": self._episodes[copy]})


def _check_same(names: Iterable[str], row: _Row) -> None:
    if differ := row.keys() ^ names:
        raise ValueError(f"give the same things at every step; these differ: {sorted(differ)}")
