"""Several processes on one port act as one server."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import Command, eventually, measured, refused, serving
from policies import linear, write_trace

import policylens
from policylens_server.errors import PreconditionError
from policylens_server.rpc.shared_port import reserve

pytestmark = pytest.mark.ci
STREAM = "policylens.v1.InferenceService/StreamExplain"


def listens(process, server):
    port = int(server.address.split(":")[1])
    return any(c.laddr.port == port and c.status == "LISTEN" for c in process.net_connections())


def workers_of(server):
    """Those that listen on its port, the first one first."""
    first = psutil.Process(server.pid)
    return [process for process in [first, *first.children()] if listens(process, server)]


def a_client_of_each(server, stack):
    """The kernel chooses who gets a connection, so this connects until all have one."""
    workers, clients = workers_of(server), {}

    def callers(worker):
        return {c.raddr for c in worker.net_connections() if c.status == "ESTABLISHED"}

    def connect():
        before = [callers(worker) for worker in workers]
        client = stack.enter_context(policylens.Client(server.address))
        client.get_model("pong")
        for number, worker in enumerate(workers):
            if callers(worker) - before[number]:
                clients[number] = client
        return len(clients) == len(workers)

    eventually(connect)
    return [clients[number] for number in range(len(workers))]


@pytest.fixture(scope="module")
def three(store):
    with serving("--workers", 3, store=store, metrics_port=0) as server, ExitStack() as stack:
        server.clients = a_client_of_each(server, stack)
        yield server


def test_metrics_are_the_sum_of_all(three, frame):
    assert len(three.clients) == 3
    with ExitStack() as stack:
        for count, client in enumerate(three.clients, start=1):
            stream = stack.enter_context(client.stream("pong"))
            for _ in range(count):
                stream.explain(frame)
        eventually(lambda: measured(three, "frame_seconds_count") == 1 + 2 + 3)
        assert measured(three, "frame_seconds_bucket", le="+Inf") == 6
        assert measured(three, "open_calls", method=STREAM) == 3
    assert measured(three, "provider", device="cpu") == 1


def test_all_hear_of_a_new_version_before_they_would_look_again(three, tmp_path):
    trace = write_trace(tmp_path / "t.csv", [[0, 1], [1, 0]])
    policy = linear(tmp_path / "p.onnx", [[1, 0], [0, 1]])
    three.clients[1].import_policy(policy, "mine", states=trace)
    three.clients[1].import_policy(policy, "mine", states=trace)

    def versions():
        return {client.explain("mine", [0, 1]).model_version for client in three.clients}

    assert versions() == {2}
    three.clients[1].delete_model("mine@2")
    eventually(lambda: versions() == {1}, seconds=1)  # a name is trusted for 2 s


def test_a_job_can_be_started_and_watched_through_any(three, trace):
    job = three.clients[1].start_summary(trace).name
    three.clients[2].wait(job)
    eventually(lambda: measured(three, "jobs_ended_total", state="succeeded") == 1)


def test_a_second_server_cannot_slip_onto_the_port(three, tmp_path):
    port = three.address.split(":")[1]
    assert "is the port in use?" in Command(tmp_path).fails("serve", "--workers", 2, "--port", port)


def test_a_port_is_reserved_while_the_workers_start():
    with reserve("127.0.0.1", 0) as first, pytest.raises(PreconditionError, match="in use"):
        reserve(*first.getsockname())


def test_another_server_on_the_port_gets_no_call(three):
    other = grpc.server(ThreadPoolExecutor(1))  # it would answer UNIMPLEMENTED
    other.add_insecure_port(three.address)
    other.start()
    try:
        for _ in range(40):  # a quarter would reach it
            own_connection = [("grpc.use_local_subchannel_pool", 1)]
            with grpc.insecure_channel(three.address, own_connection) as channel:
                health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    finally:
        other.stop(None)


def test_all_drain_together(tmp_path, frame):
    with (
        serving("inference", "--workers", 2, store=tmp_path, health_port=0) as server,
        ExitStack() as stack,
    ):
        workers = workers_of(server)
        probes = re.search(r"health checks at (\S+)", server.log.read_text())[1]
        health = health_pb2_grpc.HealthStub(stack.enter_context(grpc.insecure_channel(probes)))
        first, second = (client.stream("pong") for client in a_client_of_each(server, stack))
        first.explain(frame), second.explain(frame)

        server.send_signal(signal.SIGTERM)
        eventually(lambda: not workers_of(server))
        status = health.Check(health_pb2.HealthCheckRequest()).status
        assert status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert first.explain(frame).action == second.explain(frame).action
        first.close()
        second.explain(frame)
        assert server.poll() is None
        second.close()
        assert server.wait(30) == 0
        assert not any(worker.is_running() for worker in workers)


@pytest.mark.parametrize("killed", [0, 1])
def test_the_death_of_one_drains_the_others(tmp_path, frame, killed):
    with serving("inference", "--workers", 2, store=tmp_path) as server, ExitStack() as stack:
        workers = workers_of(server)
        with a_client_of_each(server, stack)[1 - killed].stream("pong") as stream:
            stream.explain(frame)
            workers[killed].kill()
            eventually(lambda: not listens(workers[1 - killed], server))
            assert stream.explain(frame).action_name
        assert server.wait(30) == (1 if killed else -signal.SIGKILL)
        eventually(lambda: not workers[1].is_running() or workers[1].status() == "zombie")
        with policylens.Client(server.address) as client, refused("UNAVAILABLE", None):
            client.get_model("pong")
        log = server.log.read_text()
        assert ("worker 2 ended with status -9" in log) == bool(killed)
        assert "Traceback" not in log
