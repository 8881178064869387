"""Whatever a zip holds, the annotation reader gives sound boxes or a refusal."""

import copy
import io
import json
import os
import random
import zipfile

import numpy as np
import pytest
from PIL import Image

from policylens_server.concepts.coco import read_coco
from policylens_server.errors import InvalidInputError, LimitError

RUNS = int(os.environ.get("FUZZ_RUNS", "300"))
COCO = {
    "images": [{"id": 1, "file_name": "images/a.png"}, {"id": 2, "file_name": "b.png"}],
    "categories": [{"id": 1, "name": "Ball"}, {"id": 2, "name": "Player"}],
    "annotations": [
        {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3.5, 4]},
        {"image_id": 2, "category_id": 2, "bbox": [0, 0, 16, 21]},
    ],
}
NUMBERS = [0, 1, 2, -1, -0.4, 1e-9, 0.2, 16, 16.2, 21.3, 1e308, 10**400, float("nan"), float("inf")]
TEXTS = ["", " ", ".", "/", "b.png", "../a.png", "C:\\a.png", "%00", "\0", "\ud800", "x" * 5000]
ODD = [*NUMBERS, *TEXTS, None, True, [], {}, [[]], [1, 2, 3], {"id": 1}]


def png(mode="RGB", size=(16, 21)):
    data = io.BytesIO()
    Image.new(mode, size).save(data, "PNG")
    return data.getvalue()


def members(coco=COCO):
    return {"result.json": json.dumps(coco).encode(), "images/a.png": png(), "b.png": png()}


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def mangled(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(data))
        piece = chance.choice([b"\0", b"\xff" * 4, chance.randbytes(1), chance.randbytes(2)])
        data[start : start + chance.choice([len(piece), len(piece), 0, 9])] = piece
    return bytes(data)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def odd_values(chance):
    coco = copy.deepcopy(COCO)
    for _ in range(chance.randint(1, 2)):
        parent, key = chance.choice(list(places(coco)))
        parent[key] = copy.deepcopy(chance.choice(ODD))
        if chance.random() < 0.1:
            del parent[key]
    return zipped(members(coco))


def odd_boxes(chance):
    coco = copy.deepcopy(COCO)
    for index in chance.sample(range(4), 2):
        coco["annotations"][0]["bbox"][index] = chance.choice(NUMBERS)
    return zipped(members(coco))


def odd_members(chance):
    files = members()
    name = chance.choice(["a.png", "B.PNG", "x/b.png", "x.json", "d.png/", "", "/", "..", *files])
    modes, sizes = ["1", "L", "P", "LA", "RGBA", "I;16"], [(16, 21), (1, 1), (600, 1)]
    picture = png(chance.choice(modes), chance.choice(sizes))
    files[name] = chance.choice([picture, picture, b"", b"[" * 5000, files["result.json"]])
    return zipped(files)


def mangled_member(chance):
    files = members()
    name = chance.choice(list(files))
    return zipped(files | {name: mangled(files[name], chance)})


def mangled_zip(chance):
    return mangled(zipped(members()), chance)


@pytest.mark.filterwarnings("ignore::UserWarning")  # zipfile's, about the damage
@pytest.mark.parametrize("make", [odd_values, odd_boxes, odd_members, mangled_member, mangled_zip])
def test_fuzz(make, tmp_path):
    path, accepted = tmp_path / "set.zip", 0
    for seed in range(RUNS):
        path.write_bytes(make(random.Random(seed)))
        try:
            drawn = read_coco(path)
        except (InvalidInputError, LimitError):
            continue
        accepted += 1
        count, height, width, channels = drawn.frames.shape
        assert (drawn.frames.dtype, channels) == (np.uint8, 3), seed
        assert {box.frame for box in drawn.boxes} == set(range(count)), seed
        for box in drawn.boxes:
            assert 0 <= box.top < box.bottom <= height and 0 <= box.left < box.right <= width, seed
            assert box.category.encode(), seed  # which the API's messages must be able to hold
    assert 0 < accepted < RUNS
