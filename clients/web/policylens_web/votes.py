"""A model's decisions on some steps of a stored trace, for moment.js to draw."""

from collections import deque
from typing import Any

import numpy as np

from policylens import Client, Explanation
from policylens._models import pinned
from policylens._reliance import read_episode
from policylens.environments import make_environment
from policylens.v1.models_pb2 import Model
from policylens.v1.summarizer_pb2 import ReadStepsResponse, Trace
from policylens_common.display import decision_data
from policylens_common.patches import Pixels
from policylens_common.state_display import by_departure, vote_rows, vote_sides
from policylens_web.filters import png_address
from policylens_web.game import as_png
from policylens_web.refusals import FieldError

Decision = dict[str, Any]


def on_states(
    client: Client, model: Model, trace: Trace, around: ReadStepsResponse
) -> list[Decision]:
    """For an action of several parts, the votes are on the one that departs most."""
    first, count = around.steps[0].row, len(around.steps)
    episode = read_episode(client, model, trace, first, None)
    end = first - episode.first_row + count
    steps = episode.steps[0 if model.imported.recurrent else end - count : end]
    states = np.array([step.frame.features.values for step in steps])
    seen = client.explain_episode(pinned(model), states, fields=["action"], reasons=True)
    decisions = []
    for state, explanation in zip(states[-count:], seen[-count:], strict=True):
        reasons = by_departure(explanation.reasons)[0]
        rows = [
            {"name": name, "value": value, "margin": float(np.clip(margin, -1e9, 1e9))}
            for (name, value), margin in vote_rows(model, state, reasons)
        ]
        sides = vote_sides(model, reasons)
        decisions.append({"sentence": reasons.sentence, "sides": sides, "rows": rows})
    return decisions


def on_frames(
    client: Client, model: Model, trace: Trace, around: ReadStepsResponse, seed: int
) -> list[Decision]:
    """A trace holds no frames, so its actions are played again. `seed` is its first game's."""
    count = len(around.steps)
    frames = deque[Pixels](maxlen=None if model.imported.recurrent else count + model.history)
    actions = [*around.earlier_actions, *(step.action for step in around.steps[:-1])]
    wrong = FieldError(
        "seed", f"{model.name.removeprefix('models/')} did not play this trace from seed {seed}"
    )
    if not set(actions) <= set(range(len(model.actions))):
        raise wrong
    with make_environment(model.environment) as game:
        frames.append(game.reset(seed=seed + around.steps[0].episode)[0].copy())
        frames.extend(game.step(action)[0].copy() for action in actions)
    seen = client.explain_episode(pinned(model), frames, reasons=True, features=True)[-count:]
    names = [feature.name for feature in trace.features]
    for step, explanation in zip(around.steps, seen, strict=True):
        recorded = dict(zip(names, step.state, strict=True))
        shown = explanation.features.items()
        if not all(abs(recorded.get(name, value) - value) < 0.01 for name, value in shown):
            raise wrong
    return [_on_frame(model, *pair) for pair in zip(list(frames)[-count:], seen, strict=True)]


def _on_frame(model: Model, frame: Pixels, explanation: Explanation) -> Decision:
    shown = {"sentence": explanation.sentence, "frame": png_address(as_png(frame))}
    return decision_data(model, explanation.message) | shown
