"""A served model's play, as the rows of a trace. Needs the `atari` extra."""

import csv
import math
from pathlib import Path
from typing import Any

import numpy as np

from policylens._connection import Connection
from policylens.environments import Step, play
from policylens.v1.models_pb2 import Model


def write_play(client: Connection, model: Model, seeds: range, path: Path) -> None:
    """Plays an episode from each of `seeds`, into a CSV file."""
    names = [f"obs.{feature.name}" for feature in model.imported.features]
    wanted: dict[str, Any] = {"fields": ["action"]} if names else {"features": True}
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        for episode, seed in enumerate(seeds):
            for index, step in enumerate(play(client, model, seed, **wanted)):
                row = _state_row(episode, names, step) if names else frame_row(episode, index, step)
                if episode == index == 0:
                    writer.writerow(row)
                writer.writerow(row.values())


def frame_row(episode: int, index: int, step: Step) -> dict[str, float]:
    """Of a model on frames: its features are what its concepts showed it."""
    seen = step.explanation
    row = {"episode": episode, "step": index, **seen.features, "lives": step.lives}
    row |= {"action": seen.action, "reward": step.reward}
    if not math.isnan(seen.value):
        row["value"] = round(seen.value, 4)
    row |= {f"prob_{a}": round(p, 6) for a, p in enumerate(seen.probabilities.tolist())}
    return row | {"terminated": int(step.terminated), "truncated": int(step.truncated)}


def _state_row(episode: int, names: list[str], step: Step) -> dict[str, float]:
    parts = np.ravel(step.explanation.action).tolist()
    row = {"episode": episode, **dict(zip(names, step.frame.tolist(), strict=True))}
    row |= {f"action_{i}" if parts[1:] else "action": part for i, part in enumerate(parts)}
    ending = {"terminated": int(step.terminated), "truncated": int(step.truncated)}
    return row | {"reward": step.reward} | ending
