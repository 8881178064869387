"""A frame with its concepts marked, beside a legend that shows each concept's vote."""

import io
import math
import textwrap
from functools import cache, lru_cache

from PIL import Image, ImageDraw, ImageFont

from policylens.v1.inference_pb2 import Explanation
from policylens.v1.models_pb2 import Model
from policylens_common.display import (
    colour_key,
    marked_patches,
    name_pair,
    vote_decimals,
    vote_text,
)
from policylens_common.patches import Pixels

HEIGHT, PANEL = 630, 340  # a frame is enlarged by the whole number that comes nearest
PAPER, INK, QUIET, RULE = "#141922", "#f2f4f8", "#9aa4b5", "#394354"
DIMMED = [round(0.7 * level) for level in range(256)] * 3
# Pillow would hand each picture's memory back to the system, and fault it in again for the next.
Image.core.set_blocks_max(8)
FULL_BAR = 30  # the margin, in logits, that fills a bar
SCT_WORDS = (
    "Bias (on every frame)",
    "Outlined patches made this decision.",
    "Dimmed ones were masked.",
)
IMPORTED_WORDS = (
    "Bias (the emptied screen)",
    "Votes come from hiding the outlined patches.",
    "What is dimmed counts in the bias.",
)


def overlay_png(model: Model, frame: Pixels, explanation: Explanation) -> bytes:
    return as_png(draw_overlay(model, frame, explanation))


def as_png(picture: Image.Image) -> bytes:
    png = io.BytesIO()
    picture.save(png, "PNG", compress_level=3)
    return png.getvalue()


def draw_overlay(
    model: Model, frame: Pixels, explanation: Explanation, caption: str = ""
) -> Image.Image:
    """`explanation` needs its action, patches and reasons."""
    screen = draw_screen(model, frame, explanation)
    width, height = screen.width + PANEL, max(screen.height, HEIGHT)
    picture = Image.new("RGB", (width + width % 2, height + height % 2), PAPER)  # as H.264 needs
    picture.paste(screen, (0, (height - screen.height) // 2))
    _draw_panel(picture, screen.width + 20, model, explanation, caption)
    return picture


def draw_screen(model: Model, frame: Pixels, explanation: Explanation) -> Image.Image:
    """Masked patches are dimmed, and kept ones outlined in their concept's colour."""
    plain = Image.fromarray(frame)
    lit, side, key = plain.point(DIMMED), model.patch_size, colour_key(model)
    shown = [
        (side * (place % model.columns), side * (place // model.columns), key[concept][1])
        for place, concept in marked_patches(model, explanation)
    ]
    for left, top, _ in shown:
        lit.paste(plain.crop((left, top, left + side, top + side)), (left, top))
    scale = max(1, round(HEIGHT / max(lit.size)))
    screen = lit.resize((scale * lit.width, scale * lit.height), Image.Resampling.NEAREST)
    pen, last = ImageDraw.Draw(screen), scale * side - 1
    for left, top, colour in shown:
        box = (scale * left, scale * top, scale * left + last, scale * top + last)
        pen.rectangle(box, outline=colour, width=2)
    return screen


def _draw_panel(
    picture: Image.Image, left: int, model: Model, explanation: Explanation, caption: str
) -> None:
    pen, reasons, right = ImageDraw.Draw(picture), explanation.reasons, picture.width - 20
    action, foil = name_pair(model, explanation.action, reasons.foil)

    def write(text: str, x: int, y: int, size: int, colour: str, from_right: bool = False) -> None:
        letters = _letters(text, size)
        picture.paste(colour, (x - letters.width if from_right else x, y), letters)

    write(action, left, 16, 32, INK)
    rest = reasons.sentence.removeprefix(action).strip()
    size, lines = 16, textwrap.wrap(rest, 38)
    if len(lines) > 5:
        size, lines = 12, textwrap.wrap(rest, 52, max_lines=6, placeholder="...")
    for line, text in enumerate(lines):
        write(text, left, 60 + (size + 4) * line, size, INK)

    rows = [(*key, m) for key, m in zip(colour_key(model), reasons.concept_margins, strict=True)]
    bias, *legend = IMPORTED_WORDS if model.HasField("imported") else SCT_WORDS
    rows.append((bias, QUIET, reasons.bias_margin))
    decimals = vote_decimals(margin for *_, margin in rows)
    middle, top, pitch = (left + right) // 2, 190, min(56, (picture.height - 260) // len(rows))
    write(f"for {foil}", middle - 8, top - 28, 14, QUIET, from_right=True)
    write(f"for {action}", middle + 8, top - 28, 14, QUIET)
    pen.line((middle, top - 28, middle, top - 12), QUIET)
    for name, colour, margin in rows:
        pen.rectangle((left, top + 3, left + 13, top + 16), outline=colour, width=2)
        write(name[:26], left + 22, top, 16, INK)
        write(vote_text(margin, decimals), right, top, 16, INK, from_right=True)
        bar = top + 23, top + max(25, pitch - 20)
        reach = round((right - middle) * max(-1, min(1, math.asinh(margin) / math.asinh(FULL_BAR))))
        pen.rectangle((left, bar[0], right, bar[1]), RULE)
        pen.rectangle((middle + min(reach, 0), bar[0], middle + max(reach, 0), bar[1]), colour)
        top += pitch
    write(legend[0], left, picture.height - 68, 14, QUIET)
    write(legend[1], left, picture.height - 50, 14, QUIET)
    pen.text((left, picture.height - 27), caption, INK, font(14))  # it never repeats


@lru_cache(maxsize=4096)
def _letters(text: str, size: int) -> Image.Image:
    """Setting text is the slowest part of a frame, and most of it repeats."""
    letters = Image.new("L", (1 + round(font(size).getlength(text)), round(1.3 * size)))
    ImageDraw.Draw(letters).text((0, 0), text, 255, font(size))
    return letters


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
