import re
import shutil

import grpc
import pytest
import trustme
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from harness import refused, serving

import policylens
from policylens_server.errors import InvalidInputError
from policylens_server.rpc.tls import server_credentials
from policylens_server.settings import Settings


def models_at(address, **tls):
    with policylens.Client(address, **tls) as client:
        return client.list_models()


def test_mutual_tls_needs_trust_both_ways(locked, pems, frame):
    with locked.connect("explain").stream("pong") as stream:
        assert stream.explain(frame).action_name
    for change in (
        {"tls": False},
        {"tls_ca": pems / "stranger.pem"},
        {"tls_client_cert": None, "tls_client_key": None},
        {"tls_client_cert": pems / "stranger.pem", "tls_client_key": pems / "stranger.pem"},
    ):
        with refused("UNAVAILABLE", "cannot reach"):
            locked.connect("explain", **change).list_models()


def test_the_health_port_has_no_tls_and_nothing_but_health(locked):
    address = re.search(r"health checks at ([\d.:]+)", locked.log.read_text())[1]
    with grpc.insecure_channel(address) as channel:
        request = HealthCheckRequest(service="policylens.v1.InferenceService")
        assert HealthStub(channel).Check(request).status == HealthCheckResponse.SERVING
    with refused("UNIMPLEMENTED", "does not run"):
        models_at(address)


def test_the_systems_roots_and_a_renewal_without_a_restart(pems, tmp_path, monkeypatch):
    pem = shutil.copy(pems / "server.pem", tmp_path / "server.pem")
    with serving("training", tls_cert=pem, tls_key=pem) as server:
        monkeypatch.setenv("POLICYLENS_TLS", "true")
        with refused("UNAVAILABLE", "cannot reach"):
            models_at(server.address)
        monkeypatch.setenv("SSL_CERT_FILE", str(pems / "ca.pem"))
        assert models_at(server.address)

        pem.write_text("half written")
        assert models_at(server.address)
        authority = trustme.CA()
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        authority.cert_pem.write_to_path(tmp_path / "new-ca.pem")
        assert models_at(server.address, tls_ca=tmp_path / "new-ca.pem")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"tls_cert": "server.pem"}, "needs both"),
        ({"tls_client_ca": "ca.pem"}, "needs both"),
        ({"tls_cert": "server.pem", "tls_key": "absent.pem"}, "absent.pem: No such file"),
        ({"tls_cert": "server.pem", "tls_key": "client.pem"}, "and its unencrypted key"),
        ({"tls_cert": "server.pem", "tls_key": "server.pem", "tls_client_ca": __file__}, "no PEM"),
    ],
)
def test_a_server_names_what_is_wrong_with_its_files(pems, files, cause):
    with pytest.raises(InvalidInputError, match=cause):
        server_credentials(Settings(**{name: pems / file for name, file in files.items()}))


def test_a_client_names_what_is_wrong_with_its_files(pems, trace):
    with refused("INVALID_ARGUMENT", "both a client certificate and its key"):
        policylens.Client("127.0.0.1:1", tls_client_cert=pems / "client.pem")
    with refused("INVALID_ARGUMENT", "not a PEM file"):
        policylens.Client("127.0.0.1:1", tls_ca=trace)
    with pytest.raises(TypeError, match="tsl"):
        policylens.Client("127.0.0.1:1", tsl=True)


def test_a_private_server_ignores_the_settings_of_a_public_one(address, monkeypatch):
    monkeypatch.setenv("POLICYLENS_TLS", "true")
    assert models_at(address, api_key="meant-for-another-server")
