"""Finds a sensor that has become noisier.

Noise on one step spoils the prediction of that step and of the next, in every equation that reads
the sensor, by known amounts. A change of physics leaves no such pattern.
"""

import numpy as np

from policylens.v1.check_pb2 import Fault
from policylens_server.analysis.arrays import Floats, Rows
from policylens_server.analysis.check.dynamics import FLOOR, Dynamics
from policylens_server.analysis.check.logs import Log, correlations
from policylens_server.analysis.check.signals import Damage

ROWS, SUSPECTS = 2_000, 48
NOISIER = 1.8  # times the good log's error, in some equation
LEAST_NOISE = 0.03  # of the feature's standard deviation; rounding adds less
LEAST_GAIN = 0.08  # nats a step, over errors that are merely larger
EXPLAINED = 0.6  # of the variance in the equation that the noise spoils most
ECHO = 0.25  # how far the correlation of one error with the next may be from what noise gives


def noisier(dynamics: Dynamics, log: Log) -> list[Damage]:
    """The likeliest one, if any."""
    rows, good = log.rows[-ROWS:], dynamics.good
    floors = FLOOR * np.abs(dynamics.good_design[len(dynamics.terms) :]).mean(1) + 1e-6
    residuals = _tamed(dynamics.weights @ dynamics.design(log, rows))
    usual = _tamed(dynamics.weights @ dynamics.good_design).var(1) + floors**2
    variances = residuals.var(1) + floors**2
    worse = variances / usual
    worse[log.liveliness[dynamics.targets] < 0.5] = 0
    follows = np.flatnonzero(np.diff(rows) == 1)
    if worse.max() < NOISIER**2 or len(follows) < 20:
        return []
    echoes = correlations(residuals[:, follows], residuals[:, follows + 1])
    by_level, by_change = dynamics.slopes
    found = []
    for own in np.argsort(-worse)[:SUSPECTS]:
        column = int(dynamics.targets[own])
        now, later = by_level[:, column] - by_change[:, column], by_change[:, column]
        exposure = now**2 + later**2
        spoilt = int(np.argmax(np.where(worse > NOISIER**2, exposure / usual, 0)))
        size = max(variances[spoilt] - usual[spoilt], 0) / (exposure[spoilt] + 1e-12)
        size = min(size, variances[own] / exposure[own])
        share = size * exposure[spoilt] / variances[spoilt]
        echo = size * now * later / variances
        if size < LEAST_NOISE**2 or share < EXPLAINED * (1 - 1 / worse[spoilt]):
            continue
        # Where the physics is far from linear, only the sensor's own equation is as its slopes say.
        gain = max(
            _gain(residuals[kept], rows, usual[kept], variances[kept], now[kept], later[kept], size)
            for kept in (slice(None), [own], sorted({own, spoilt}))
        )
        # A feature that is mere noise already has no past by which to tell more.
        is_white = spoilt == own and abs(now[own]) < 0.2 and good.liveliness[column] > 0.5
        if (gain > LEAST_GAIN or is_white) and np.abs(echoes - echo)[[own, spoilt]].max() < ECHO:
            found.append((gain, column, np.sqrt(size) * good.spreads[column]))
    return [Damage(Fault.KIND_NOISE, (column,), size) for _, column, size in sorted(found)[-1:]]


def _tamed(residuals: Floats) -> Floats:
    """Centred and cut off, since noise is on every step and collisions are not."""
    centred = residuals - np.median(residuals, 1, keepdims=True)
    limits = 4 * np.median(np.abs(centred), 1, keepdims=True)
    return centred.clip(-limits, limits)


def _gain(
    residuals: Floats,
    rows: Rows,
    usual: Floats,
    variances: Floats,
    now: Floats,
    later: Floats,
    size: float,
) -> float:
    least = np.maximum(np.minimum(usual, variances), 0.02 * variances)
    rest = np.maximum(variances - size * (now**2 + later**2), least)
    with_noise = _log_likelihood(residuals, rows, rest, now, later, size)
    return with_noise - _log_likelihood(residuals, rows, variances, now, later, 0)


def _log_likelihood(
    residuals: Floats, rows: Rows, variances: Floats, now: Floats, later: Floats, size: float
) -> float:
    """A step's, if its residuals are `now` times its noise, `later` times the next step's, and
    errors of their own. `size` is the noise's variance, and the noise is integrated out.
    """
    from scipy.linalg import cho_solve_banded, cholesky_banded  # slow to load

    steps = np.union1d(rows, rows + 1)
    at = np.searchsorted(steps, rows)
    precision, pull = np.zeros((2, len(steps))), np.zeros(len(steps))
    for places, slopes in (at, now), (at + 1, later):
        precision[1, places] += size * slopes**2 @ (1 / variances)
        pull[places] += slopes / variances @ residuals
    precision[0, at + 1] = size * (now * later) @ (1 / variances)
    factor = cholesky_banded(precision + np.array([[0], [1]]))
    explained = size * pull @ cho_solve_banded((factor, False), pull)
    squares = (residuals**2).sum(1) @ (1 / variances) - explained
    return float(-(squares + 2 * np.log(factor[1]).sum()) / len(rows) - np.log(variances).sum()) / 2
