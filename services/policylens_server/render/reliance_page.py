"""A reliance report as a page: each concept's share, and its vote against its value."""

from typing import Any

import numpy as np

from policylens.v1.reliance_pb2 import ConceptReliance, RelianceReport
from policylens_server.errors import InvalidInputError
from policylens_server.render.pages import render_template

# Okabe and Ito's colours that show on both themes.
COLOURS = ("#2b83c6", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
MAX_POINTS = 100_000


def reliance_page(report: RelianceReport) -> str:
    actions = len(report.plotted_actions)
    plotted = [concept for concept in report.concepts if concept.values]
    if not (
        0 < actions <= len(COLOURS)
        and sum(len(one.votes) for one in plotted) <= MAX_POINTS
        and all(len(one.votes) == actions * len(one.values) for one in plotted)
        and all(np.isfinite([*one.values, *one.votes]).all() for one in plotted)
    ):
        raise InvalidInputError("not a report that Reliance gave")
    reach = max((np.abs(one.votes).max() for one in plotted), default=0) or 1
    return render_template(
        "reliance.html",
        title=f"What {report.model.removeprefix('models/')} relies on",
        report=report,
        largest=max((one.share for one in report.concepts), default=0) or 1,
        keys=list(zip(report.plotted_actions, COLOURS, strict=False)),
        reach=reach,
        plots=[_plot(one, reach) for one in plotted],
    )


def _plot(concept: ConceptReliance, reach: float) -> dict[str, Any]:
    """Points from 0 to 1 across and -1 to 1 up. All plots share `reach`, the largest vote."""
    values = np.array(concept.values)
    across = (values - values.min()) / (np.ptp(values) or 1)
    votes = np.reshape(concept.votes, (len(values), -1)) / reach
    return {
        "concept": concept,
        "ends": (values.min(), values.max()),
        "series": [
            (colour, list(zip(across, up, strict=True)))
            for colour, up in zip(COLOURS, votes.T, strict=False)
        ],
    }
