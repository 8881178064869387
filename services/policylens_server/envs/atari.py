"""The environments that a config may name: the games that ale-py ships."""

import difflib
from dataclasses import dataclass
from functools import cache

from policylens_server.errors import NotFoundError


@dataclass(frozen=True)
class Game:
    rom: str
    height: int
    actions: tuple[str, ...]


@cache
def describe(environment_id: str) -> Game:
    # The id is only ever a key here: `gymnasium.make` would import the module that it names.
    import ale_py
    import gymnasium

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    allowed = {name: spec for name, spec in gymnasium.registry.items() if name.startswith("ALE/")}
    if environment_id not in allowed:
        nearest = difflib.get_close_matches(environment_id, allowed, n=1) or ["ALE/Pong-v5"]
        raise NotFoundError(
            f"unknown environment {environment_id!r}: expected an id such as {nearest[0]}"
        )
    rom = allowed[environment_id].kwargs["game"]
    with ale_py.AtariEnv(rom) as env:
        assert isinstance(env, ale_py.AtariEnv)
        return Game(rom, env.ale.getScreenDims()[0], tuple(env.get_action_meanings()))
