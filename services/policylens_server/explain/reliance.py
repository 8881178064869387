"""What a model relies on: each concept's share of the votes, and the score without it."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice

import numpy as np

from policylens.v1.models_pb2 import Model
from policylens.v1.reliance_pb2 import RelianceReport
from policylens_common.patches import Pixels
from policylens_server.explain.actions import centred
from policylens_server.models.contract import reads_frames
from policylens_server.policies.frame_masker import kept_places, paint_out, places_of
from policylens_server.policies.play import play_game
from policylens_server.policies.screens import screen_of
from policylens_server.policies.sct.policy import Engine
from policylens_server.policies.shapley import Doubles

PLOTS, PLOTTED_ACTIONS, PLOTTED_DECISIONS = 12, 6, 400
ROUNDING = 1e-6  # a vote that is this small a part of the largest is only rounding error


def measure_reliance(
    model: Model, votes: Doubles, biases: Doubles, measures: Sequence[Mapping[str, Doubles]]
) -> RelianceReport:
    """From `votes` [n, concepts, actions], `biases` [n, actions], and concepts' features [n]."""
    votes = centred(model, votes)
    biases = centred(model, np.where(np.abs(biases) < 1e6, biases, 0))  # larger ones are masks
    sizes = np.abs(votes).sum(2)
    total, wandering = sizes.mean(0).sum(), np.abs(biases - biases.mean(0)).sum(1).mean()
    actions = np.sort(np.argsort(-np.abs(votes).sum((0, 1)), kind="stable")[:PLOTTED_ACTIONS])
    names = model.action_labels or model.actions
    if len({names[action] for action in actions}) < len(actions):
        names = model.actions
    report = RelianceReport(decisions=len(votes), plotted_actions=[names[a] for a in actions])
    if model.HasField("imported") and reads_frames(model):
        report.uncovered_share = wandering / ((total + wandering) or 1)
    rows = np.unique(np.linspace(0, len(votes) - 1, PLOTTED_DECISIONS).astype(int))
    for rank, concept in enumerate(np.argsort(-sizes.mean(0), kind="stable")):
        varying = {name: values for name, values in measures[concept].items() if np.ptp(values)}
        entry = report.concepts.add(
            concept=model.concepts[concept],
            share=sizes[:, concept].mean() / (total or 1),
            never_used=sizes[:, concept].max() <= ROUNDING * sizes.max(),
            never_varied=not varying,
        )
        if varying and rank < PLOTS:
            own = votes[:, concept, actions]
            entry.plotted_feature = max(varying, key=lambda name: _covariation(varying[name], own))
            entry.values.extend(varying[entry.plotted_feature][rows].tolist())
            entry.votes.extend(own[rows].ravel().tolist())
    return report


def score_without(engine: Engine, concept: int | None, seed: int, max_steps: int) -> float:
    """The return of one game in which `concept` is painted out of every frame."""
    alter = None if concept is None else _painter(engine.concept_finder, concept)
    return sum(step.reward for step in islice(play_game(engine.actor, seed, alter), max_steps))


def _painter(finder: Engine, concept: int) -> Callable[[Pixels], Pixels]:
    screen, memory = None, None

    def paint(frame: Pixels) -> Pixels:
        nonlocal screen, memory
        screen = screen_of(frame, finder.grid, 0, screen)
        memory, found = finder.step(memory, screen)
        return paint_out(
            finder.grid, frame, kept_places(found.seen), places_of(found.seen, [concept])
        )

    return paint


def _covariation(values: Doubles, votes: Doubles) -> float:
    return float(np.linalg.norm((values - values.mean()) / values.std() @ votes))
