"""Flattens a Gymnasium observation or action in its space's own order, and names its parts."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np


class Part(NamedTuple):
    """A number or word of an observation or action."""

    name: str  # empty unless a dictionary gives one
    value: float | str
    space: dict[str, Any]  # what its name and value leave unsaid, at the first part of an array


def flatten(
    value: Any, space: gym.Space[Any] | None, name: str = "", position: str = ""
) -> Iterator[Part]:
    """`position` is the value's place within tuples, as in `[1]`."""
    if isinstance(value, Mapping):
        spaces = space.spaces if isinstance(space, gym.spaces.Dict) else dict.fromkeys(value)
        for key, inner in spaces.items():
            yield from flatten(value[key], inner, f"{name}_{key}" if name else str(key))
    elif isinstance(value, tuple | list):
        inners = space.spaces if isinstance(space, gym.spaces.Tuple) else [None] * len(value)
        for i, (item, inner) in enumerate(zip(value, inners, strict=True)):
            yield from flatten(item, inner, name and f"{name}_{i}", f"{position}[{i}]")
    else:
        items = np.asarray(value if isinstance(value, np.ndarray) else plain(value))
        known: dict[str, Any] = {}
        if items.ndim > 1 and items.size > 1:
            known = {"label": name or f"obs{position}", "shape": items.shape}
        # Two values are a flag, and a tuple's are usually counts, as Blackjack's are.
        elif isinstance(space, gym.spaces.Discrete) and space.n > 2 and not position:
            known = {"label": "" if name else "state", "start": int(space.start), "n": int(space.n)}
        for i, item in enumerate(items.ravel().tolist()):
            yield Part(f"{name}_{i}" if name and items.size > 1 else name, item, {} if i else known)


def plain(value: Any) -> Any:
    """A tensor as lists, wherever it lives and whether or not it has a gradient."""
    return value.tolist() if hasattr(value, "tolist") else value
