"""Tests a finding on your own environment: does another action there change the outcome?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from policylens._diagnosis import Diagnosis
from policylens.v1.diagnosis_pb2 import Finding, StateBound
from policylens_common.errors import invalid


@dataclass(frozen=True)
class Replay:
    """The returns of the episodes that met a finding, each played twice from that moment."""

    played: int  # episodes, to find those
    returns: list[float]  # [episodes], as the agent acts
    changed_returns: list[float]  # [episodes], with another action wherever the finding holds

    def __str__(self) -> str:
        if not self.returns:
            return f"None of {self.played:,} episodes met the finding."
        gains = np.subtract(self.changed_returns, self.returns)
        return (
            f"{len(gains):,} of {self.played:,} episodes met the finding. With another action "
            f"there, {(gains > 0).sum():,} did better and {(gains < 0).sum():,} worse, and their "
            f"mean return went from {np.mean(self.returns):.4g} to "
            f"{np.mean(self.changed_returns):.4g}."
        )


def replay(
    diagnosis: Diagnosis,
    env: Any,
    policy: Callable[[Any], Any],
    *,
    finding: int = 0,
    describe: Callable[[Any], Any] = np.ravel,
    episodes: int = 20,
    most_played: int = 10_000,
    seed: int = 0,
) -> Replay:
    """Plays until `episodes` have met a finding, and replays each with what good episodes did.

    Args:
        diagnosis: Of a trace of this agent, whose actions are numbered as the environment's are.
        env: A Gymnasium environment with Discrete or Box actions and a time limit, which a seed
            and the same actions bring to the same state.
        policy: From an observation to an action. For an imported policy, that is
            `lambda state: client.explain("lander", state).action`.
        finding: Which of `diagnosis.findings`.
        describe: From an observation to the trace's features, in order.
        episodes: How many to replay.
        most_played: Gives up after playing this many.
        seed: Episode n starts from `seed + n`.

    Example:
        >>> print(replay(diagnosis, env, policy, episodes=10))
    """
    if not 0 <= finding < len(diagnosis.findings):
        raise invalid(f"the diagnosis has no finding {finding}; they count from 0")
    found, names = diagnosis.message.findings[finding], [f.name for f in diagnosis.features]
    if any(bound.predicate for bound in found.bounds):
        raise invalid("only the server can read predicates, so diagnose without them to replay")
    if any(bound.changed_features for bound in found.bounds):
        raise invalid("a sudden change is no choice of the agent's, so there is none to replay")
    instead = _overruling(found, env.action_space)
    as_action = np.array if found.good_amounts else int

    def holds(observation: Any, action: Any) -> bool:
        state = list(describe(observation))
        if len(state) != len(names):
            raise invalid(f"`describe` gave {len(state)} features; the trace has {len(names)}")
        within = all(_meets(state[names.index(bound.feature)], bound) for bound in found.bounds)
        if found.good_amounts:  # the agent may act well in part of the situation
            own, good = (
                np.linalg.norm(np.ravel(action) - list(a))
                for a in (found.amounts, found.good_amounts)
            )
            return within and bool(own <= good)
        return within and (not found.actions or action in found.actions)

    def play(seed: int, opening: Sequence[Any] | None = None) -> tuple[float, list[Any] | None]:
        """The return, and the actions up to the finding if it was met. After an `opening` of such
        actions, the agent is overruled."""
        observation, _ = env.reset(seed=seed)
        total, done, met = 0.0, False, None
        actions: list[Any] = []
        while not done:
            scripted = opening is not None and len(actions) < len(opening)
            action = (
                opening[len(actions)] if opening and scripted else as_action(policy(observation))
            )
            if holds(observation, action):
                met = met or [*actions, action]
                if opening is not None:
                    action = instead(action)
            actions.append(action)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, done = total + float(reward), terminated or truncated
        return total, met

    returns: list[float] = []
    changed, played = [], 0
    while len(returns) < episodes and played < most_played:
        total, opening = play(seed + played)
        if opening:
            returns.append(total)
            changed.append(play(seed + played, opening)[0])
        played += 1
    return Replay(played, returns, changed)


def _overruling(found: Finding, space: Any) -> Callable[[Any], Any]:
    """From the agent's action to what good episodes did."""
    if found.good_amounts:
        shape = getattr(space, "shape", None)
        if not shape or np.prod(shape) != len(found.good_amounts):
            raise invalid(f"the trace has {len(found.good_amounts)} amount(s), unlike {space}")
        return lambda _: np.array(found.good_amounts, space.dtype).reshape(shape)
    if not hasattr(space, "n"):
        raise invalid(f"the finding is of Discrete actions, not {space}; diagnose the trace again")
    first = int(getattr(space, "start", 0))
    # Good episodes' choices, commonest first, and then any.
    choices = [*(s.action for s in found.good_action_shares), *range(first, first + space.n)]
    return lambda action: next((other for other in choices if other != action), action)


def _meets(value: Any, bound: StateBound) -> bool:
    if bound.categories:
        return (value if isinstance(value, str) else f"{value:.15g}") in bound.categories
    return bool(value < bound.below if bound.HasField("below") else value >= bound.at_least)
