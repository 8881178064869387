"""One server with everything turned on: keys, mutual TLS, metrics, JSON logs and traces."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.resources import files

import grpc
import numpy as np
import pytest
import trustme
from harness import serving
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

import policylens
from policylens_server.rpc.scopes import SCOPES


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans = []

    def Export(self, request, context):
        for resource in request.resource_spans:
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return trace_service_pb2.ExportTraceServiceResponse()


@pytest.fixture(scope="package")
def collector():
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(collector, server)
    collector.endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield collector
    server.stop(None).wait()


@pytest.fixture(scope="package")
def pems(tmp_path_factory):
    """A folder with ca.pem, server.pem and client.pem, and stranger.pem from another authority."""
    folder, authority = tmp_path_factory.mktemp("pems"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, issuer in [("server", authority), ("client", authority), ("stranger", trustme.CA())]:
        issued = issuer.issue_cert("127.0.0.1")
        issued.private_key_and_cert_chain_pem.write_to_path(folder / f"{name}.pem")
    return folder


@pytest.fixture(scope="package")
def locked(tmp_path_factory, pems, collector):
    keys = {scope: f"secret+{scope}/0123456789==" for scope in SCOPES}
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("OTEL_BSP_SCHEDULE_DELAY", "100")
        server = stack.enter_context(
            serving(
                store=tmp_path_factory.mktemp("store"),
                api_keys="\n".join(f"{key}:{scope}" for scope, key in keys.items()),
                tls_cert=pems / "server.pem",
                tls_key=pems / "server.pem",
                tls_client_ca=pems / "ca.pem",
                metrics_port=0,
                health_port=0,
                log_format="json",
                otlp_endpoint=collector.endpoint,
                device="cpu",
                training_workers=0,
            )
        )
        server.keys = keys
        server.tls = {
            "tls_ca": pems / "ca.pem",
            "tls_client_cert": pems / "client.pem",
            "tls_client_key": pems / "client.pem",
        }
        server.connect = lambda key, **tls: stack.enter_context(
            policylens.Client(server.address, api_key=keys.get(key, key), **server.tls | tls)
        )
        # The last piece may be a line that is still being written.
        server.records = lambda: list(map(json.loads, server.log.read_text().split("\n")[:-1]))
        yield server


@pytest.fixture
def frame():
    return np.zeros((210, 160, 3), np.uint8)


@pytest.fixture
def trace():
    return files("policylens_cli") / "samples" / "cartpole-ppo.csv"
