"""What earlier releases stored opens whole. scripts/write_store.py wrote each folder."""

import json
import shutil
from pathlib import Path

import pytest
from pytest import approx
from toy import atari_run

import policylens
from policylens_server.configs.library import parse_config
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
        made = [job.result for job in client.list_jobs()]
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

    run = atari_run(config)
    run.restore(Checkpoints(Store(store), Path(expected["training_job"]).name).latest().state)
    assert run.steps == 32
