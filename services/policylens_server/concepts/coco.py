"""Reads a zip of PNG frames and COCO boxes, as Label Studio and CVAT export them."""

import json
import math
import re
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from typing import Annotated
from urllib.parse import unquote

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, StringConstraints, ValidationError

from policylens_common.patches import Pixels
from policylens_server.concepts.annotations import Box, Boxes
from policylens_server.envs.png import decode_png
from policylens_server.errors import InvalidInputError, LimitError, naming
from policylens_server.traces.table import composed

MAX_FILES = 20_000
MAX_UNPACKED_BYTES = 512 * 2**20
MAX_JSON_BYTES = 64 * 2**20
MAX_FRAMES = 2000
SLACK = 2  # pixels by which even a small box may reach past the edge


class _Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


class _Image(_Entry):
    id: str
    file_name: str


class _Category(_Entry):
    id: str
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class _Attributes(_Entry):
    rotation: float | None = None  # CVAT's, in degrees about the box's centre


class _Annotation(_Entry):
    image_id: str
    category_id: str
    bbox: tuple[float, float, float, float]  # left, top, width, height
    # Other tools put lists or nothing here.
    attributes: Annotated[
        _Attributes, BeforeValidator(lambda given: given if isinstance(given, dict) else {})
    ] = _Attributes()


class _Coco(_Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def read_coco(path: Path) -> Boxes:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        raise InvalidInputError(
            "the annotations are not a zip, or a damaged or locked one"
        ) from None


def _read(archive: zipfile.ZipFile) -> Boxes:
    members = _members(archive)
    pictures = defaultdict(list)
    for member in members:
        if member.lower().endswith(".png"):
            pictures[_plain_name(member)].append(member)
    documents = {
        member: coco
        for member in members
        if member.lower().endswith(".json") and (coco := _parse(archive, member))
    }
    if not documents:
        raise InvalidInputError("the zip has no COCO file: a .json with images and annotations")

    drawn = defaultdict(list)  # by picture
    for member, coco in documents.items():
        images = {image.id: image.file_name for image in coco.images}
        categories = {category.id: composed(category.name) for category in coco.categories}
        for index, annotation in enumerate(coco.annotations):
            place = f"{member}: annotations[{index}]"
            if annotation.image_id not in images:
                raise InvalidInputError(f"{place}: no image has id {annotation.image_id}")
            if annotation.category_id not in categories:
                raise InvalidInputError(f"{place}: no category has id {annotation.category_id}")
            picture = _find(images[annotation.image_id], pictures)
            drawn[picture].append((place, categories[annotation.category_id], annotation))
    if not drawn:
        raise InvalidInputError("the COCO file has no annotations")
    if len(drawn) > MAX_FRAMES:
        raise LimitError(f"{len(drawn):,} frames have boxes; the limit is {MAX_FRAMES:,}")

    frames: list[Pixels] = []
    boxes = []
    for index, picture in enumerate(sorted(drawn, key=_plain_name)):
        with naming(picture):
            frames.append(decode_png(_unpack(archive, picture, 2**22)))
        if frames[-1].shape != frames[0].shape:
            raise InvalidInputError(f"{picture} is not the same size as the frames before it")
        for place, category, annotation in drawn[picture]:
            edges = _edges(annotation, frames[-1], f"{place} on {picture}")
            boxes.append(Box(index, category, *edges))
    return Boxes(np.stack(frames), boxes, sum(map(len, pictures.values())) - len(frames))


def _members(archive: zipfile.ZipFile) -> list[str]:
    entries = archive.infolist()
    if len(entries) > MAX_FILES:
        raise LimitError(f"the zip has {len(entries):,} files; the limit is {MAX_FILES:,}")
    if (unpacked := sum(entry.file_size for entry in entries)) > MAX_UNPACKED_BYTES:
        raise LimitError(
            f"the zip unpacks to {unpacked:,} bytes; the limit is {MAX_UNPACKED_BYTES:,}"
        )
    for entry in entries:
        path = PureWindowsPath(entry.filename)  # which splits at both kinds of slash
        if path.anchor or ".." in path.parts:
            raise InvalidInputError(f"the zip has an unsafe path: {entry.filename!r}")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # The other methods unpack without regard to the declared size.
            raise InvalidInputError(f"{entry.filename} is not compressed with deflate")
    # macOS adds a `._name` beside each file.
    return [name for name in archive.namelist() if not PureWindowsPath(name).name.startswith("._")]


def _unpack(archive: zipfile.ZipFile, member: str, limit: int) -> bytes:
    size = archive.getinfo(member).file_size
    if size > limit:
        raise LimitError(f"{member} has {size:,} bytes; the limit is {limit:,}")
    with archive.open(member) as file:
        return file.read(size)


def _parse(archive: zipfile.ZipFile, member: str) -> _Coco | None:
    try:
        document = json.loads(_unpack(archive, member, MAX_JSON_BYTES))
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"{member} is not valid JSON: {error}") from None
    if not (isinstance(document, dict) and {"images", "annotations"} & document.keys()):
        return None  # some tools add notes of their own
    try:
        return _Coco.model_validate(document)
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in problem["loc"])
        raise InvalidInputError(f"{member}: {place[1:]}: {problem['msg']}") from None


def _parts(name: str) -> list[str]:
    """Of a path or a URL. Label Studio serves a local file as `/data/local-files/?d=PATH`."""
    path = re.sub(r"(?<=\.png)[?&].*", "", re.sub(r"^.*[?&]d=", "", name), flags=re.IGNORECASE)
    return [part.lower() for part in PureWindowsPath(composed(unquote(path))).parts]


def _plain_name(name: str) -> str:
    """Without folders, or the hash that Label Studio puts in front."""
    return re.sub("^[0-9a-f]{8}(-|__)", "", "".join(_parts(name)[-1:]))


def _find(file_name: str, pictures: dict[str, list[str]]) -> str:
    """The member with this plain name whose path ends most like `file_name`."""

    def likeness(member: str) -> list[bool]:
        pairs = zip(_parts(member)[::-1], _parts(file_name)[::-1], strict=False)
        return ([ours == theirs for ours, theirs in pairs] + [False] * 4)[:4]

    best, *rest = sorted(pictures.get(_plain_name(file_name), [""]), key=likeness, reverse=True)
    if not best:
        raise InvalidInputError(f"{file_name} has annotations, but the zip has no such PNG")
    if rest and likeness(rest[0]) == likeness(best):
        raise InvalidInputError(f"{file_name} could be {best} or {rest[0]}: rename one")
    return best


def _edges(annotation: _Annotation, frame: Pixels, place: str) -> list[int]:
    """The top, bottom, left and right of the pixels that the box overlaps."""
    left, top, width, height = annotation.bbox  # negative sizes, if it was drawn backwards
    box = f"{place}: box {list(annotation.bbox)}"
    if not (width and height):
        raise InvalidInputError(f"{box} has no area")
    angle = math.radians(annotation.attributes.rotation or 0)
    cos, sin = math.cos(angle), math.sin(angle)
    edges = []
    for centre, length, side in (
        (top + height / 2, abs(height * cos) + abs(width * sin), frame.shape[0]),
        (left + width / 2, abs(width * cos) + abs(height * sin), frame.shape[1]),
    ):
        start, stop = centre - length / 2, centre + length / 2
        # Mostly outside, it was drawn on an image of another size.
        if not (max(-start, stop - side) < max(SLACK, length / 2) and length < 2 * side):
            raise InvalidInputError(
                f"{box} lies outside the image, which is "
                f"{frame.shape[1]} wide and {frame.shape[0]} high"
            )
        # Label Studio keeps percentages, so a whole pixel comes back as 9.999999.
        edges += [max(math.floor(round(start, 3)), 0), min(math.ceil(round(stop, 3)), side)]
        if edges[-2] >= edges[-1]:
            raise InvalidInputError(f"{box} covers no pixel of the image")
    return edges
