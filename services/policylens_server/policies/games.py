"""The games of a vector environment, kept in arrays and stepped together."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from policylens_server.models.contract import Decision, Floats
from policylens_server.policies.readers import Screens
from policylens_server.policies.screens import Changes
from policylens_server.policies.sct.policy import SplitEngine

Flags = NDArray[np.bool_]  # [games]


class Games:
    """Gives what `engine` gives for each game in turn, but in place and with no loop over them."""

    def __init__(self, engine: SplitEngine, count: int) -> None:
        self._engine = engine
        self.screens = Screens(engine.grid, engine.empty.frame, count)
        self._tokens = engine.empty_tokens[None].repeat(count, 0)
        self._found: deque[Floats] = deque(maxlen=engine.history)

    def step(self, changes: Changes, restarted: Flags, skipped: Flags | None = None) -> Decision:
        """The decisions as one, with the games' axis first, once `screens` has had `changes`.

        A `skipped` game keeps its history, and its decision means nothing. A game must be
        `restarted` on the first step that it does not skip.
        """
        engine, (places, patches) = self._engine, changes
        tokens = engine.encode(places % engine.grid.size, patches)
        self._tokens.reshape(-1, tokens.shape[1])[places] = tokens
        newest = engine.decider.find(self._tokens)
        before = list(self._found) or [newest.copy() for _ in range(engine.history)]
        after = [*before[1:], newest]
        if skipped is not None:
            for now, then in zip(reversed(after), reversed(before), strict=True):
                now[skipped] = then[skipped]
        if restarted.any():
            for older in after[:-1]:
                older[restarted] = newest[restarted]
        self._found.extend(after)
        decision = engine.decider.decide(after)
        return decision._replace(patches=decision.seen._replace(tokens=self._tokens))
