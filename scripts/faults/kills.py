"""Processes that are killed, or told to stop."""

import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import grpc
import numpy as np
import psutil
import yaml
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from rig import PATIENCE_SECONDS, Rig, Server, eventually, refused
from work import TRACE, Streams, frames, freeze_mid_summary, second_worker

import policylens
from policylens.v1 import models_pb2, summarizer_pb2, training_pb2
from policylens.v1.audit_pb2 import AuditRequest
from policylens.v1.inference_pb2_grpc import InferenceServiceStub

UPLOADS = {
    "summarizer": ("SummarizerService/UploadTrace", summarizer_pb2.UploadTraceRequest),
    "training": ("TrainingService/UploadAnnotationSet", training_pb2.UploadAnnotationSetRequest),
    "inference": ("ModelService/UploadModel", models_pb2.UploadModelRequest),
}
TINY_TRAINING = {
    "environment": {"id": "ALE/Pong-v5"},
    "concepts": [{"name": "Player", "rules": [{"colours": [[92, 186, 92]]}]}],
    "network": {"architecture": "cnn"},
    "guidance": {"frames": 8, "warm_up": 20},
    "ppo": {"environments": 2, "horizon": 8, "minibatches": 1, "epochs": 1},
    "steps": 320,
}


def kill_mid_upload(rig: Rig) -> str:
    for service, (method, request) in UPLOADS.items():
        _kill_halfway_through(rig, rig.serve(service), method, request)
    assert not list(rig.store.rglob("*.json")), "half an upload is visible"

    server, acknowledged = rig.serve("summarizer"), []

    def upload_until_killed() -> None:
        with suppress(policylens.PolicyLensError):
            while True:
                acknowledged.append(server.client.upload_trace(TRACE).name)

    with ThreadPoolExecutor() as threads:
        for _ in range(4):
            threads.submit(upload_until_killed)
        eventually(lambda: len(acknowledged) >= 20)
        server.kill_now()
    stored = {trace.name for trace in server.restart().client.list_traces()}
    assert stored >= set(acknowledged), "an acknowledged upload is lost"
    rig.expect_whole_store()
    eventually(lambda: not list((rig.folder / "tmp").glob("*/upload")))  # swept at the restart
    return f"no half upload is visible, and all {len(acknowledged)} acknowledged ones are whole"


def _kill_halfway_through(rig: Rig, server: Server, method: str, request: Any) -> None:
    spooled = set((rig.folder / "tmp").iterdir())

    def parts() -> Iterator[bytes]:
        yield request(size_bytes=2**21, chunk=bytes(2**20)).SerializeToString()
        try:
            eventually(lambda: set((rig.folder / "tmp").iterdir()) - spooled)
        finally:
            server.kill_now()
        threading.Event().wait(PATIENCE_SECONDS)

    with refused("UNAVAILABLE"):
        server.client.channel.stream_unary(f"/policylens.v1.{method}")(parts())


def kill_mid_stream(rig: Rig) -> str:
    server = rig.serve("inference")
    with server.client.stream("pong") as stream:
        before = [stream.explain(frame) for frame in frames()[:8]][-1]
        server.kill_now()
        with refused("UNAVAILABLE"):
            stream.explain(frames()[8])
    server.restart()

    def again() -> policylens.Explanation | None:
        with suppress(policylens.PolicyLensError):
            return server.client.explain("pong", frames()[:8])
        return None

    assert abs(eventually(again).logits - before.logits).max() < 1e-4
    return "the stream fails with UNAVAILABLE; the same client then gets the same answer"


def kill_first_worker(rig: Rig) -> str:
    server = rig.serve("inference", inference_workers=2, shutdown_grace_seconds=PATIENCE_SECONDS)
    second, client = second_worker(rig, server)
    with Streams(client, 4) as streams:
        server.kill_now()
        eventually(lambda: "the first worker has gone" in "".join(server.lines))
        before = streams.replies
        streams.go_on()
        server.restart()
    eventually(lambda: _has_ended(second))
    return f"the second gave {streams.replies - before} more replies, and freed the port meanwhile"


def kill_mid_summary(rig: Rig) -> str:
    server = rig.serve("summarizer", lease_seconds=3, summary_workers=1)
    trace, job = freeze_mid_summary(rig, server)
    server.kill_now()
    client = server.restart().client
    recovered = client.get_summary(client.wait(job)).message
    assert client.get_job(job).attempts >= 2
    assert [summary.name for summary in client.list_summaries()] == [recovered.name]
    assert recovered.nodes == client.summarize(trace).message.nodes
    return "a second attempt makes one summary, equal to an undisturbed one"


def kill_analysis(rig: Rig) -> str:
    server = rig.serve("summarizer")
    client, path = server.client, rig.folder / "wide.npz"
    states = np.random.default_rng(0).normal(size=(10_000, 200))
    np.savez(path, observations=states, actions=(states[:, 0] > 0).astype(int))
    trace = client.upload_trace(path).name

    def start() -> tuple[str, psutil.Process]:
        job = client.start_summary(trace).name
        return job, eventually(psutil.Process(server.pid).children)[0]

    job, child = start()
    child.kill()  # as the kernel does when memory runs out
    with refused("RESOURCE_EXHAUSTED", "memory"):
        client.wait(job)
    client.summarize(TRACE)
    job, child = start()
    client.cancel_job(job)
    eventually(lambda: _has_ended(child))
    _, child = start()
    server.kill_now()
    eventually(lambda: _has_ended(child))
    assert len(list(rig.store.glob("summaries/*.json"))) == 1
    return "a killed child fails only its job; a child ends with its job, and with its server"


def kill_mid_training_and_export(rig: Rig) -> str:
    server = rig.serve("training", lease_seconds=5, checkpoint_seconds=0)
    client, seen, lingered = server.client, [], []
    job = client.train(config=yaml.safe_dump(TINY_TRAINING), name="tiny").name
    checkpoints = rig.store / job / "checkpoints"

    def kill() -> None:
        (trainer,) = psutil.Process(server.pid).children()
        server.kill_now()
        killed = time.monotonic()
        eventually(lambda: _has_ended(trainer))
        lingered.append(time.monotonic() - killed)
        assert not list(rig.store.glob("models/*.json")), "an unfinished model is visible"

    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(client.wait, job, seen.append)
        eventually(lambda: server.metric("job_progress"))
        eventually(lambda: any(news.progress.done >= 96 for news in seen if _training(news)))
        kill()
        newest = max(checkpoints.glob("*.json")).with_suffix("")
        next(newest.rglob("*.safetensors")).write_bytes(b"damaged")
        server = server.restart()
        eventually(lambda: seen[-1].progress.stage == "exporting")
        assert server.metric("running_jobs") == 1
        kill()
        server = server.restart()
        model = waiting.result()
    resumed = min(news.progress.done for news in seen if news.attempts == 2 and _training(news))
    assert resumed > 0, "it started again from nothing"
    assert max(lingered) < 15, "a trainer outlived its worker"
    (stored,) = [found for found in client.list_models() if not found.bundled]
    assert (stored.steps, client.get_job(job).attempts) == (TINY_TRAINING["steps"], 3)
    assert rig.serve("inference").client.explain(model, frames()[:4]).action_name
    rig.expect_whole_store()
    return (
        f"resumed at step {resumed}, past a damaged checkpoint; one model, and one unbroken wait; "
        f"trainers ended within {max(lingered):.1f} s of their workers"
    )


def _training(job: Any) -> bool:
    return bool(job.progress.stage == "training")


def _has_ended(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.status() == psutil.STATUS_ZOMBIE)
    return True


def sigterm_under_load(rig: Rig) -> str:
    server = rig.serve("inference", health_port=0, shutdown_grace_seconds=PATIENCE_SECONDS)
    probes = rig.enter_context(grpc.insecure_channel(server.logged(r"health checks at (\S+)")[1]))

    def health() -> int:
        return int(HealthStub(probes).Check(HealthCheckRequest()).status)

    with Streams(server.client, 16) as streams:
        assert health() == HealthCheckResponse.SERVING
        server.terminate()
        eventually(lambda: health() == HealthCheckResponse.NOT_SERVING)
        before = streams.replies
        streams.go_on()
        with refused("UNAVAILABLE"):
            server.client.list_models()
    assert server.wait(PATIENCE_SECONDS / 2) == 0
    drained = streams.replies - before

    server = rig.serve("inference", shutdown_grace_seconds=1)
    with server.client.stream("pong") as endless:
        endless.explain(frames()[0])
        server.terminate()
        assert server.wait(PATIENCE_SECONDS) == 0
        with refused("UNAVAILABLE"):
            endless.explain(frames()[1])
    return f"16 streams got {drained} more replies, with no error; one past the grace is cut"


def sigterm_after_timeouts(rig: Rig) -> str:
    server = rig.serve("inference", shutdown_grace_seconds=1)
    stub, process = InferenceServiceStub(server.client.channel), psutil.Process(server.pid)
    server.client.explain("pong", frames()[:4])
    audit = AuditRequest(model="pong", decisions=1000)  # minutes of work
    for _ in range(12):
        with refused("DEADLINE_EXCEEDED"):
            list(stub.Audit(audit, timeout=0.3))
    eventually(lambda: process.cpu_percent(0.5) < 5)
    idle = sum(process.cpu_times()[:2])
    assert idle < 30, "the work went on without its callers"

    running = stub.Audit(audit)
    next(running)
    server.terminate()
    started = time.monotonic()
    assert server.wait(20) == 0
    return (
        f"12 abandoned audits stop; with one open, it exits in {time.monotonic() - started:.1f} s"
    )


def sigterm_mid_job(rig: Rig) -> str:
    endless = {"lease_seconds": 10 * PATIENCE_SECONDS, "shutdown_grace_seconds": PATIENCE_SECONDS}
    front, seen = rig.serve("summarizer", summary_workers=0, **endless), []
    worker = rig.serve("summarizer", **endless)
    _, job = freeze_mid_summary(rig, worker)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(front.client.wait, job, seen.append)
        eventually(lambda: seen)
        front.terminate()
        assert front.wait(PATIENCE_SECONDS / 2) == 0
        worker.terminate()
        worker.send_signal(signal.SIGCONT)
        assert worker.wait(PATIENCE_SECONDS / 2) == 0
        front.restart()
        client = worker.restart().client
        eventually(waiting.done)
    assert [summary.name for summary in client.list_summaries()] == [waiting.result()]
    return (
        f"done by attempt {client.get_job(job).attempts}, with no wait for the lease or the grace"
    )
