"""The votes of a policy's grids and cameras, as a heat map beside what each showed."""

import textwrap

import numpy as np
from PIL import Image, ImageDraw

from policylens.v1.inference_pb2 import Reasons
from policylens.v1.models_pb2 import Model
from policylens_server.models.contract import Doubles
from policylens_server.policies.grids import grids_of
from policylens_server.render.overlay import INK, PAPER, QUIET, as_png, font

SIDE, GAP, HEADER, TITLE = 320, 20, 76, 26  # in pixels
MOST_GRIDS = 6
FOR, AGAINST, NEUTRAL = np.array([(255, 140, 40), (70, 160, 255), (38, 45, 58)])


def heat_map_png(model: Model, state: Doubles, reasons: Reasons) -> bytes:
    """A group's vote is spread evenly over its values. All the grids share one scale."""
    concepts = np.array([feature.concept for feature in model.imported.features])
    shares = np.nan_to_num(np.array(reasons.concept_margins) / np.bincount(concepts))[concepts]
    grids = list(grids_of(model.imported.inputs))[:MOST_GRIDS]
    votes = [shares[grid.columns].sum(2) for grid in grids]
    largest = max(np.abs(cells).max() for cells in votes) or 1

    row = TITLE + SIDE + GAP
    picture = Image.new("RGB", (2 * SIDE + 3 * GAP, HEADER + len(grids) * row), PAPER)
    pen = ImageDraw.Draw(picture)
    pen.text((GAP, 12), textwrap.fill(reasons.sentence, 88, max_lines=3), INK, font(14))
    for number, (grid, cells) in enumerate(zip(grids, votes, strict=True)):
        top, strength = HEADER + number * row, np.abs(cells)[..., None] / largest
        heat = NEUTRAL + strength * (np.where(cells[..., None] > 0, FOR, AGAINST) - NEUTRAL)
        panels = (
            (grid.name[:40], _as_colours(state[grid.columns])),
            ("Votes: orange is for that, and blue against", heat),
        )
        for left, (title, colours) in zip((GAP, SIDE + 2 * GAP), panels, strict=True):
            pen.text((left, top), title, QUIET, font(14))
            picture.paste(_enlarged(colours), (left, top + TITLE))
    return as_png(picture)


def _as_colours(values: Doubles) -> Doubles:
    """Three channels are taken for a colour. Any others are averaged into grey."""
    values = np.nan_to_num(values)  # a what-if's hidden values
    if values.shape[2] != 3:
        values = values.mean(2, keepdims=True).repeat(3, 2)
    return np.asarray(255 * (values - values.min()) / (np.ptp(values) or 1))


def _enlarged(colours: Doubles) -> Image.Image:
    height, width = colours.shape[:2]
    size = [max(1, length * SIDE // max(height, width)) for length in (width, height)]
    return Image.fromarray(colours.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
