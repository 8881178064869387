"""Whether what a sentence blames matters: does the margin fall if it is as on other frames?"""

from collections.abc import Sequence

import numpy as np

from policylens_server.explain.actions import default_foil
from policylens_server.explain.reasons import Contest
from policylens_server.explain.scene import read_scene
from policylens_server.models.contract import Floats
from policylens_server.policies.sct.policy import EncodedFrame, History, SplitEngine

DONORS = 15  # other decisions, whose median margin is the typical one


def lowered_by_typical_states(
    engine: SplitEngine, histories: Sequence[History], rng: np.random.Generator
) -> list[bool]:
    """For each history whose sentence blames a concept first, and not a default or a habit."""
    model, lowered = engine.model, []
    for index, history in enumerate(histories if len(histories) > 1 else ()):
        (decision,) = engine.decide([history])
        action = int(decision.logits.argmax())
        foil = default_foil(model, decision, action)
        contest = Contest(model, decision, read_scene(model, decision.seen), action, foil)
        leaders = contest.causes().leaders
        if leaders and contest.blames(leaders[0]):
            others = rng.permutation(np.delete(np.arange(len(histories)), index))[:DONORS]
            own, *donors = (
                np.array([frame.tokens for frame in histories[one]]) for one in (index, *others)
            )
            swapped = [tuple(map(EncodedFrame, transplant(own, one, leaders[0]))) for one in donors]
            logits = np.array([one.logits for one in [decision, *engine.decide(swapped)]])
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
