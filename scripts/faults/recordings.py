"""Streams that are being recorded when their server, or its store, fails."""

import resource
import time
from contextlib import suppress

from rig import Rig, Server, eventually, refused
from work import frames, second_worker

import policylens
from policylens_server.storage.traces import UNFINISHED


def kill_mid_recording(rig: Rig) -> str:
    server, answered = rig.serve("inference", "summarizer"), []
    stream = server.client.stream("pong", record="cut short")
    for frame in frames():
        stream.explain(frame)
        answered.append(time.monotonic())
        time.sleep(0.01)
    server.kill_now()
    due = sum(moment < answered[-1] - 1 for moment in answered)
    with suppress(policylens.PolicyLensError):
        stream.close()
    client = server.restart().client
    (trace,) = client.list_traces()
    assert trace.step_count >= due > 0, f"{trace.step_count} of {len(answered)} steps are left"
    assert client.summarize(trace.name).display_name == "cut short"
    rig.expect_whole_store()
    return f"{trace.step_count} of {len(answered)} steps are left, and can be summarized"


def sigterm_mid_recordings(rig: Rig) -> str:
    server = rig.serve("inference", inference_workers=2, shutdown_grace_seconds=1)
    clients = [second_worker(rig, server)[1], server.client]
    streams = [client.stream("pong", record=True) for client in clients for _ in range(8)]
    for frame in frames()[:20]:
        for stream in streams:
            stream.explain(frame)
    server.terminate()
    assert server.wait() == 0
    traces = rig.serve("summarizer").client.list_traces()
    assert [trace.step_count for trace in traces] == [20] * len(streams)
    assert not any(UNFINISHED in trace.notes for trace in traces)
    return f"all {len(streams)} recordings that outlast the grace are stored whole"


def store_full_mid_recording(rig: Rig) -> str:
    server = rig.serve("inference", "summarizer")
    room = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
    _record_while_full(server, room[1])
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, room)
    eventually(lambda: [trace.step_count for trace in server.client.list_traces()] == [20])

    _record_while_full(server, room[1])
    server.terminate()
    assert server.wait() == 1
    eventually(lambda: "1 recording(s) were not stored" in "".join(server.lines))
    return "it is stored once there is room; a server that stops before that exits with 1"


def _record_while_full(server: Server, hard_limit: int) -> None:
    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (100, hard_limit))
    with (
        refused("UNAVAILABLE", "keeps trying"),
        server.client.stream("pong", record=True) as stream,
    ):
        for frame in frames()[:20]:
            stream.explain(frame)
