"""Writes a small store with one of everything, which every later release must open.

python scripts/write_store.py tests/project/stores/VERSION
"""

import json
import sys
import tempfile
from pathlib import Path

from PIL import Image

import policylens
from policylens_cli.play import SAMPLES
from policylens_common.environments import find_game, play_randomly
from policylens_server.serve import private_server
from policylens_server.settings import Settings

CONFIG = """
environment: {id: ALE/Pong-v5}
concepts: [{name: Paddle}]
anchor: Paddle
network: {keep: 4, encoder_width: 4, policy_width: 4}
guidance: {guider_width: 4, warm_up: 20}
ppo: {environments: 2, horizon: 8, minibatches: 2, epochs: 1}
"""


def main(folder: Path) -> None:
    frames = play_randomly(find_game("pong"), seed=0)
    frame = [next(frames) for _ in range(30)][-1]
    settings = Settings(store=str(folder / "store"), checkpoint_seconds=0)
    with (
        tempfile.TemporaryDirectory() as scratch,
        private_server(settings) as address,
        policylens.Client(address) as client,
    ):
        for home in (scratch, folder):
            Image.fromarray(frame).save(Path(home) / "frame.png")
        coco = {
            "images": [{"id": 1, "file_name": "frame.png"}],
            "categories": [{"id": 1, "name": "Paddle"}],
            "annotations": [{"image_id": 1, "category_id": 1, "bbox": [140, 90, 4, 16]}],
        }
        (Path(scratch) / "boxes.json").write_text(json.dumps(coco))
        boxes = client.upload_annotations(scratch).name
        job = client.train(config=CONFIG, name="kept", steps=32, annotations=boxes).name
        client.wait(job)
        # Only a job that has not succeeded keeps checkpoints.
        stopped = client.train(config=CONFIG, steps=16_000, annotations=boxes).name
        for news in client.watch_job(stopped):
            if news.progress.stage == "training" and news.progress.done >= 48:
                client.cancel_job(stopped)
        graph = Path(scratch) / "kept.onnx"
        graph.write_bytes(client.download_model("kept"))
        client.delete_model(f"kept@{client.upload_model(graph, 'kept').version}")

        states = folder / "states.csv"
        states.write_text(
            "".join((SAMPLES / "mountaincar-ppo.csv").read_text().splitlines(True)[:201])
        )
        spec = client.store_predicates(SAMPLES / "mountaincar.yaml", "hills").name
        trace = client.upload_trace(states, request_id="kept")
        summary = client.summarize(trace, predicates=spec, nodes=3)
        expected = {
            "training_job": job,
            "stopped_job": stopped,
            "stopped_steps": int(client.curve(stopped).splitlines()[-1].split(b",")[0]),
            "deleted_version": 2,
            "request_id": "kept",
            "annotation_set": boxes,
            "logits": client.explain("kept", frame).logits.tolist(),
            "summary": summary.name,
            "labels": [node.label for node in summary.nodes],
            "nodes": client.locate(summary, states).nodes,
        }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
