"""Checks a deployed trace against a good one: the policy, then the wiring, then the world."""

from collections.abc import Callable

import numpy as np

from policylens.v1.check_pb2 import Check, FeatureFit
from policylens_server.analysis.check.dynamics import learn
from policylens_server.analysis.check.logs import Log, check_order, check_sizes, matched
from policylens_server.analysis.check.policy import PolicyCheck
from policylens_server.analysis.check.wiring import Wiring, check_wiring
from policylens_server.analysis.check.words import named, number
from policylens_server.analysis.check.world import changed_dynamics, other_states
from policylens_server.analysis.correlates import Relabel
from policylens_server.traces.trace import Trace

IGNORED = 0.01  # a fault that changes a smaller share of the actions ranks last
FEW_STEPS = 500


def check(
    deployed: Trace,
    good: Trace,
    relabel: Relabel | None = None,
    progress: Callable[[float, str], None] = lambda done, stage: None,
) -> Check:
    """`relabel` runs the policy that should have made both traces."""
    log, good_log, like, notes = matched(deployed, good)
    check_order(good_log, "good")
    check_order(log, "deployed")
    check_sizes(len(log.rows), len(good_log.rows), log.features)
    result = Check(
        step_count=len(log.episodes), good_step_count=len(good_log.episodes), notes=notes
    )
    policy = PolicyCheck(relabel, like, good_log) if relabel else None
    if policy:
        progress(0.0, "running the policy")
        result.findings.extend(policy.faults(log))
        result.notes.extend(policy.notes)
    progress(0.1, "learning the physics")
    dynamics = learn(good_log)
    progress(0.3, "trying repairs")
    wiring = check_wiring(dynamics, log)
    for fault, logs in wiring.findings:
        if policy and logs:
            fault.changed_share = policy.changed_share(*logs)
        if not any((fault.kind, fault.features) == (f.kind, f.features) for f in result.findings):
            result.findings.append(fault)
    result.findings.sort(key=lambda f: f.HasField("changed_share") and f.changed_share < IGNORED)
    before, after = np.exp(wiring.misfits)
    result.fits.extend(
        FeatureFit(
            feature=log.names[wiring.dynamics.targets[i]], error=before[i], repaired_error=after[i]
        )
        for i in np.argsort(-before, kind="stable")
    )
    if len(log.rows) < FEW_STEPS:
        result.notes.append(f"With under {FEW_STEPS} deployed steps, a small fault may be missed.")
    if not policy:
        result.notes.append("No model was given, so the policy itself was not checked.")
    _conclude(result, wiring, log)
    return result


def _conclude(result: Check, wiring: Wiring, log: Log) -> None:
    if count := len(result.findings):
        result.outcome = Check.OUTCOME_FAULT
        result.verdict = f"Found {count} fault{'s' * (count > 1)}."
        return
    changed = changed_dynamics(wiring.dynamics, log) if len(wiring.dynamics.targets) else []
    if weaker := wiring.weaker:
        changed = changed or [int(wiring.dynamics.targets[wiring.misfits[0].argmax()])]
    elsewhere = other_states(wiring.dynamics.good, log)
    result.changed_features.extend(log.names[column] for column in changed or elsewhere)
    features = named(result.changed_features)
    if changed:
        result.outcome = Check.OUTCOME_WORLD_DIFFERS
        result.verdict = f"The world differs: the dynamics of {features} changed"
        result.verdict += (
            f". The effect of {named([log.names[column] for column in weaker.columns])} is "
            f"{number(weaker.amount)} of what it was. These logs cannot tell a heavier body from "
            "an action that is scaled down."
            if weaker
            else ", and no repair of the wiring explains it."
        )
    elif changed is None:
        result.outcome = Check.OUTCOME_OTHER_STATES
        result.verdict = (
            "No fault found. It visits other states"
            + (f", with new values of {features}" if elsewhere else "")
            + ". Too few are like the good trace's to tell whether the physics is the same."
        )
    elif elsewhere:
        result.outcome = Check.OUTCOME_OTHER_STATES
        result.verdict = (
            f"No fault found. It only visits other states, with new values of {features}. In like "
            "states, the physics is the same."
        )
    else:
        result.outcome = Check.OUTCOME_SOUND
        result.verdict = "No fault found. The deployed steps fit the good trace's physics."
