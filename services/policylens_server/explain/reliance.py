"""What a model relies on: each concept's share of the votes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from policylens.v1.models_pb2 import Model
from policylens.v1.reliance_pb2 import RelianceReport
from policylens_common.display import action_names
from policylens_server.explain.wording import Measure
from policylens_server.models.actions import ActionSpace
from policylens_server.models.contract import Doubles

PLOTS, PLOTTED_ACTIONS, PLOTTED_DECISIONS = 12, 6, 400
ROUNDING = 1e-6  # a vote that is this small a part of the largest is only rounding error


def measure_reliance(
    model: Model, votes: Doubles, biases: Doubles, measures: Sequence[Measure], values: Doubles
) -> RelianceReport:
    """From `votes` [n, concepts, actions], `biases` [n, actions], and `values` [n, measures]."""
    centred = ActionSpace(model).centred
    votes = centred(votes)
    biases = centred(np.where(np.abs(biases) < 1e6, biases, 0))  # larger ones are masks
    sizes = np.abs(votes).sum(2)
    total, wandering = sizes.mean(0).sum(), np.abs(biases - biases.mean(0)).sum(1).mean()
    names, votes = _by_name(model, votes)
    actions = np.sort(np.argsort(-np.abs(votes).sum((0, 1)), kind="stable")[:PLOTTED_ACTIONS])
    report = RelianceReport(decisions=len(votes), plotted_actions=[names[a] for a in actions])
    if model.imported.HasField("concept_model"):  # its bias is its output on the emptied screen
        report.uncovered_share = wandering / ((total + wandering) or 1)
    varied: list[dict[str, Doubles]] = [{} for _ in model.concepts]
    for measure, column in zip(measures, values.T, strict=True):
        if np.ptp(column):
            varied[measure.concept][measure.label] = column
    rows = np.unique(np.linspace(0, len(votes) - 1, PLOTTED_DECISIONS).astype(int))
    for rank, concept in enumerate(np.argsort(-sizes.mean(0), kind="stable")):
        varying = varied[concept]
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


def _by_name(model: Model, votes: Doubles) -> tuple[list[str], Doubles]:
    """The names in each part of the action, and the mean vote for the actions that share each."""
    names, members = action_names(model), defaultdict(list)
    for number, part in enumerate(ActionSpace(model).parts):
        for action in part:
            members[number, names[action]].append(action)
    merged = [votes[..., actions].mean(-1) for actions in members.values()]
    return [name for _, name in members], np.stack(merged, -1)


def _covariation(values: Doubles, votes: Doubles) -> float:
    return float(np.linalg.norm((values - values.mean()) / values.std() @ votes))
