"""Starts each life of an ALE game as Stable-Baselines3's `AtariWrapper` does.

An agent that learnt inside that wrapper never had to press FIRE to begin, and may wait for ever.
"""

from typing import Any

import gymnasium
from gymnasium.wrappers import MaxAndSkipObservation

from policylens_common.patches import Pixels

MOST_NOOPS = 30
NOOP, OPENING = 0, (1, 2)  # FIRE, and the action after it in the game's list
NEW_LIFE = "new_life"  # in a step's info: the agent's memory and stack start afresh at this frame
Game = gymnasium.Env[Pixels, Any]
Outcome = tuple[Pixels, Any, bool, bool, dict[str, Any]]


def wrap_as_sb3(game: Game, pooled_skip: int) -> Game:
    """`pooled_skip` is 0 if `game` skips frames itself."""
    game = _NoopStart(game)
    return _LifeStart(MaxAndSkipObservation(game, pooled_skip) if pooled_skip else game)


class _NoopStart(gymnasium.Wrapper[Pixels, Any, Pixels, Any]):
    """Waits for a random number of frames, so that games differ without sticky actions."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Pixels, dict[str, Any]]:
        frame, info = self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(1, MOST_NOOPS + 1)):
            frame, _, _, _, info = self.env.step(NOOP)
        return frame, info


class _LifeStart(gymnasium.Wrapper[Pixels, Any, Pixels, Any]):
    """Unlike the original, it ends only with the game, and keeps every point that is scored."""

    def __init__(self, game: Game) -> None:
        super().__init__(game)
        self._opening = OPENING if "FIRE" in game.get_wrapper_attr("get_action_meanings")() else ()
        self._lives = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Pixels, dict[str, Any]]:
        frame, info = self.env.reset(seed=seed, options=options)
        for action in self._opening:
            frame, _, _, _, info = self.env.step(action)
        self._lives = info["lives"]
        return frame, info

    def step(self, action: Any) -> Outcome:
        frame, reward, terminated, truncated, info = self.env.step(action)
        total, new_life = float(reward), 0 < info["lives"] < self._lives
        for forced in (NOOP, *self._opening) if new_life else ():
            if not (terminated or truncated):
                frame, reward, terminated, truncated, info = self.env.step(forced)
                total += float(reward)
        self._lives = info["lives"]
        return frame, total, terminated, truncated, info | {NEW_LIFE: new_life}
