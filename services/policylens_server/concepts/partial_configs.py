"""Completes a partial config, one with no `concepts`. The settings that it has are kept."""

import math
from typing import Any

from policylens.v1.summary_pb2 import PredicateSpec
from policylens_common.env_packages import is_atari
from policylens_server.child import ProgressCallback
from policylens_server.concepts.discovery import discover
from policylens_server.concepts.naming import starter_groups
from policylens_server.concepts.parts import Motion
from policylens_server.concepts.random_play import RandomPlay
from policylens_server.configs.library import check_config, check_partial
from policylens_server.configs.schema import GameConfig, Learning
from policylens_server.envs.registry import describe

STEPS, SAMPLES = 12_000, 900  # of random play. A game's later colours take this long to show.
OTHER_STEPS = 4_000  # outside ALE, where a step may cost ten times as much
# Outside ALE steps are slow, so PPO learns more from each. Mistakes there often cost points,
# and with less entropy an agent learns to do nothing before it finds a reward.
OTHER_PPO = {"environments": 16, "epochs": 4, "entropy": 0.1}
NUDGE = 2  # the starting logit of an action that earns rewards, where random play earns none


def complete(
    partial: dict[str, Any], seed: int, report: ProgressCallback
) -> tuple[GameConfig, Motion, list[str]]:
    """The config, the motion in which its concepts were found, and warnings."""
    environment, warnings = check_partial(partial).environment.message(), []
    spec = describe(environment)
    play, atari = RandomPlay(environment, spec, seed), is_atari(environment.id)
    may_pool = atari and environment.frame_skip > 1 and "pool_frames" not in partial["environment"]
    if may_pool and play.needs_pooling():
        environment.pool_frames = True
        partial = partial | {"environment": partial["environment"] | {"pool_frames": True}}
    sampled = play.watch(
        STEPS if atari else OTHER_STEPS, SAMPLES, lambda done: report(0.6 * done, "playing")
    )
    report(0.6, "finding concepts")
    motion = Motion(sampled)
    found = discover(motion, partial.get("network", {}).get("patch_size"))
    if not found["anchor"]:
        warnings.append(
            "nothing follows the actions clearly enough to be the anchor: set `anchor` if one of "
            "the concepts is the agent's own"
        )
    if not play.chance_earns():
        report(0.8, "trying each action")
        if (action := play.earning_action()) is not None:
            found["network"]["initial_bias"] = {spec.actions[action]: NUDGE}
        elif not play.rewards.any():
            warnings.append("random play earned no reward, so training may find none either")
    if not atari:  # only in ALE is it usual to keep a reward's sign alone
        unit = _rounded(abs(play.rewards).max() or 1)
        found["ppo"] = found["ppo"] | OTHER_PPO | {"reward_unit": unit}

    if partial.get("learner") == "q_learning":
        ppo = found.pop("ppo")
        found["q_learning"] = {name: ppo[name] for name in Learning.model_fields if name in ppo}

    for name, setting in partial.items():
        found[name] = found.get(name, {}) | setting if isinstance(setting, dict) else setting
    config = check_config({"environment": found.pop("environment")} | found)
    if "predicates" not in partial and (groups := starter_groups(config)):
        config = config.model_copy(update={"predicates": PredicateSpec(groups=groups)})
    return config, motion, warnings


def _rounded(number: float) -> float:
    return round(float(number), 1 - math.floor(math.log10(number)))
