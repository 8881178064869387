"""COCO boxes, as Label Studio and CVAT export them."""

import io
import json
import zipfile

import numpy as np
import pytest
from footage import footage, png
from harness import refused
from tiny import tiny_yaml

from policylens_common.patches import Grid
from policylens_server.concepts.coco import read_coco
from policylens_server.storage.annotation_sets import AnnotationSets
from policylens_server.storage.store import Store

CONCEPTS = ["Player", "Ball", "Opponent"]
# (frame, category, [left, top, width, height]); frame 2 has none.
BOXES = [
    (0, "Ball", [49, 99, 2, 4]),
    (0, "Player", [140, 60, 4, 10]),
    (1, "Opponent", [16, 80, 4, 10]),
]


def export(path, members="images/{}", listed="images/{}", ids=(0, 1, 2), boxes=BOXES, extra=()):
    names = [f"frame-{n:04}.png" for n in range(3)]
    categories = list(dict.fromkeys(category for _, category, _ in boxes))
    coco = {
        "images": [{"id": ids[n], "file_name": listed.format(names[n])} for n in ids],
        "categories": [{"id": ids[n], "name": name} for n, name in enumerate(categories)],
        "annotations": [
            {"image_id": ids[frame], "category_id": ids[categories.index(category)], "bbox": box}
            for frame, category, box in boxes
        ],
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("annotations/result.json", json.dumps(coco))
        for name, frame in zip(names, footage(), strict=False):
            archive.writestr(members.format(name), png(frame))
        for name, data in extra:
            archive.writestr(name, data)
    return path


AS_PERCENTAGES = [(f, c.lower(), [v - 1e-9 for v in box]) for f, c, box in BOXES]


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"members": "images/default/{}", "listed": "{}", "ids": (2, 0, 1)},
        {
            "members": "images/1a2b3c4d-{}",
            "listed": "images\\7\\1a2b3c4d-{}",
            "boxes": AS_PERCENTAGES,
        },
        {"members": "{}", "listed": "/data/upload/1/0f9e8d7c-{}", "extra": [("notes.json", "{}")]},
        {"extra": [("__MACOSX/annotations/._result.json", "\0\5")]},
    ],
    ids=["plain", "CVAT", "Label Studio", "own frames", "macOS"],
)
def test_every_tools_export_gives_the_same_labels(client, store, tmp_path, style):
    stored = client.upload_annotations(export(tmp_path / "set.zip", **style))
    assert (stored.labelled_frames, stored.unlabelled_frames, stored.boxes) == (2, 1, 3)
    arrays = np.load(
        io.BytesIO(AnnotationSets(Store(store)).labels(stored.name, CONCEPTS, Grid(210)))
    )
    assert (arrays["frames"] == footage()[:2]).all()
    labels = Grid(210).concepts(arrays["labels"]).reshape(2, 21, 16)
    marked = {tuple(at): labels[tuple(at)] for at in np.argwhere(labels).tolist()}
    # The ball's box touches four patches.
    assert marked == {(0, 6, 14): 1, (1, 8, 1): 3} | {(0, r, c): 2 for r in (9, 10) for c in (4, 5)}


@pytest.mark.parametrize(
    ("style", "cause"),
    [
        (
            {"boxes": [(0, "Ball", [158, 10, 4, 4])]},
            r"annotations\[0\] on images/frame-0000.*outside",
        ),
        ({"boxes": [(0, "Ball", [10, 10, 0, 4])]}, "no area"),
        ({"boxes": [(0, "Ball", [10, 10])]}, r"annotations\[0\].bbox"),
        ({"boxes": []}, "no annotations"),
        ({"listed": "other-{}"}, "other-frame-0000.png has annotations, but the zip has no such"),
        ({"listed": "{}", "extra": [("more/frame-0000.png", "")]}, "could be .* or .*: rename"),
        ({"members": "../{}"}, "unsafe path"),
        ({"members": "C:\\{}"}, "unsafe path"),
        ({"extra": [("b.json", "{")]}, "b.json is not valid JSON"),
    ],
)
def test_a_bad_set_is_refused_with_its_place(client, tmp_path, style, cause):
    before = client.list_annotations()
    with refused("INVALID_ARGUMENT", cause):
        client.upload_annotations(export(tmp_path / "set.zip", **style))
    assert client.list_annotations() == before


@pytest.mark.parametrize(
    ("boxes", "environment", "cause"),
    [
        ([(0, "Puck", [1, 1, 2, 2])], "ALE/Pong-v5", "category 'Puck' is not one of"),
        (BOXES[:2], "ALE/Pong-v5", "'Opponent' has no box"),
        (BOXES, "ALE/Carnival-v5", "210×160, but.*214×160"),
    ],
)
def test_a_set_that_does_not_fit_the_config_starts_no_job(
    client, tmp_path, boxes, environment, cause
):
    name = client.upload_annotations(export(tmp_path / "set.zip", boxes=boxes)).name
    with refused("INVALID_ARGUMENT", cause):
        client.train(config=tiny_yaml(environment={"id": environment}), annotations=name)


def test_a_retried_upload_is_stored_once(client, tmp_path):
    path = export(tmp_path / "set.zip")
    first, again = (client.upload_annotations(path, request_id="once") for _ in range(2))
    assert first == again


@pytest.mark.ci
def test_the_command_trains_from_a_folder_of_boxes_with_no_colour_rules(command, tmp_path):
    zipfile.ZipFile(export(tmp_path / "set.zip")).extractall(tmp_path / "boxes")
    (tmp_path / "bare.yaml").write_text(tiny_yaml(concepts=[{"name": name} for name in CONCEPTS]))
    assert command("train", "bare.yaml", "--annotations", "boxes", "--name", "boxed") == "boxed@1\n"
    report = json.loads(command("audit", "boxed", "--annotations", "boxes", "--json"))
    assert [concept["labelledPatches"] for concept in report["concepts"]] == [1, 4, 1]


@pytest.mark.parametrize(
    ("box", "name", "edges"),
    [
        ({"bbox": [50, 95, 60, 10], "attributes": {"rotation": 90}}, "", (75, 70, 85, 130)),
        ({"bbox": [50, 50, 10, 10], "attributes": {"rotation": 315}}, "", (47, 47, 63, 63)),
        ({"bbox": [44, 87, -14, -47], "attributes": []}, "", (30, 40, 44, 87)),
        ({"bbox": [-1.2, 40, 15.2, 47]}, "", (0, 40, 14, 87)),
        ({"bbox": [150, 180, 15, 40]}, "", (150, 180, 160, 210)),
        ({"bbox": [1, 2, 3, 4]}, "/data/local-files/?d=run%201%2F%C3%A9.png", (1, 2, 4, 6)),
        ({"bbox": [1, 2, 3, 4]}, "s3://frames/\u00e9.png?signature=a/b", (1, 2, 4, 6)),
    ],
)
def test_boxes_as_people_draw_them(tmp_path, box, name, edges):
    coco = {
        "images": [{"id": 1, "file_name": name or "\u00e9.png"}],
        "categories": [{"id": 1, "name": "Fuse\u0301e"}],
        "annotations": [{"image_id": 1, "category_id": 1, **box}],
    }
    with zipfile.ZipFile(path := tmp_path / "set.zip", "w") as archive:
        archive.writestr("result.json", json.dumps(coco))
        archive.writestr("images/e\u0301.png", png(footage()[0]))
    (read,) = read_coco(path).boxes
    assert (read.left, read.top, read.right, read.bottom) == edges
    assert read.category == "Fus\u00e9e"
