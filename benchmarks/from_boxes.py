"""Trains Pong from 200 frames of COCO boxes and no colour rules, as a user with an annotator would.

    python benchmarks/from_boxes.py [--steps 900000]

The boxes are rule-labelled: here, colour rules draw them, and training never sees the rules.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import safetensors.torch
from PIL import Image
from pong_config import PONG

from policylens.environments import play
from policylens_cli.connect import connect
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.library import config_text
from policylens_server.configs.schema import Concept
from policylens_server.envs.atari import resolve
from policylens_server.explain.alignment import iou
from policylens_server.sct.learning.guider_trainer import GuiderTrainer
from policylens_server.sct.networks.architectures import section


def command(*arguments: object) -> str:
    line = [sys.executable, "-m", "policylens_cli", *map(str, arguments)]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def draw_boxes(folder: Path) -> None:
    """One for each concept in view, since Pong has one object of each."""
    categories = [{"id": n, "name": name} for n, name in enumerate(PONG.concept_names, 1)]
    coco = {"categories": categories, "images": [], "annotations": []}
    for image, path in enumerate(sorted(folder.glob("*.png"))):
        coco["images"].append({"id": image, "file_name": path.name})
        (labels,) = label_pixels(np.asarray(Image.open(path))[None], PONG.concepts)
        for category in np.unique(labels[labels > 0]).tolist():
            points = np.argwhere(labels == category)[:, ::-1]
            box = [*points.min(0).tolist(), *(np.ptp(points, axis=0) + 1).tolist()]
            coco["annotations"].append({"image_id": image, "category_id": category, "bbox": box})
    (folder / "boxes.json").write_text(json.dumps(coco))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=900_000)
    steps = parser.parse_args().steps
    with tempfile.TemporaryDirectory() as scratch:
        frames, config = Path(scratch) / "frames", Path(scratch) / "pong.yaml"
        command("frames", "pong", "--random", "--out", frames, "--seed", 100)
        draw_boxes(frames)
        bare = [Concept(name=name) for name in PONG.concept_names]
        config.write_text(config_text(PONG.model_copy(update={"concepts": bare})))
        name = command("train", config, "--annotations", frames, "--steps", steps)
    print(command("evaluate", name))

    with connect(None, "inference") as client:
        weights = safetensors.torch.load(client.download_model(name, "weights.safetensors"))
        played = list(islice(play(client, client.get_model(name), 0), 0, None, 20))
    unseen = np.stack([step.frame for step in played])
    grid = PONG.grid(resolve(PONG.environment.id))
    wanted = grid.concepts(label_pixels(unseen, PONG.concepts)) > 0
    trainer = GuiderTrainer(PONG, grid, np.random.default_rng(0))
    trainer.guider.load_state_dict(section(weights, "guider_network"))
    kept = np.stack([step.explanation.mask.ravel() > 0 for step in played])
    print(f"On {len(unseen)} frames of its own play, IoU against the rules:")
    print(f"guider {iou(trainer.guide(unseen) > 0, wanted):.3f}")
    print(f"kept patches {iou(kept, wanted):.3f}")


if __name__ == "__main__":
    main()
