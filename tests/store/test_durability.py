"""Writes reach the disk, conflicts are retried, and leftovers are swept."""

import asyncio
import os
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import eventually

from policylens.v1.jobs_pb2 import Job
from policylens_server.errors import UnavailableError
from policylens_server.scratch import scratch_folder, sweep_scratch
from policylens_server.storage.collection import Collection
from policylens_server.storage.store import Store
from policylens_server.storage.sweep import MIN_AGE_SECONDS, sweep
from policylens_server.threads import ThreadPool


@pytest.mark.parametrize("write", [Store.put, Store.create])
def test_a_file_is_synced_before_it_has_its_name_and_its_folders_after(
    tmp_path, monkeypatch, write
):
    path, synced = tmp_path / "a/b/key", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, path.exists())))
    write(Store(tmp_path), "a/b/key", b"data")
    folders = [(folder.stat().st_ino, True) for folder in list(path.parents)[:3]]
    assert synced == [(path.stat().st_ino, False), *folders]


@pytest.mark.parametrize(
    ("answers", "created"), [([409, 409, 200], True), ([409, 412], False), ([409] * 6, None)]
)
def test_a_conflict_on_s3_means_try_again(monkeypatch, answers, created):
    remaining, given = list(answers), []

    class Bucket(BaseHTTPRequestHandler):
        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            given.append(remaining.pop(0))
            self.answer(given[-1])

        def do_HEAD(self):
            self.answer(200 if given[-1] == 412 else 404)

        def answer(self, status):
            self.send_response(status)
            self.send_header("ETag", '"1"')
            self.send_header("Last-Modified", self.date_time_string())
            self.send_header("Content-Length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Bucket) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        for name in ("AWS_ALLOW_HTTP", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "true")
        try:
            assert Store("s3://bucket").create("key", b"data") is created
        except UnavailableError:
            assert created is None
        server.shutdown()
    assert given == answers


def test_an_upload_whose_caller_has_gone_stores_nothing(tmp_path, just_before):
    collection, pool = Collection(Store(tmp_path), "jobs", "job", Job), ThreadPool(1)
    gone = threading.Event()
    waited = just_before("put", "second", gone.wait)

    async def time_out():
        files = {"first": b"", "second": b""}
        call = asyncio.create_task(pool.run(collection.add, Job(), files))
        await asyncio.to_thread(eventually, lambda: list(tmp_path.rglob("first")))
        call.cancel()
        await asyncio.wait([call])
        gone.set()
        await pool.run(bool)

    asyncio.run(time_out())
    assert waited and not list(tmp_path.iterdir())


def test_the_sweep_takes_old_leftovers_and_nothing_else(client, store, trace, monkeypatch):
    job = client.start_summary(trace(), request_id="kept").name
    summary = client.get_summary(client.wait(job))
    leftovers = {
        "traces/never-finished/0123abcd/steps.npz",
        f"{summary.trace}/0123abcd/steps.npz",
        f"{summary.trace}.json#1",
        f"{job}/checkpoints/000001-000000000016/0123abcd/state.safetensors",
        "jobs/deleted/outcome",
        "pending/training/never-finished",
        f"requests/{'0' * 64}",
    }
    others = {
        "traces/damaged.json",
        "traces/damaged/0123abcd/steps.npz",
        "traces/notes.txt",
        "photos/2020/0123abcd/cat.png",
        "modelVersions/deleted/1",
    }
    kept = set(Store(store).keys()) | others
    for key in leftovers | others:
        (store / key).parent.mkdir(parents=True, exist_ok=True)
        (store / key).touch()
    assert not sweep(Store(store))  # any of them could be a write in progress
    for path in store.rglob("*"):
        os.utime(path, (0, time.time() - MIN_AGE_SECONDS - 1))
    assert not sweep(Store(store))  # or part of a backup that is being restored, with its old times
    later = SimpleNamespace(time=lambda: time.time() + MIN_AGE_SECONDS + 1)
    monkeypatch.setattr("policylens_server.storage.sweep.time", later)
    assert {entry.key for entry in sweep(Store(store))} == leftovers
    assert set(Store(store).keys()) == kept
    assert not (store / "jobs/deleted").exists()


def test_only_the_temporary_folders_of_dead_processes_are_swept(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    script = (
        "from policylens_server.scratch import *\nimport os\nwith scratch_folder(): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    with scratch_folder() as live:
        assert len(list(tmp_path.iterdir())) == 2
        sweep_scratch()
        assert list(Path(tmp_path).iterdir()) == [live]
