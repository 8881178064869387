import json
import subprocess
import sys
from pathlib import Path

import pytest
from harness import refused

from policylens.v1.jobs_pb2 import Job
from policylens_server.storage.collection import Collection
from policylens_server.storage.store import Store

SCRIPT = Path(__file__).parents[2] / "scripts" / "faults"


@pytest.mark.ci
def test_the_quick_scenarios():
    result = subprocess.run([sys.executable, SCRIPT, "quick"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_create_whose_reply_was_lost_keeps_its_files(tmp_path):
    class Retrying(Store):
        def create(self, key, data):
            super().create(key, data)
            return super().create(key, data)

    collection = Collection(Retrying(tmp_path), "jobs", "job", Job)
    assert collection.create("one", Job(), {"file": b"first"})
    assert not collection.create("one", Job(), {"file": b"second"})
    assert collection.read("one", "file") == b"first"


@pytest.mark.parametrize(
    "damage",
    [
        {"resource": None},
        {"resource": "x"},
        {"resource": {"stepCount": "x"}},
        {"sha256": 1},
        {"folder": "../.."},
    ],
)
def test_a_manifest_that_still_parses_can_be_damaged(client, store, trace, damage):
    name = client.upload_trace(trace).name
    manifest = store / f"{name}.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | damage))
    with refused("DATA_LOSS", "damaged"):
        client.summarize(name)
    client.delete_trace(name)
