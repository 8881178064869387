"""What earlier releases stored opens whole. scripts/write_store.py wrote each folder."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
from pytest import approx
from toy import atari_run

import policylens
from policylens.v1.models_pb2 import Model
from policylens_server.configs.library import parse_config
from policylens_server.models.registry import ModelRegistry
from policylens_server.serve import private_server
from policylens_server.settings import Settings
from policylens_server.storage.store import Store
from policylens_server.training.checkpoints import Checkpoints


@pytest.mark.parametrize(
    "release", sorted(Path(__file__).with_name("stores").iterdir()), ids=lambda p: p.name
)
def test_a_released_store_opens(release, tmp_path):
    expected = json.loads((release / "expected.json").read_text())
    store = shutil.copytree(release / "store", tmp_path / "store")
    with (
        private_server(Settings(store=str(store))) as address,
        policylens.Client(address) as client,
    ):
        made = [job.result for job in client.list_jobs() if job.result]
        assert made == ["models/kept@1", expected["summary"]]
        frame = (release / "frame.png").read_bytes()
        assert client.explain("kept", frame).logits == approx(expected["logits"], abs=1e-5)
        assert client.curve("kept") == client.curve(expected["training_job"])
        audit = client.audit("kept", annotations=expected["annotation_set"])
        assert audit.concepts[0].labelled_patches == 2

        summary = client.get_summary(expected["summary"])
        assert [node.label for node in summary.nodes] == expected["labels"]
        assert client.locate(summary.name, release / "states.csv").nodes == expected["nodes"]
        again = client.summarize(summary.trace, predicates="predicateSpecs/hills")
        assert again.step_count == len(expected["nodes"])
        config = parse_config(client.download_model("kept", "config.yaml").decode())
        if request_id := expected.get("request_id"):
            retried = client.upload_trace(release / "states.csv", request_id=request_id)
            assert retried.name == summary.trace

    models = ModelRegistry(Store(store), Mock())
    added = models.register("kept", Model(), {"model.onnx": b""})
    assert added.version == expected.get("deleted_version", 1) + 1

    run = atari_run(config)
    job = Path(expected.get("stopped_job", expected["training_job"])).name
    run.restore(Checkpoints(Store(store), job).latest().state)
    assert run.steps == expected.get("stopped_steps", 32)
