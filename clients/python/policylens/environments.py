"""Plays a served model's environment, Atari's or any other. Needs the `atari` extra."""

import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from policylens import _inference
from policylens._connection import Connection
from policylens._explanation import Explanation
from policylens._inference import Stream
from policylens._models import pinned
from policylens.v1.models_pb2 import Model
from policylens_common.atari_wrapper import NEW_LIFE
from policylens_common.environments import make_environment
from policylens_common.errors import invalid
from policylens_common.patches import Pixels
from policylens_common.state_env import make_state_environment

__all__ = ["Step", "in_environment", "make_environment", "play"]


@dataclass(frozen=True)
class Step:
    """One decision of `play`, and what followed it."""

    frame: Pixels  # as the agent saw it: uint8 [H, W, 3], or the features of a policy on those
    explanation: Explanation
    reward: float  # raw, after the action
    terminated: bool
    truncated: bool
    lives: int  # when the agent saw the frame; always 0 in a game without lives
    stream: Stream  # of the game, for what-ifs; it closes when the iterator ends


def in_environment(model: Model, env: str) -> Model:
    """The model, to `play` in another environment than its own, if it has one.

    Args:
        model: What `get_model` gave.
        env: A Gymnasium id.

    Example:
        >>> player = in_environment(client.get_model("lander"), "LunarLander-v3")
    """
    player = copy.copy(model)
    player.environment.id = env
    return player


def play(
    client: Connection,
    model: Model,
    game_seed: int,
    alter: Callable[[Pixels], Pixels] | None = None,
    *,
    max_steps: int | None = None,
    **options: Any,
) -> Iterator[Step]:
    """One game through the inference service, a step at a time.

    Args:
        client: A `Client`.
        model: What `get_model` gave.
        game_seed: For the environment's reset.
        alter: Changes each uint8 [H, W, 3] frame before the agent is shown it.
        max_steps: Truncates the game.
        options: Those of `Client.stream`.

    Example:
        >>> sum(step.reward for step in play(client, client.get_model("pong"), 0))
    """
    if not model.environment.id:
        raise invalid(
            f"{model.name} reads feature vectors, and has no game: explain a trace of it, or "
            "evaluate it in an environment"
        )
    if model.imported.samples_actions:
        options |= {"sample": True, "seed": options.get("seed", game_seed)}
    on_states = bool(model.imported.features)
    with (
        make_state_environment(model) if on_states else make_environment(model.environment) as game,
        _inference.stream(client, pinned(model), **options) as stream,
    ):
        frame, info = game.reset(seed=game_seed)
        for length in itertools.count(1):
            shown, lives = alter(frame) if alter else frame, info.get("lives", 0)
            explanation = stream.explain(shown)
            frame, reward, terminated, truncated, info = game.step(explanation.action)
            if info.get(NEW_LIFE):
                stream.new_episode()
            truncated = truncated or (length == max_steps and not terminated)
            yield Step(shown, explanation, float(reward), terminated, truncated, lives, stream)
            if terminated or truncated:
                return
