"""The SDK's deadlines, retries and pings."""

import asyncio
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest
from footage import footage
from harness import refused, serving

import policylens
from policylens.v1 import models_pb2, models_pb2_grpc
from policylens.v1.inference_pb2 import Explanation, StreamExplainRequest
from policylens.v1.inference_pb2_grpc import (
    InferenceServiceServicer,
    InferenceServiceStub,
    add_InferenceServiceServicer_to_server,
)

TIMEOUT = 2


@pytest.fixture(scope="module")
def server():
    with serving("inference") as server:
        with policylens.Client(server.address) as client:
            client.explain(
                "pong", footage()[0], first=True
            )  # loads the model, which may take a while
        yield server


@contextmanager
def frozen(server):
    server.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.send_signal(signal.SIGCONT)


@pytest.mark.ci
def test_a_frozen_server_is_given_up_on_but_a_paused_game_is_not(server):
    first, second = footage()[:2]
    with policylens.Client(server.address, timeout=TIMEOUT) as client:
        stream, paused = client.stream("pong"), client.stream("pong")
        stream.explain(first), paused.explain(first)
        with frozen(server):
            for call in (lambda: stream.explain(second), client.list_models):
                with refused("DEADLINE_EXCEEDED", "did not answer in time"):
                    call()
        with refused("FAILED_PRECONDITION", "the stream has ended"):
            stream.explain(second)
        assert (
            paused.explain(second).action
            == client.explain("pong", [first, second], first=True).action
        )


def test_an_asyncio_client_gives_up_too(server):
    async def play():
        async with policylens.AsyncClient(server.address, timeout=TIMEOUT) as client:
            stream, frame = client.stream("pong"), footage()[0]
            await stream.explain(frame)
            with frozen(server):
                calls = stream.explain(frame), client.explain("pong", frame, first=True)
                return await asyncio.gather(*calls, return_exceptions=True)

    assert [error.code.name for error in asyncio.run(play())] == ["DEADLINE_EXCEEDED"] * 2


def test_a_stub_may_wait_for_its_own_next_request(server):
    def slow_requests():
        time.sleep(1.3 * TIMEOUT)
        yield StreamExplainRequest(model="pong")

    with policylens.Client(server.address, timeout=TIMEOUT) as client:
        assert len(list(InferenceServiceStub(client.channel).StreamExplain(slow_requests()))) == 1


def test_only_calls_that_change_nothing_are_tried_again():
    calls = []

    class Flaky(models_pb2_grpc.ModelServiceServicer):
        def GetModel(self, request, context):
            calls.append(request.name)
            if calls.count(request.name) < 3:
                context.abort(grpc.StatusCode.UNAVAILABLE, "restarting")
            return models_pb2.Model(name=request.name)

        DeleteModel = GetModel

    server = grpc.server(ThreadPoolExecutor(1))
    models_pb2_grpc.add_ModelServiceServicer_to_server(Flaky(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with policylens.Client(f"127.0.0.1:{port}") as client:
        assert client.get_model("got").name == "got"
        with refused("UNAVAILABLE", "restarting"):
            client.delete_model("deleted")
    server.stop(None)
    assert calls == ["got"] * 3 + ["deleted"]


def test_a_call_with_a_whole_history_of_frames_is_tried_again():
    sizes = []

    class Flaky(InferenceServiceServicer):
        def Explain(self, request, context):
            sizes.append(len(request.frames))
            if len(sizes) < 3:
                context.abort(grpc.StatusCode.UNAVAILABLE, "restarting")
            return Explanation(action=2)

    server = grpc.server(ThreadPoolExecutor(1))
    add_InferenceServiceServicer_to_server(Flaky(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with policylens.Client(f"127.0.0.1:{port}") as client:
        assert client.explain("pong", footage()[:16]).action == 2
    server.stop(None)
    assert sizes == [16] * 3


@pytest.mark.ci
def test_the_server_accepts_frequent_pings(server):
    options = [("grpc.keepalive_time_ms", 6000), ("grpc.http2.max_pings_without_data", 0)]

    def requests():
        time.sleep(40)  # with the default settings, the server hangs up after about 33 s
        yield StreamExplainRequest(model="pong")

    with grpc.insecure_channel(server.address, options) as channel:
        assert len(list(InferenceServiceStub(channel).StreamExplain(requests()))) == 1


@pytest.mark.parametrize("text", ["soon", "-1", "nan"])
def test_a_bad_timeout_is_refused(monkeypatch, text):
    monkeypatch.setenv("POLICYLENS_TIMEOUT", text)
    with refused("INVALID_ARGUMENT", f"a timeout is .* not '{text}'"):
        policylens.Client()
