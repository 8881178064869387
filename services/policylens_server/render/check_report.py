"""A check as plain text, and as one HTML page that needs no network."""

import textwrap
from typing import NamedTuple

import numpy as np

from policylens.v1.check_pb2 import Check, EvidencePlot, Fault
from policylens_server.analysis.check.words import number
from policylens_server.render.comparison_report import fine_percent
from policylens_server.render.graph_view import printable
from policylens_server.render.pages import render_template

PLACES = {
    Fault.PLACE_SENSOR: "Sensor",
    Fault.PLACE_POLICY: "Policy",
    Fault.PLACE_ACTION: "Action",
    Fault.PLACE_SENSOR_AND_ACTION: "Sensors and actions",
}
FITS_SHOWN = 8


class Drawing(NamedTuple):
    plot: EvidencePlot
    points: list[tuple[float, float]]  # from 0 to 1
    x_ends: list[str]
    y_ends: list[str]


def drawing(plot: EvidencePlot, fault: Fault) -> Drawing:
    """Points have one range on both axes, and a fault's lines have one range between them."""
    x, y = np.array(plot.x), np.array(plot.y)
    if plot.over_time:
        every = [value for other in fault.plots for value in other.y]
        x_ends, y_ends = np.array([x.min(), x.max()]), np.array([min(every), max(every)])
    else:  # a collision or two must not set the scale
        x_ends = y_ends = np.quantile([x, y], [0.01, 0.99], method="nearest")
    shares = [(v - ends[0]) / (np.ptp(ends) or 1) for v, ends in ((x, x_ends), (y, y_ends))]
    points = [(a, b) for a, b in zip(*shares, strict=True) if min(a, b) >= 0 and max(a, b) <= 1]
    x_words = [f"{end:,.0f}" if plot.over_time else number(end) for end in x_ends]
    return Drawing(plot, points, x_words, list(map(number, y_ends)))


def details(fault: Fault) -> list[str]:
    sentences = [fault.account]
    if fault.HasField("changed_share"):
        share = fault.changed_share
        changes = f"the action on {fine_percent(share)} of steps" if share else "no action"
        sentences.append(f"The repair changes {changes}.")
    if fault.alternatives:
        others = "; or: ".join(fault.alternatives)
        sentences.append(f"These logs cannot tell it from: {others}.")
    return sentences


def order(fault: Fault) -> list[tuple[str, str]]:
    """Each column and what it really is, where the label does not say it."""
    return list(zip(fault.features, fault.really, strict=True)) if len(fault.really) > 2 else []


def basis(check: Check) -> str:
    steps = f"{check.step_count:,} deployed steps against {check.good_step_count:,} good ones"
    return f"Checked {steps}{f', with {check.model}' if check.model else ''}."


def check_text(check: Check) -> str:
    def wrapped(text: str, indent: str = "") -> str:
        return textwrap.fill(printable(text), 100, initial_indent=indent, subsequent_indent=indent)

    lines = [wrapped(check.verdict)]
    for rank, fault in enumerate(check.findings, 1):
        lines += ["", printable(f"{rank}. {fault.label}"), wrapped(" ".join(details(fault)), "   ")]
        lines += [printable(f"     {name} is really {true}") for name, true in order(fault)]
        lines.append(printable(f"   Repair: {fault.repair}"))
    return "\n".join([*lines, "", wrapped(" ".join([basis(check), *check.notes]))]) + "\n"


def check_page(check: Check) -> str:
    helpers = {f.__name__: f for f in (basis, details, drawing, number, order)}
    fits = check.fits[:FITS_SHOWN]
    return render_template("check.html", check=check, places=PLACES, fits=fits, **helpers)
