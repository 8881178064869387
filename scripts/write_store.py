"""Writes a small store with one of everything, which every later release must open.

python scripts/write_store.py tests/project/stores/RELEASE
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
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
HEADER = '<ir_version: 9, opset_import: ["": 20]> policy '
STATE_POLICY = """(float[n,2] state) => (float[n,3] logits)
<float[2,3] w = {1, 0, -1, -40, 0, 40}> {scores = MatMul(state, w) logits = Tanh(scores)}"""
FRAME_POLICY = """(uint8[n,210,160,3] frames) => (float[n,6] logits)
<int64[2] axes = {1, 2}, float[3,6] w = {1, 0, 0, -1, 0, 0, 0, 1, 0, 0, -1, 0, 0, 0, 1, 0, 0, -1}> {
    pixels = Cast<to=1>(frames) colour = ReduceMean<keepdims=0>(pixels, axes)
    logits = MatMul(colour, w)}"""


def import_policies(
    client: policylens.Client, scratch: Path, states: Path, frame: np.ndarray
) -> dict[str, Any]:
    """One on states, `vector`, and one on frames, `pixels`."""
    for name, text in (("vector", STATE_POLICY), ("pixels", FRAME_POLICY)):
        onnx.save(onnx.parser.parse_model(HEADER + text), scratch / f"{name}.onnx")
    client.import_policy(scratch / "vector.onnx", "vector", states=states)
    client.import_policy(scratch / "pixels.onnx", "pixels", concepts="kept")
    state = [-0.5, 0.01]
    return {
        "state": state,
        "vector_logits": client.explain("vector", state).logits.tolist(),
        "pixels_logits": client.explain("pixels", frame, first=True).logits.tolist(),
    }


def diagnose(client: policylens.Client, scratch: Path) -> dict[str, Any]:
    """An agent that fails whenever it does not brake on ice."""
    rng, rows = np.random.default_rng(0), ["episode,step,ice,action,reward,terminated"]
    for episode in range(40):
        for step in range(8):
            icy = rng.random() < 0.3
            skids = icy and rng.random() < 0.2
            action = "brake" if icy and not skids else "drive"
            ended = skids or step == 7
            rows.append(f"{episode},{step},{icy:d},{action},{-10 if skids else 1},{ended:d}")
            if ended:
                break
    (scratch / "road.csv").write_text("\n".join(rows))
    diagnosis = client.diagnose(scratch / "road.csv", failed="return < 0")
    return {"diagnosis": diagnosis.name, "findings": [one.label for one in diagnosis.findings]}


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
            "logits": client.explain("kept", frame, first=True).logits.tolist(),
            "summary": summary.name,
            "labels": [node.label for node in summary.nodes],
            "nodes": client.locate(summary, states).nodes,
        }
        expected |= import_policies(client, Path(scratch), states, frame)
        expected |= diagnose(client, Path(scratch))
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
