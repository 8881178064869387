"""Learning curves and scores, ready to plot."""

import csv
import json
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from policylens import Client, PolicyLensError
from policylens._models import pinned
from policylens.v1.models_pb2 import Model

METRICS = ("return", "entropy", "value_loss", "explanation_loss")
POINTS = 200


class Line(NamedTuple):
    name: str
    low: float
    high: float
    last: float
    steps: float
    points: list[tuple[float, float]]  # from 0 to 1 both ways


class Score(NamedTuple):
    mean: float
    source: str


def curve_lines(client: Client, name: str) -> list[Line]:
    """Of a model or a job. Empty if it has no curve yet, or this key or server cannot give it."""
    try:
        rows = list(csv.DictReader(client.curve(name).decode().splitlines()))
    except PolicyLensError:
        return []
    lines = []
    for metric in METRICS:
        pairs = np.array([(row["steps"], row[metric]) for row in rows if row.get(metric)], float)
        if len(pairs) > 1 and np.isfinite(pairs).all():
            groups = np.array_split(pairs, min(len(pairs), POINTS))
            steps, values = np.array([group.mean(0) for group in groups]).T
            heights = (values - values.min()) / (np.ptp(values) or 1)
            points = list(zip(steps / pairs[-1, 0], heights, strict=True))
            extremes = values.min(), values.max()
            lines.append(Line(metric, *extremes, pairs[-1, 1], pairs[-1, 0], points))
    return lines


def score_of(client: Client, model: Model, lines: list[Line]) -> Score | None:
    """Its evaluation, or else the last return of its training."""
    if "evaluation.json" in model.files:
        with suppress(PolicyLensError):
            result = json.loads(client.download_model(pinned(model), "evaluation.json"))
            return Score(result["mean"], f"mean of {len(result['scores'])} games")
    returns = [line.last for line in lines if line.name == "return"]
    return Score(returns[0], "at the end of training") if returns else None
