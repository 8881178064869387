"""Any environment that may be played: ALE's, Gymnasium's own, and those of allowed packages."""

import difflib
import json
import math
from dataclasses import asdict
from functools import partial

import gymnasium

from policylens.v1.models_pb2 import Environment
from policylens_common.env_packages import is_atari
from policylens_common.environments import find_game, make_environment
from policylens_common.errors import PolicyLensError
from policylens_common.frame_env import FrameEnv
from policylens_server.child import ChildError, call_in_child
from policylens_server.envs import atari
from policylens_server.envs.spec import MAX_ACTIONS, MAX_SIDE, EnvironmentSpec
from policylens_server.envs.vector import AnyVectorEnv
from policylens_server.errors import (
    InvalidInputError,
    LimitError,
    NotFoundError,
    PreconditionError,
)

TRIAL_SECONDS, TRIAL_BYTES = 120, 4 * 2**30
QUICK_AREA = 2 * 210 * 160  # pixels


def environment_named(name: str) -> Environment:
    """The stock environment of an id, or of any spelling of an ALE game."""
    if found := find_game(name):
        return found
    nearest = difflib.get_close_matches(name, gymnasium.registry, n=1) or ["ALE/Pong-v5"]
    raise NotFoundError(
        f"unknown environment {name[:80]!r}: expected an id such as {nearest[0]}. If a package "
        "registers it, install that, and name it with --env-package, or on a server in "
        "POLICYLENS_ENV_PACKAGES"
    )


def resolve(environment: Environment) -> EnvironmentSpec:
    """Its frame size and actions. Refuses one that cannot be played."""
    if is_atari(known := _known(environment.id)):
        return atari.resolve(known)
    # A request's options could make someone else's code hang, or take all the memory.
    try:
        answer = call_in_child(
            f"{__name__}:try_environment",
            environment.SerializeToString(),
            seconds=TRIAL_SECONDS,
            memory=TRIAL_BYTES,
        )
    except ChildError:
        raise PreconditionError(f"{known} crashed or hung when it was tried") from None
    fields = json.loads(answer)
    return EnvironmentSpec(fields["height"], fields["width"], tuple(fields["actions"]))


def fitting_shrink(spec: EnvironmentSpec) -> int:
    """The least that brings frames within the limit, and near enough to Atari's to train fast."""
    sides = max(spec.height, spec.width) / MAX_SIDE
    return math.ceil(max(sides, math.sqrt(spec.height * spec.width / QUICK_AREA)))


def check_size(environment_id: str, spec: EnvironmentSpec) -> None:
    if max(spec.height, spec.width) > MAX_SIDE:
        raise LimitError(
            f"{environment_id} has frames of {spec.height}×{spec.width}; the limit is {MAX_SIDE} "
            "pixels a side: raise environment.shrink"
        )


def try_environment(request: bytes) -> bytes:
    return json.dumps(asdict(describe(Environment.FromString(request)))).encode()


def describe(environment: Environment) -> EnvironmentSpec:
    """`resolve`, for a caller that is in a child process already."""
    name = _known(environment.id)
    if is_atari(name):
        return atari.resolve(name)
    try:
        game = FrameEnv(environment)
        with game:
            height, width, _ = game.step(0)[0].shape
    except PolicyLensError as error:
        raise InvalidInputError(str(error)) from None
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise PreconditionError(f"{name} is not fully installed on the server: {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # it is someone else's code, and may raise anything
        cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:200]}"
        raise InvalidInputError(f"{name} does not run: {cause}") from None
    if not 2 <= len(game.action_names) <= MAX_ACTIONS:
        raise LimitError(
            f"{name} has {len(game.action_names):,} actions; an agent takes 2 to {MAX_ACTIONS}"
        )
    return EnvironmentSpec(height, width, game.action_names)


def _known(environment_id: str) -> str:
    if (known := environment_named(environment_id).id) != environment_id:
        raise NotFoundError(
            f"unknown environment {environment_id!r}: expected an id such as {known}"
        )
    return known


def make_vector(environment: Environment, count: int) -> AnyVectorEnv:
    """`count` games that show what `make_environment` shows."""
    if is_atari(environment.id):
        return atari.make_vector(environment, count)
    games = [partial(make_environment, environment)] * count
    return gymnasium.vector.SyncVectorEnv(games, autoreset_mode="SameStep")
