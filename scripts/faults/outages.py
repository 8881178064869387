"""Redis and the store, when they are gone, full or damaged."""

import resource
import signal
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
from redis import Redis
from rig import Rig, eventually, refused
from work import TRACE, Streams, frames, model_file

import policylens
from policylens.v1.summarizer_pb2 import GetTraceRequest
from policylens.v1.summarizer_pb2_grpc import SummarizerServiceStub


def redis_stopped_and_wiped(rig: Rig) -> str:
    redis = rig.redis()
    front = rig.serve("inference", "summarizer", summary_workers=0)
    client = front.client
    trace = client.upload_trace(TRACE).name
    with Streams(client, 4) as streams:
        queued = client.start_summary(trace).name
        with Redis.from_url(rig.environment["POLICYLENS_REDIS"]) as direct:
            eventually(direct.dbsize)
            direct.flushall()
        rig.serve("summarizer")
        client.wait(queued)

        redis.kill_now()
        eventually(lambda: front.metric("redis_down") == 1)
        streams.go_on()
        client.explain("pong", frames()[:4])
        client.summarize(trace)

        rig.redis()
        eventually(lambda: front.metric("redis_down") == 0)
        streams.go_on()
        client.summarize(trace)
    assert len(client.list_summaries()) == 3
    return f"jobs finish when it is wiped, down and back; {streams.replies} frames, none failed"


def store_full(rig: Rig) -> str:
    """A limit on the size of the server's files fails its writes, as a full disk does."""
    server = rig.serve("inference", "summarizer")
    client = server.client
    trace = client.upload_trace(TRACE).name
    room = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    with Streams(client, 2) as streams:
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (100, room[1]))
        with refused("UNAVAILABLE", "cannot keep the upload"):
            client.upload_trace(TRACE)
        with refused("UNAVAILABLE", "cannot write to the store"):
            client.start_summary(trace, request_id="again")
        assert [found.name for found in client.list_traces()] == [trace]
        assert not client.list_jobs()
        assert server.metric("store_errors_total")
        streams.go_on()
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, room)
    client.summarize(trace, request_id="again")
    rig.expect_whole_store()
    return "writes get UNAVAILABLE and leave nothing; reads and streams go on; a retry succeeds"


def store_damaged(rig: Rig) -> str:
    server = rig.serve("inference", "summarizer", summary_workers=0)
    client = server.client
    sound, flipped, cut = (client.upload_trace(TRACE).name for _ in range(3))
    bad_lease, bad_request, bad_outcome = (client.start_summary(sound).name for _ in range(3))
    client.upload_model(model_file(rig, client), "copy")
    for name in (flipped, bad_request, "models/copy@1"):
        (file,) = (rig.store / name).glob("*/*")
        data = bytearray(file.read_bytes())
        data[len(data) // 2] ^= 1
        file.write_bytes(data)
    (rig.store / f"{cut}.json").write_text('{"format": 1, "resou')
    (rig.store / bad_lease / "attempts").mkdir()
    (rig.store / bad_lease / "attempts" / "1").write_bytes(b"\xff")
    (rig.store / bad_outcome / "outcome").write_bytes(b"\xff")
    worker = rig.serve("summarizer")

    client.wait(bad_lease)
    for use in (
        lambda: client.summarize(flipped),
        lambda: client.get_trace(cut),
        lambda: client.explain("copy", frames()[:4]),
        lambda: client.wait(bad_request),
        lambda: client.get_job(bad_outcome),
    ):
        with refused("DATA_LOSS", "damaged"):
            use()
    assert {trace.name for trace in client.list_traces()} == {sound, flipped}
    finding = rig.doctor()
    assert all(name in finding for name in (flipped, cut, bad_request, "copy@1")), finding

    for delete, names in [
        (client.delete_trace, [flipped, cut]),
        (client.delete_job, [bad_request, bad_outcome]),
        (client.delete_model, ["copy"]),
    ]:
        for name in names:
            delete(name)
    rig.expect_whole_store()
    assert worker.poll() is None
    return "DATA_LOSS names each damaged thing, which can be deleted; the rest works"


def store_unreachable(rig: Rig) -> str:
    s3 = rig.start(sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", 0)
    endpoint = s3.logged(r"Running on (http://127.0.0.1:\d+)")[1]
    urllib.request.urlopen(urllib.request.Request(f"{endpoint}/faults", method="PUT")).close()
    rig.environment |= {
        "POLICYLENS_STORE": "s3://faults",
        "AWS_ENDPOINT": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": "faults",
        "AWS_SECRET_ACCESS_KEY": "not-a-secret",
    }
    client = rig.serve("inference", "summarizer").client
    trace = client.upload_trace(TRACE).name

    # The SDK would try again until its own timeout, and hide how soon the server answers.
    plain = SummarizerServiceStub(rig.enter_context(grpc.insecure_channel(client.address)))

    def seconds_to_refuse(_: object = None) -> float:
        started = time.monotonic()
        error = plain.GetTrace.future(GetTraceRequest(name=trace)).exception()
        assert error.code().name == "UNAVAILABLE" and "the store" in error.details(), error
        return time.monotonic() - started

    def answers() -> bool:
        with suppress(policylens.PolicyLensError):
            return bool(client.get_trace(trace))
        return False

    with Streams(client, 4, rate=5) as streams, ThreadPoolExecutor(32) as threads:
        s3.send_signal(signal.SIGSTOP)  # it accepts connections, and says nothing
        hanging, slowest = threads.map(seconds_to_refuse, range(32)), 0.0
        for _ in range(12):
            time.sleep(1)
            started = time.monotonic()
            client.explain("pong", frames()[:4])
            slowest = max(slowest, time.monotonic() - started)
        hung = max(hanging)
        assert slowest < 5 and hung < 40, (slowest, hung)
        s3.send_signal(signal.SIGCONT)
        eventually(answers)
        client.summarize(trace)
        rig.expect_whole_store()

        s3.kill_now()
        gone = seconds_to_refuse()
        assert gone < 15
        client.explain("pong", frames()[:4])
        streams.go_on()
    return (
        f"UNAVAILABLE after {hung:.0f} s if it hangs, {gone:.1f} s if it is gone; "
        f"Explain took at most {slowest:.1f} s, and no frame failed"
    )
