"""The names that release 0.1.0 had here. They now serve any environment."""

from policylens.environments import (
    Step,
    find_game,
    game_key,
    make_environment,
    most_varied,
    play,
    play_randomly,
)

__all__ = [
    "Step",
    "find_game",
    "game_key",
    "make_environment",
    "most_varied",
    "play",
    "play_randomly",
]
