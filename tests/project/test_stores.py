"""What earlier releases stored opens whole. scripts/write_store.py wrote each folder."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import Mock

import pytest
from harness import eventually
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

STORES = Path(__file__).with_name("stores")


@contextmanager
def opened(release, store):
    """A client of a server on a copy of the release's store, and what that release found there."""
    shutil.copytree(release / "store", store)
    with (
        private_server(Settings(store=str(store), checkpoint_seconds=0)) as address,
        policylens.Client(address) as client,
    ):
        yield client, json.loads((release / "expected.json").read_text())


@pytest.mark.parametrize("release", sorted(STORES.iterdir()), ids=lambda p: p.name)
def test_a_released_store_opens(release, tmp_path):
    store = tmp_path / "store"
    with opened(release, store) as (client, expected):
        made = [job.result for job in client.list_jobs() if job.result]
        reports = [expected[kind] for kind in ("summary", "diagnosis") if kind in expected]
        assert made == ["models/kept@1", *reports]
        frame = (release / "frame.png").read_bytes()
        assert client.explain("kept", frame, first=True).logits == approx(
            expected["logits"], abs=1e-5
        )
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


def test_released_imports_and_diagnoses_open(tmp_path):
    release = STORES / "43a6994"
    with opened(release, tmp_path / "store") as (client, expected):
        observations = {"vector": expected["state"], "pixels": (release / "frame.png").read_bytes()}
        for name, observation in observations.items():
            e = client.explain(name, observation, first=True, reasons=True)
            assert e.logits == approx(expected[f"{name}_logits"], abs=1e-4)
            assert e.bias + e.concept_votes.sum(0) == approx(e.logits, abs=1e-4)
            assert e.sentence
        shares = [one.share for one in client.reliance("vector", decisions=20).concepts]
        assert len(shares) == 2 and sum(shares) == approx(1)

        diagnosis = client.get_diagnosis(expected["diagnosis"])
        assert [finding.label for finding in diagnosis.findings] == expected["findings"] != []
        for format in ("text", "html"):
            assert expected["findings"][0] in diagnosis.render(format).decode().lower()


@pytest.mark.ci
def test_a_revision_1_model_trains_further_and_the_job_outlives_it(tmp_path):
    release, store = STORES / "0.1.0", tmp_path / "store"
    with opened(release, store) as (client, expected):
        job = client.train(
            base_model="kept", name="further", steps=96, annotations=expected["annotation_set"]
        ).name
        checkpoints = Checkpoints(Store(store), Path(job).name)
        eventually(checkpoints.latest)
        client.cancel_job(job)
        client.delete_model("kept")
        model = client.get_model(client.wait(client.resume_training(job).name))
        config = parse_config(client.download_model("further", "config.yaml").decode())
        assert (model.steps, model.history, config.network.revision) == (32 + 96, 2, 1)
        e = client.explain("further", [(release / "frame.png").read_bytes()] * 2, first=True)
        assert e.bias + e.concept_votes.sum(0) == approx(e.logits, abs=1e-5)
