"""Record what an agent does in a Gymnasium environment, as a trace for `policylens summarize`."""

import csv
import os
import warnings
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate
from numpy.typing import ArrayLike, NDArray

_MAX_FEATURES = 1_000
_FORMULA_STARTS = ("=", "+", "-", "@", "'")

_Row = dict[str, float | str]


class Recorder(gym.Wrapper[Any, Any, Any, Any]):
    """Wraps a single or vector environment, and writes its steps to `path` when it is closed.

        with policylens.Recorder(gymnasium.make("CartPole-v1"), "trace.csv") as env:
            ...  # reset and step as usual, or env.step(action, value=v, probabilities=p)

    `path` ends in .csv, .tsv or .npz. `features` turns an observation into what is recorded of it:
    numbers, or a dictionary of numbers and words. `feature_names` names those values in order, and
    `action_names` the actions of a Discrete space.
    """

    def __new__(cls, env: Any = None, *args: Any, **options: Any) -> Any:
        if isinstance(env, VectorEnv):  # Gymnasium keeps the two kinds of wrapper apart
            return VectorRecorder(env, *args, **options)
        return super().__new__(cls)

    def __init__(
        self,
        env: gym.Env[Any, Any] | VectorEnv[Any, Any, Any],
        path: str | os.PathLike[str],
        *,
        features: Callable[[Any], Any] | None = None,
        feature_names: Sequence[str] = (),
        action_names: Sequence[str] = (),
    ) -> None:
        if not isinstance(env, gym.Env):
            raise TypeError(
                f"Recorder wraps a Gymnasium environment, not a {type(env).__name__}; "
                "with Stable-Baselines3, wrap the environment itself rather than its VecEnv"
            )
        super().__init__(env)
        spaces = env.observation_space, env.action_space
        self._log = _Log(Path(path), 1, *spaces, features, feature_names, action_names)
        weakref.finalize(self, self._log.save)  # for programs that never call close

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._log.begin(0, observation)
        return observation, info

    def step(
        self,
        action: Any,
        *,
        value: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        q_values: ArrayLike | None = None,
    ) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """The value and the scores are those of the state in which `action` was chosen."""
        (decision,) = self._log.decisions([action], value, probabilities, q_values)
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._log.step(0, decision, observation, reward, terminated, truncated)
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        self._log.save()
        super().close()


class VectorRecorder(VectorWrapper[Any, Any, Any, Any, Any]):
    """What `Recorder` gives for a vector environment. Values and scores have a row per copy."""

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        path: str | os.PathLike[str],
        *,
        features: Callable[[Any], Any] | None = None,
        feature_names: Sequence[str] = (),
        action_names: Sequence[str] = (),
    ) -> None:
        super().__init__(env)
        spaces = env.single_observation_space, env.single_action_space
        self._log = _Log(Path(path), env.num_envs, *spaces, features, feature_names, action_names)
        mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._resets_at_once = mode is AutoresetMode.SAME_STEP
        weakref.finalize(self, self._log.save)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        mask = (options or {}).get("reset_mask")  # now, since the environment takes it out
        observations, infos = self.env.reset(seed=seed, options=options)
        for copy, observation in enumerate(iterate(self.observation_space, observations)):
            if mask is None or mask[copy]:
                self._log.begin(copy, observation)
        return observations, infos

    def step(
        self,
        actions: Any,
        *,
        value: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        q_values: ArrayLike | None = None,
    ) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        each = list(iterate(self.action_space, actions))
        decisions = self._log.decisions(each, value, probabilities, q_values)
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        for i, observation in enumerate(iterate(self.observation_space, observations)):
            self._log.step(i, decisions[i], observation, rewards[i], terminated[i], truncated[i])
            if self._resets_at_once and (terminated[i] or truncated[i]):
                self._log.begin(i, observation)
        return observations, rewards, terminated, truncated, infos

    def close(self, **options: Any) -> None:
        self._log.save()
        super().close(**options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Log:
    """The steps so far, and where each copy of the environment stands."""

    def __init__(
        self,
        path: Path,
        copies: int,
        observation_space: gym.Space[Any],
        action_space: gym.Space[Any],
        features: Callable[[Any], Any] | None,
        feature_names: Sequence[str],
        action_names: Sequence[str],
    ) -> None:
        # Refuse now what would otherwise fail only after the whole run.
        if path.suffix.lower() not in (".csv", ".tsv", ".npz"):
            raise ValueError(f"the trace's name must end in .csv, .tsv or .npz: {path}")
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
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path.absolute()
        self._observation_space, self._action_space = observation_space, action_space
        self._features, self._feature_names = features, feature_names
        self._action_names = dict(zip(self._numbers, action_names, strict=False))
        self._states: list[_Row | None] = [None] * copies  # None between episodes
        self._positions = [(0, 0)] * copies  # episode and step
        self._episodes = 0
        self._columns: dict[str, Any] = {}
        self._decided: set[str] = set()
        self._unsaved = False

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
            parts = [part for _, part in _flatten(action, self._action_space)]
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
        self._append(row | {name: float(number) for name, number in outcome.items()})
        self._positions[copy] = (episode, step + 1)
        self._states[copy] = None if terminated or truncated else self._state(observation)

    def save(self) -> None:
        if not self._unsaved:
            return
        order = np.argsort(np.array(self._columns["episode"]), kind="stable")
        columns = {name: _narrow(np.array(cells)[order]) for name, cells in self._columns.items()}
        partial = self._path.with_name(f".{self._path.name}.{os.getpid()}.part")
        if self._path.suffix.lower() == ".npz":
            _write_npz(partial, columns)
        else:
            _write_text(partial, columns, "\t" if self._path.suffix.lower() == ".tsv" else ",")
        partial.replace(self._path)
        self._unsaved = False

    def _state(self, observation: Any) -> _Row:
        if self._features:
            parts = list(_flatten(self._features(observation), None))
        else:
            parts = list(_flatten(observation, self._observation_space))
        if self._feature_names and len(self._feature_names) != len(parts):
            raise ValueError(f"{len(self._feature_names)} feature_names for {len(parts)} values")
        names = self._feature_names or [name for name, _ in parts]
        # The prefix keeps a feature called `value` or `=1+1` from meaning anything else.
        names = [f"obs.{name}" if name else f"obs_{i}" for i, name in enumerate(names)]
        if any("." in name for name in names):
            names = [name if "." in name else f"obs.{name}" for name in names]
        return {name: part for name, (_, part) in zip(names, parts, strict=True)}

    def _append(self, row: _Row) -> None:
        if not self._columns:
            self._columns = {n: [] if isinstance(v, str) else array("d") for n, v in row.items()}
        _check_same(self._columns, row)
        for name, cell in row.items():  # before any column grows, so that all stay as long
            if isinstance(cell, str) != isinstance(self._columns[name], list):
                raise ValueError(f"{name} must be always a number or always text, not {cell!r}")
        for name, cell in row.items():
            self._columns[name].append(cell)
        self._unsaved = True


def _check_same(names: Iterable[str], row: _Row) -> None:
    if differ := row.keys() ^ names:
        raise ValueError(f"give the same things at every step; these differ: {sorted(differ)}")


def _flatten(
    value: Any, space: gym.Space[Any] | None, name: str = ""
) -> Iterator[tuple[str, float | str]]:
    """Each number or word in a value, with a name if a dictionary gives it one."""
    if isinstance(value, Mapping):
        spaces = space.spaces if isinstance(space, gym.spaces.Dict) else dict.fromkeys(value)
        for key, inner in spaces.items():
            yield from _flatten(value[key], inner, f"{name}_{key}" if name else str(key))
    elif isinstance(value, tuple | list):
        inners = space.spaces if isinstance(space, gym.spaces.Tuple) else [None] * len(value)
        for i, (item, inner) in enumerate(zip(value, inners, strict=True)):
            yield from _flatten(item, inner, name and f"{name}_{i}")
    else:
        items = np.ravel(value if isinstance(value, np.ndarray) else _plain(value))
        if items.size > _MAX_FEATURES:
            raise ValueError(
                f"an observation has {items.size:,} values, and the limit is {_MAX_FEATURES:,}; "
                "pass `features`, a function that picks out what matters"
            )
        for i, item in enumerate(items.tolist()):
            yield f"{name}_{i}" if name and items.size > 1 else name, item


def _plain(value: Any) -> Any:
    """A tensor as lists, wherever it lives and whether or not it has a gradient."""
    return value.tolist() if hasattr(value, "tolist") else value


def _narrow(cells: NDArray[Any]) -> NDArray[Any]:
    """The smallest type that loses nothing, so that 3 is not written 3.0, nor 0.1 0.10000000149."""
    if cells.dtype.kind == "f":
        for kind in (np.int32, np.float32):
            with np.errstate(all="ignore"):
                narrow = cells.astype(kind)
            if np.array_equal(narrow, cells):
                return narrow
    return cells


def _write_npz(path: Path, columns: Mapping[str, NDArray[Any]]) -> None:
    steps = np.empty(len(columns["episode"]), [(name, c.dtype) for name, c in columns.items()])
    for name, cells in columns.items():
        steps[name] = cells
    # NumPy warns that names beyond Latin-1 need version 1.17 to read.
    with path.open("wb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        np.savez_compressed(file, steps=steps)


def _write_text(path: Path, columns: Mapping[str, NDArray[Any]], separator: str) -> None:
    def spelt(cells: NDArray[Any]) -> Iterable[str]:
        if cells.dtype.kind != "U":
            return map(str, cells)
        # The apostrophe keeps a spreadsheet from running the text; our reader takes it off.
        words = (str(word).strip() for word in cells)
        return (f"'{word}" if word.startswith(_FORMULA_STARTS) else word for word in words)

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(columns)
        writer.writerows(zip(*map(spelt, columns.values()), strict=True))
