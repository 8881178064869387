"""With no wire to blame: whether the physics differs, or only the states that the agent visits."""

import numpy as np

from policylens_server.analysis.arrays import Floats, Rows, subsample
from policylens_server.analysis.check.dynamics import FLOOR, Dynamics, typical
from policylens_server.analysis.check.logs import Log
from policylens_server.analysis.check.ranges import outside

ROWS, GOOD_ROWS, LEAST_FAMILIAR = 1_500, 6_000, 30
WORSE = 1.5  # times the error of like good steps
ELSEWHERE = 0.1  # of the steps, or half of the starts


def changed_dynamics(dynamics: Dynamics, log: Log) -> list[int] | None:
    """The features that move otherwise than on like good steps, or None if too few are alike.

    Elsewhere the equations are only a guess, and their errors say nothing of the world.
    """
    good, terms = dynamics.good, len(dynamics.terms)
    known_rows = subsample(good.rows, GOOD_ROWS)
    known, own = dynamics.design(good, known_rows), dynamics.design(log, subsample(log.rows, ROWS))
    linear = slice(1, 1 + len(dynamics.columns))
    probes = subsample(np.arange(len(known_rows)), ROWS // 3)
    apart = _squared_distances(known[linear, probes], known[linear])
    apart[np.abs(known_rows[probes, None] - known_rows) < 20] = np.inf  # its own past and future
    distances = _squared_distances(own[linear], known[linear])
    familiar = distances.min(1) <= np.quantile(apart.min(1), 0.95) + 1e-4
    if familiar.sum() < LEAST_FAMILIAR:
        return None
    nearest: Rows = distances.argmin(1)[familiar]
    errors, usual = (typical(dynamics.weights @ x) for x in (own[:, familiar], known[:, nearest]))
    floors = FLOOR * np.abs(known[terms:]).mean(1) + 1e-6
    ratios = errors / (usual + floors)
    ratios[dynamics.jumpy] = 0
    bar = WORSE + 3 / np.sqrt(len(np.unique(nearest)))
    return [int(dynamics.targets[i]) for i in np.argsort(-ratios) if ratios[i] > bar]


def other_states(good: Log, log: Log) -> list[int]:
    """The features that take values which the good log never does, most often first."""
    shares = {
        column: max(
            outside(good, log.values[column], column),
            outside(good, log.values[column, log.starts], column) * 2 * ELSEWHERE,
        )
        for column in log.sensors
    }
    return sorted((c for c in shares if shares[c] > ELSEWHERE), key=lambda c: -shares[c])


def _squared_distances(first: Floats, second: Floats) -> Floats:
    return (first**2).sum(0)[:, None] + (second**2).sum(0) - 2 * first.T @ second
