"""Limits on calls, and how calls spread over replicas."""

import queue
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import grpc
import psutil
import pytest
from harness import eventually, refused, serving

import policylens
from policylens.v1.inference_pb2 import StreamExplainRequest
from policylens.v1.inference_pb2_grpc import InferenceServiceStub
from policylens.v1.training_pb2 import UploadAnnotationSetRequest
from policylens.v1.training_pb2_grpc import TrainingServiceStub
from policylens_server.errors import LimitError
from policylens_server.rpc import access, transfer

KEYS = "0123456789abcdef", "fedcba9876543210"


@pytest.fixture(scope="module")
def ageing():
    with serving("inference", max_connection_age_seconds=0.3, max_open_calls=2) as server:
        yield server


@pytest.fixture(scope="module")
def strict():
    keys = " ".join(f"{key}:admin" for key in KEYS)
    options = {"max_requests_per_second": 0.001, "max_message_bytes": 2**20}
    with serving("training", api_keys=keys, **options) as server:
        yield server


@pytest.fixture(scope="module")
def small():
    with serving("inference", max_message_bytes=2**20) as server:
        yield server


def test_the_allowance_refills_at_the_rate_up_to_a_seconds_worth(monkeypatch):
    def calls_allowed_at(now):
        clock.monotonic = lambda: now
        for count in range(100):
            try:
                caller.count_call()
            except LimitError:
                return count
        return None

    monkeypatch.setattr(access, "time", clock := SimpleNamespace(monotonic=lambda: 0))
    caller = access.Caller("key 1", rate=10)
    assert [calls_allowed_at(seconds) for seconds in (0, 0.05, 0.35, 60)] == [10, 0, 3, 10]


def test_each_key_has_its_own_rate_and_messages_their_size(strict):
    with policylens.Client(strict.address, api_key=KEYS[0]) as client:
        client.list_models()
        with refused("RESOURCE_EXHAUSTED", "0.001 calls a second"):
            client.list_models()
    with (
        policylens.Client(strict.address, api_key=KEYS[1]) as client,
        refused("RESOURCE_EXHAUSTED", "1048576"),
    ):
        client.train(config="#" * 2**21)


def outcomes(server, method):
    return re.findall(rf"{method} ([A-Z_]+) in", server.log.read_text())


@pytest.mark.parametrize("method", ["Explain", "StreamMany", "ReadEpisode"])
def test_a_bad_message_is_logged_as_one(small, method):
    with grpc.insecure_channel(small.address) as channel:
        call = channel.stream_stream(f"/policylens.v1.InferenceService/{method}")
        answers = []
        for message in (b"\xff\xff", bytes(2**20 + 1), bytes(4 * 2**20)):
            with pytest.raises(grpc.RpcError) as caught:
                list(call(iter([message])))
            answers.append(caught.value.code().name)
            eventually(lambda: len(outcomes(small, method)) == len(answers))
    assert answers == ["INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "RESOURCE_EXHAUSTED"]
    assert outcomes(small, method) == ["INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "CANCELLED"]
    assert "Traceback" not in small.log.read_text()


@pytest.mark.parametrize("unread", [0, 1500])
def test_a_caller_that_hangs_up_is_no_fault(small, unread):
    """With replies unread, the server is in the middle of a write."""
    before, requests = outcomes(small, "StreamExplain"), queue.SimpleQueue()
    narrow = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
    with grpc.insecure_channel(small.address, narrow) as channel:
        call = InferenceServiceStub(channel).StreamExplain(iter(requests.get, None))
        for _ in range(1 + unread):
            requests.put(StreamExplainRequest(model="pong"))
        next(call)
        eventually(lambda: psutil.Process(small.pid).cpu_percent(0.1) == 0)
        call.cancel()
        requests.put(None)
        eventually(lambda: outcomes(small, "StreamExplain") != before)
    assert outcomes(small, "StreamExplain") == [*before, "CANCELLED"]
    assert "Traceback" not in small.log.read_text()


def test_an_old_connection_is_replaced_and_its_stream_goes_on(ageing, frame):
    def connections():
        found = psutil.Process(ageing.pid).net_connections()
        return {connection.raddr for connection in found if connection.raddr}

    with policylens.Client(ageing.address) as client, client.stream("pong") as stream:
        stream.explain(frame)
        first = connections()
        eventually(lambda: client.list_models() and connections() - first)
        time.sleep(0.5)
        assert stream.explain(frame).action_name


def test_open_calls_are_limited(ageing, frame):
    def admitted():
        with suppress(policylens.PolicyLensError):
            return client.list_models()

    with policylens.Client(ageing.address) as client:
        with client.stream("pong") as first:
            first.explain(frame)
            eventually(admitted)  # so any earlier test's stream has gone
            with client.stream("pong") as second:
                second.explain(frame)
                with refused("RESOURCE_EXHAUSTED", "2 open calls"):
                    client.list_models()
        eventually(admitted)


def test_calls_take_turns_over_the_addresses_of_a_name(ageing, strict):
    def outcome():
        try:
            client.get_model("absent")
        except policylens.PolicyLensError as error:
            return error.code.name

    with policylens.Client(f"ipv4:{ageing.address},{strict.address}") as client:
        eventually(lambda: {outcome(), outcome()} == {"NOT_FOUND", "UNAUTHENTICATED"})


def test_a_stalled_upload_holds_a_place_until_it_is_dropped(client, monkeypatch):
    def upload(_):
        waiting = queue.SimpleQueue()
        waiting.put(UploadAnnotationSetRequest(size_bytes=10, chunk=b"half"))
        try:
            TrainingServiceStub(client.channel).UploadAnnotationSet(iter(waiting.get, None))
        except policylens.PolicyLensError as error:
            return error.message
        finally:
            waiting.put(None)

    monkeypatch.setattr(transfer, "MAX_SILENCE_SECONDS", 2)
    monkeypatch.setattr(transfer, "_places", transfer.threading.Semaphore(1))
    with ThreadPoolExecutor() as threads:
        full, stalled = sorted(threads.map(upload, range(2)))
    assert "uploads at a time" in full and "stalled" in stalled
    assert transfer._places.acquire(timeout=60)


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/x", "a\\b", "a%2Fb", "a\0", ".", "a" * 64])
def test_names_cannot_leave_the_store(client, name):
    for call in (
        client.get_model,
        client.delete_model,
        client.get_job,
        client.delete_job,
        client.delete_trace,
        client.get_summary,
        client.delete_summary,
        client.delete_annotations,
        lambda name: client.train("pong", name=name),
    ):
        with refused("INVALID_ARGUMENT", "not a valid"):
            call(name)
    with refused("NOT_FOUND", "has no file"):
        client.download_model("pong", name)
