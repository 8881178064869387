"""A learning curve as a plot, or as TensorBoard's events."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from policylens_server.errors import PreconditionError
from policylens_server.render.pages import render_template

Curve = Sequence[Mapping[str, float]]
TEXT_ROWS, TEXT_WIDTH = 20, 50


def curve_text(curve: Curve) -> bytes:
    """A bar of the return at each of a few points."""
    steps, returns = _series(curve, "return")
    if not len(steps):
        raise PreconditionError("no game has ended yet, so there is no return to plot")
    lengths = 1 + TEXT_WIDTH * _scaled(returns)
    shown = np.unique(np.linspace(0, len(steps) - 1, TEXT_ROWS).round().astype(int))
    lines = [f"{steps[i]:>11,.0f} {returns[i]:>9,.1f}  {'█' * round(lengths[i])}" for i in shown]
    return "\n".join([f"{'steps':>11} {'return':>9}", *lines]).encode()


def curve_svg(curve: Curve) -> bytes:
    """A plot of each metric against steps."""
    last, plots = max(row["steps"] for row in curve), []
    for name in ("return", "entropy", "value_loss", "explanation_loss"):
        steps, values = _series(curve, name)
        if len(steps):
            points = zip(steps / last, _scaled(values), strict=True)
            plots.append((name.replace("_", " "), values.min(), values.max(), list(points)))
    return render_template("curve.svg", plots=plots, last=last).encode()


def curve_events(curve: Curve) -> bytes:
    from tensorboardX import SummaryWriter  # slow to import

    with tempfile.TemporaryDirectory() as folder:
        with SummaryWriter(folder) as writer:
            for row in curve:
                for name in sorted(row.keys() - {"steps", "seconds"}):
                    writer.add_scalar(name, row[name], int(row["steps"]), 1 + row["seconds"])
        (events,) = Path(folder).iterdir()
        return events.read_bytes()


def _series(curve: Curve, name: str) -> np.ndarray:
    return np.array([(row["steps"], row[name]) for row in curve if name in row]).reshape(-1, 2).T


def _scaled(values: np.ndarray) -> np.ndarray:
    scaled: np.ndarray = (values - values.min()) / (np.ptp(values) or 1)
    return scaled
