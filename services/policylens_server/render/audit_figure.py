"""Frames beside each method's account of them, as in Figure 4 of Ji et al."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from policylens.v1.inference_pb2 import Explanation
from policylens.v1.models_pb2 import Model
from policylens_common.display import colour_key
from policylens_common.patches import Pixels
from policylens_server.models.contract import Floats, grid_of
from policylens_server.render.overlay import INK, PAPER, as_png, draw_screen, font

Row = tuple[Pixels, Explanation, Mapping[str, Floats]]
TITLES = {"jacobian": "Jacobian (JSM)", "perturbation": "Perturbation (PSM)", "votes": "Votes"}
WIDTH, GAP, BAND = 240, 10, 36
FOR, AGAINST = (255, 190, 0), (0, 150, 255)


def audit_figure(model: Model, rows: Sequence[Row]) -> bytes:
    methods = [method for method in TITLES if method in rows[0][2]]
    titles = ["Frame", *(TITLES[method] for method in methods), "Concepts"]
    height = model.frame_height * WIDTH // model.frame_width
    size = GAP + len(titles) * (WIDTH + GAP), 3 * BAND + len(rows) * (height + GAP)
    figure = Image.new("RGB", size, PAPER)
    for row, (frame, explanation, maps) in enumerate(rows):
        heated = [_heat(model, frame, maps[method]) for method in methods]
        panels = [Image.fromarray(frame), *heated, draw_screen(model, frame, explanation)]
        for column, panel in enumerate(panels):
            corner = GAP + column * (WIDTH + GAP), BAND + row * (height + GAP)
            figure.paste(panel.resize((WIDTH, height), Image.Resampling.BOX), corner)

    pen = ImageDraw.Draw(figure)
    for column, title in enumerate(titles):
        pen.text((GAP + column * (WIDTH + GAP), 8), title, INK, font(18))
    keys = [
        ("matters, or votes for the action", f"rgb{FOR}"),
        ("votes against it", f"rgb{AGAINST}"),
    ]
    for line, entries in enumerate([keys, colour_key(model)]):
        left, top = float(GAP), size[1] - 2 * BAND + 6 + 30 * line
        for text, colour in entries:
            pen.rectangle((left, top + 2, left + 14, top + 16), colour)
            pen.text((left + 20, top), text, INK, font(15))
            left += 40 + font(15).getlength(text)
    return as_png(figure)


def _heat(model: Model, frame: Pixels, scores: Floats) -> Image.Image:
    heat = grid_of(model).spread(scores / (np.abs(scores).max() or 1))[..., None]
    strength = 0.75 * np.sqrt(np.abs(heat))
    grey = 0.6 * frame.mean(2, keepdims=True)
    mixed = (1 - strength) * grey + strength * np.where(heat > 0, FOR, AGAINST)
    return Image.fromarray(mixed.astype(np.uint8))
