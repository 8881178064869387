"""The pictures of a fault's evidence, as points."""

import numpy as np

from policylens.v1.check_pb2 import EvidencePlot
from policylens_server.analysis.arrays import Floats, subsample
from policylens_server.analysis.check.logs import Log

POINTS, STEPS = 300, 150
BEFORE, AFTER = "As logged", "After the repair"


def scatter(title: str, x_label: str, y_label: str, x: Floats, y: Floats) -> EvidencePlot:
    shown = subsample(np.flatnonzero(np.isfinite(x + y)), POINTS)
    return EvidencePlot(
        title=title, x_label=x_label, y_label=y_label, x=x[shown].tolist(), y=y[shown].tolist()
    )


def course(title: str, log: Log, column: int, around: int = 0) -> EvidencePlot:
    """A column over the steps near `around`."""
    first = max(0, min(around - STEPS // 2, len(log.episodes) - STEPS))
    values = log.values[column, first : first + STEPS]
    known = np.flatnonzero(np.isfinite(values))
    return EvidencePlot(
        title=title,
        x_label="step",
        y_label=log.names[column],
        x=(first + known).tolist(),
        y=values[known].tolist(),
        over_time=True,
    )
