"""Finds and makes environments, Atari's or any other. Needs the `atari` extra."""

from collections.abc import Iterator, Sequence
from typing import Any

import ale_py
import gymnasium
import numpy as np
from gymnasium.wrappers import MaxAndSkipObservation

from policylens.v1.models_pb2 import Environment
from policylens_common.atari_wrapper import wrap_as_sb3
from policylens_common.env_packages import import_packages, is_atari
from policylens_common.errors import invalid
from policylens_common.frame_env import FrameEnv
from policylens_common.patches import Grid, Pixels


def make_environment(environment: Environment) -> gymnasium.Env[Pixels, Any]:
    """The game as a model was trained on it.

    Its observations are the uint8 [H, W, 3] frames that the model takes. Import the package that
    registers it first, or name that in POLICYLENS_ENV_PACKAGES.

    Args:
        environment: A model's `environment`.

    Example:
        >>> env = make_environment(client.get_model("pong").environment)
    """
    check_registered(environment.id)
    if not is_atari(environment.id):
        return FrameEnv(environment)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    # A spec, not the id: `gymnasium.make` would import any module that an id names.
    game = gymnasium.make(
        gymnasium.spec(environment.id),
        frameskip=1 if environment.pool_frames else environment.frame_skip,
        repeat_action_probability=environment.sticky_actions,
    )
    if environment.atari_wrapper:
        return wrap_as_sb3(game, environment.frame_skip if environment.pool_frames else 0)
    return MaxAndSkipObservation(game, environment.frame_skip) if environment.pool_frames else game


def check_registered(identifier: str) -> None:
    """Imports the allowed packages, and refuses an id that none of them registers."""
    import_packages()
    if identifier not in gymnasium.registry:
        raise invalid(
            f"{identifier} is not registered here: import its package, or name that with "
            "--env-package or in POLICYLENS_ENV_PACKAGES"
        )


def find_game(name: str) -> Environment | None:
    """The stock environment of an id, or of an ALE game: `space-invaders` or `SpaceInvaders`."""
    import_packages()
    for known in gymnasium.registry:
        if is_atari(known) and game_key(known) == game_key(name):
            return Environment(id=known, frame_skip=4, sticky_actions=0.25)
    return Environment(id=name, frame_skip=1) if name in gymnasium.registry else None


def game_key(name: str) -> str:
    """What every spelling of the game `name` has in common, such as `spaceinvaders`."""
    return "".join(filter(str.isalnum, name.lower().removeprefix("ale/").removesuffix("-v5")))


def play_randomly(environment: Environment, seed: int) -> Iterator[Pixels]:
    """The frames of one whole game."""
    with make_environment(environment) as game:
        game.action_space.seed(seed)
        frame, _ = game.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            yield frame
            frame, _, terminated, truncated, _ = game.step(game.action_space.sample())


def most_varied(frames: Sequence[Pixels], count: int) -> list[int]:
    """The indices of `count` frames, each picked for being least like those picked before it."""
    # Frames are compared by a random projection of their patches' brightness.
    grid = Grid(*frames[0].shape[:2])
    patches = [grid.view(grid.pad(frame[None])).sum((3, 4, 5), np.float32) for frame in frames]
    mixing = np.random.default_rng(0).standard_normal((grid.size, 64), np.float32)
    points = np.reshape(patches, (len(frames), -1)) @ mixing
    picked, gaps = [], np.full(len(frames), np.inf)
    for _ in range(count):
        picked.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, np.square(points - points[picked[-1]]).sum(1))
        gaps[picked[-1]] = -1
    return sorted(picked)
