"""The picture of what a config marks: each concept's sprites, and some marked frames."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from policylens.v1.training_pb2 import ConceptReport
from policylens_common.display import COLOURS
from policylens_common.environments import most_varied
from policylens_common.patches import Pixels
from policylens_server.concepts.checks import Marks
from policylens_server.render.overlay import DIMMED, INK, PAPER, QUIET, RULE, as_png, font

SPRITES, FRAMES = 8, 4
FRAME_WIDTH, TILE, NAMES, GAP = 320, 72, 300, 12


def draw_report(marks: Marks, warnings: Sequence[str], config_text: str) -> ConceptReport:
    config = marks.config
    report = ConceptReport(
        config=config_text,
        environment=config.environment.id,
        anchor=config.anchor or "",
        warnings=warnings,
        keep=config.network.keep,
        most_patches=marks.counts.sum(1).max(),
    )
    sprites = [_sprites(marks, number + 1) for number in range(len(config.concepts))]
    for concept, colour, looks, counts in zip(
        config.concepts, COLOURS, sprites, marks.counts.T, strict=False
    ):
        report.concepts.add(
            name=concept.name,
            kind=concept.kind,
            colour=colour,
            sprites=map(as_png, looks),
            presence=(counts > 0).mean(),
            patches=counts.sum() / max(np.count_nonzero(counts), 1),
        )
    frames = [_marked(marks, index) for index in _telling_frames(marks)]
    report.frames.extend(map(as_png, frames))
    report.picture = as_png(_sheet(report, sprites, frames))
    return report


def _sprites(marks: Marks, label: int) -> list[Image.Image]:
    """Its commonest looks, each with a border of what was around it."""
    counts, looks = Counter[bytes](), dict[bytes, Pixels]()
    showing = np.flatnonzero((marks.labels == label).any((1, 2)))
    for index in showing[:: 1 + len(showing) // 100]:
        own, frame = marks.labels[index] == label, marks.frames[index]
        # Grown, the pieces of one sprite join.
        for box in ndimage.find_objects(ndimage.label(ndimage.maximum_filter(own, 3))[0]):
            look = (frame[box] * own[box][..., None]).tobytes() + own[box].tobytes()
            counts[look] += int(own[box].sum())
            looks.setdefault(look, frame[box])
    return [Image.fromarray(looks[look]) for look, _ in counts.most_common(SPRITES)]


def _telling_frames(marks: Marks) -> list[int]:
    """Varied ones, among those that show the most concepts."""
    shown = np.count_nonzero(marks.counts, axis=1)
    fullest = np.flatnonzero(shown >= np.quantile(shown, 0.75))
    picks = most_varied(list(marks.frames[fullest]), min(FRAMES, len(fullest)))
    return [int(fullest[pick]) for pick in picks]


def _marked(marks: Marks, index: int) -> Image.Image:
    """Unmarked patches are dimmed, and marked ones outlined in their concept's colour."""
    grid, patches, frame = marks.grid, marks.patches[index], marks.frames[index]
    lit = np.where(grid.spread(patches > 0)[..., None], frame, np.array(DIMMED, np.uint8)[frame])
    scale = -(-FRAME_WIDTH // grid.width)
    picture = Image.fromarray(lit.repeat(scale, 0).repeat(scale, 1))
    pen, side = ImageDraw.Draw(picture), scale * grid.side
    for place in np.flatnonzero(patches).tolist():
        top, left = (side * cell for cell in divmod(place, grid.columns))
        box = left, top, left + side - 1, top + side - 1
        pen.rectangle(box, outline=COLOURS[patches[place] - 1], width=2)
    return picture


def _sheet(
    report: ConceptReport, sprites: Sequence[Sequence[Image.Image]], frames: Sequence[Image.Image]
) -> Image.Image:
    below = 48 + len(sprites) * (TILE + GAP)
    width = GAP + max(NAMES + SPRITES * (TILE + GAP), len(frames) * (frames[0].width + GAP))
    sheet = Image.new("RGB", (width, below + frames[0].height + GAP), PAPER)
    pen = ImageDraw.Draw(sheet)
    title = f"{report.environment}: up to {report.most_patches} marked patches; K is {report.keep}"
    pen.text((GAP, GAP), title, INK, font(18))
    for row, (concept, looks) in enumerate(zip(report.concepts, sprites, strict=True)):
        top = 48 + row * (TILE + GAP)
        pen.rectangle((GAP, top + 16, GAP + 14, top + 30), outline=concept.colour, width=2)
        pen.text((GAP + 24, top + 13), concept.name[:30], INK, font(17))
        role = "anchor" if concept.name == report.anchor else concept.kind
        seen = f"in {concept.presence:.0%} of frames" if concept.presence else "has no patch"
        pen.text((GAP + 24, top + 38), f"{role}, {seen}", QUIET, font(14))
        for column, look in enumerate(looks):
            left = NAMES + column * (TILE + GAP)
            scale = min(TILE // max(look.size) or TILE / max(look.size), 6)
            size = max(int(scale * look.width), 1), max(int(scale * look.height), 1)
            pen.rectangle((left, top, left + TILE - 1, top + TILE - 1), RULE)
            corner = left + (TILE - size[0]) // 2, top + (TILE - size[1]) // 2
            sheet.paste(look.resize(size, Image.Resampling.NEAREST), corner)
    for column, frame in enumerate(frames):
        sheet.paste(frame, (GAP + column * (frame.width + GAP), below))
    return sheet
