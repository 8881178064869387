"""Batches, audits and videos cannot keep each other out."""

import queue
import threading
from contextlib import ExitStack

import grpc
import pytest
from footage import footage
from harness import eventually, refused

from policylens._frames import DeltaEncoder
from policylens.v1 import inference_pb2 as api
from policylens.v1.inference_pb2_grpc import InferenceServiceStub
from policylens_server.inference import recorded, render_episode, servicer
from policylens_server.rpc import transfer


def silent_video(client, stack, *messages):
    """Opens a RenderEpisode call that sends these messages, and then nothing."""
    channel = stack.enter_context(grpc.insecure_channel(client.address))
    requests = queue.SimpleQueue()
    stack.callback(requests.put, None)
    for message in messages:
        requests.put(message)
    call = InferenceServiceStub(channel).RenderEpisode(iter(requests.get, None))
    stack.callback(call.cancel)
    return call


def test_silent_videos_keep_nobody_out_and_are_dropped(client, monkeypatch):
    opened, header = [], api.RenderEpisodeRequest(header=api.EpisodeHeader(model="pong"))
    monkeypatch.setattr(render_episode, "EpisodeRenderer", lambda *given: opened.append(given))
    with ExitStack() as stack:
        for sent in [(), (header,)] * 8:
            silent_video(client, stack, *sent)
        eventually(lambda: len(opened) == 8)
        assert len(client.explain_episode("pong", footage()[:3])) == 3
        monkeypatch.setattr(transfer, "MAX_SILENCE_SECONDS", 0.05)
        with pytest.raises(grpc.RpcError, match="stalled"):
            next(silent_video(client, stack, header))


@pytest.mark.ci
def test_batches_that_time_out_stop_and_never_have_more_than_their_threads(client, monkeypatch):
    client.explain("pong", footage()[:1], first=True)
    read, release, real = [], threading.Event(), recorded.naming

    def stuck(*arguments):
        read.append(arguments[0])
        release.wait(60)
        return real(*arguments)

    monkeypatch.setattr(recorded, "naming", stuck)
    request = api.BatchExplainRequest(
        model="pong", frames=map(DeltaEncoder().encode, footage()[:3])
    )
    stub = InferenceServiceStub(client.channel)
    for _ in range(2 * servicer.LONG_CALL_THREADS):
        with refused("DEADLINE_EXCEEDED", None):
            stub.BatchExplain(request, timeout=0.1)
    assert 0 < len(read) <= servicer.LONG_CALL_THREADS
    threading.Event().wait(0.2)  # for the server to see the last deadline pass
    release.set()
    assert len(stub.BatchExplain(request).explanations) == 3
    assert read.count("frames[2]") == 1  # only that one got to its last frame
