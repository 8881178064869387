"""Whether what a sentence blames matters: does the margin fall if it is as on other frames?"""

from collections.abc import Sequence

import numpy as np

from policylens_server.explain.foils import choose_foil
from policylens_server.explain.reasons import Contest
from policylens_server.explain.scene import read_scene
from policylens_server.models.contract import Floats
from policylens_server.policies.audit.cases import Case
from policylens_server.policies.frames import FramePolicy
from policylens_server.policies.sct.policy import SctPolicy

DONORS = 15  # other decisions, whose median margin is the typical one


def lowered_by_typical_states(
    policy: FramePolicy, cases: Sequence[Case], rng: np.random.Generator
) -> list[bool]:
    """For each case whose sentence blames a concept first, and not a default or a habit."""
    model, lowered = policy.model, []
    # Only a guided SCT's tokens have concepts that can be moved between frames.
    if not isinstance(policy, SctPolicy) or model.architecture != "sparse" or len(cases) < 2:
        return []
    histories = [policy.tokens_of(policy.grid.pad(case.frames)) for case in cases]
    for index, decision in enumerate(case.decision for case in cases):
        action = int(decision.logits.argmax())
        foil = choose_foil(model, policy.actions, decision.logits, action)
        contest = Contest(model, decision, read_scene(model, decision.seen), action, foil)
        leaders = contest.causes().leaders
        if leaders and contest.blames(leaders[0]):
            donors = rng.permutation(np.delete(np.arange(len(cases)), index))[:DONORS]
            swapped = [transplant(histories[index], histories[one], leaders[0]) for one in donors]
            found = [policy.decider.find(tokens) for tokens in np.stack(swapped, 1)]
            logits = np.vstack([decision.logits, policy.decider.decide(found).logits])
            actual, *typical = logits[:, action] - logits[:, foil]
            # The encoder's jitter must not count as a fall.
            lowered.append(bool(np.median(typical) < actual - 1e-3))
    return lowered


def transplant(history: Floats, donor: Floats, concept: int) -> Floats:
    """`history` [frames, patches, token], with `concept` as it is in `donor`.

    A patch that shows another concept keeps it.
    """
    own, theirs = (np.where(t[..., 0] > 0, t[..., 4:].argmax(-1), -1) for t in (history, donor))
    tokens = history.copy()
    tokens[own == concept, 0] = -1
    taken = (theirs == concept) & np.isin(own, (-1, concept))
    tokens[taken] = donor[taken]
    return tokens
