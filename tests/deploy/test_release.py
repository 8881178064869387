"""The chart's own commands, settings and gateway, as local processes of the images' packages."""

import json
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import urlencode
from urllib.request import urlopen

import numpy as np
import pytest
import trustme
import yaml
from deploy.machine import Machine
from deploy.release import Release
from deploy.tools import CHART, PATIENCE, ROOT, free_port, is_listening, run
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub
from harness import eventually, refused, running
from tiny import tiny_yaml

import policylens

pytestmark = pytest.mark.ci

GATEWAY = "policylens-gateway:50051"
FRAME = np.zeros((210, 160, 3), np.uint8)
SMALL = {"inference": {"gpus": 0}, "gateway": {"replicas": 1}}
SAMPLE = ROOT / "clients/cli/policylens_cli/samples/mountaincar-ppo.csv"


def test_helm_test_passes_on_a_volume(images, tmp_path):
    with Machine(tmp_path) as machine:
        release = Release(machine, images, SMALL | {"workers": {"replicas": 0}}, secrets={})
        release.install()
        assert "summarizer: it found 2 nodes" in release.test()
        volume, key = tmp_path / "policylens-store", release.secrets["policylens"]["admin-key"]
        assert {entry.name for entry in volume.iterdir()} <= {"modelVersions"}  # it cleans up
        with policylens.Client(machine.addresses[GATEWAY], api_key=key) as client:
            client.upload_trace(SAMPLE)
    assert any((volume / "traces").iterdir())


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return issue(tmp_path_factory.mktemp("certificates"))


def issue(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.crt")
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    issued.private_key_pem.write_to_path(folder / "tls.key")
    return folder


@pytest.fixture(scope="module")
def release(images, s3, certificates, tmp_path_factory):
    """On S3, behind mutual TLS, with a worker that has two followers."""
    keys = {name: value for name, value in s3.items() if name != "AWS_ENDPOINT"}
    secrets = {"bucket": keys, "tls": {it.name: it.read_text() for it in certificates.iterdir()}}
    values = SMALL | {
        "store": {
            "url": "s3://models/release",
            "s3": {"endpoint": s3["AWS_ENDPOINT"], "existingSecret": "bucket"},
        },
        "gateway": {"replicas": 1, "tls": {"existingSecret": "tls", "mutual": True}},
        "workers": {"followers": 2},
        "settings": {"lease_seconds": 120},  # all the pods share one busy machine
    }
    with Machine(tmp_path_factory.mktemp("machine")) as machine:
        release = Release(machine, images, values, secrets)
        release.install()
        yield release


@pytest.fixture(scope="module")
def connect(release, certificates):
    options = {
        "api_key": release.secrets["policylens"]["admin-key"],
        "tls_ca": certificates / "ca.crt",
        "tls_client_cert": certificates / "tls.crt",
        "tls_client_key": certificates / "tls.key",
    }
    address = release.machine.addresses[GATEWAY]
    return lambda **changes: policylens.Client(address, **options | changes)


@pytest.fixture
def client(connect):
    with connect() as client:
        yield client


def test_helm_test_passes_and_leaves_nothing(release, client):
    before = client.list_traces(), client.list_summaries(), client.list_jobs()
    assert "summarizer: it found 2 nodes" in release.test()
    assert (client.list_traces(), client.list_summaries(), client.list_jobs()) == before


def test_a_caller_needs_a_key_and_a_certificate(connect):
    with connect(api_key="") as client, refused("UNAUTHENTICATED", "key"):
        client.explain("pong", FRAME, first=True)
    with connect(tls_client_cert=None, tls_client_key=None) as client, refused("INTERNAL", "400"):
        client.explain("pong", FRAME, first=True)


def test_the_gateway_takes_up_a_renewed_certificate(release, connect, certificates, tmp_path):
    mounted = release.machine.containers["policylens-gateway-0"].log.with_name("tls")
    issue(tmp_path)
    try:
        for name in ("tls.crt", "tls.key"):
            shutil.copy(tmp_path / name, mounted)
        with connect(tls_ca=tmp_path / "ca.crt") as client:
            assert client.get_model("pong").name == "models/pong"
    finally:
        shutil.copytree(certificates, mounted, dirs_exist_ok=True)


def test_servers_answer_their_probes(release):
    for workload in ("inference", "summarizer", "training", "workers"):
        (container,) = release.templates[f"policylens-{workload}"]["spec"]["containers"]
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            port = container[probe]["grpc"]["port"]
            address = release.machine.address(f"policylens-{workload}-0", port)
            with policylens.Client(address) as kubelet:
                reply = HealthStub(kubelet.channel).Check(HealthCheckRequest())
            assert reply.status == reply.SERVING


def test_the_gateway_routes_reflection_and_kserve(release, certificates):
    reply = run(
        *("grpcurl", "-cacert", "ca.crt", "-cert", "tls.crt", "-key", "tls.key"),
        *("-H", f"authorization: Bearer {release.secrets['policylens']['admin-key']}"),
        *("-d", '{"name": "pong"}', release.machine.addresses[GATEWAY]),
        "inference.GRPCInferenceService/ModelReady",
        cwd=certificates,
    )
    assert json.loads(reply) == {"ready": True}


def test_train_over_two_pods_then_explain_and_summarize_under_watch(release, client, tmp_path):
    dashboard = json.loads((CHART / "files/dashboard.json").read_text())
    queries = {target["expr"] for panel in dashboard["panels"] for target in panel["targets"]}
    with prometheus(release, tmp_path) as answers:
        job = client.train(config=tiny_yaml(processes=2), name="tiny")
        assert client.wait(job.name) == "models/tiny@1"

        # One follower took part and ended. The run had no room for the other, which waits on.
        followers = [release.machine.containers[f"policylens-followers-0-{n}"] for n in range(2)]
        eventually(lambda: [it.process.poll() for it in followers].count(None) == 1)

        summary = client.summarize(SAMPLE, nodes=3)
        assert len(summary.nodes) == 3
        assert b"<svg" in client.render_summary(summary, "svg")

        def every_panel_has_data():
            with client.stream("tiny") as stream:
                seen = stream.explain(FRAME)
            assert np.allclose(seen.logits, seen.bias + seen.votes.sum((0, 1)), atol=1e-4)
            with refused("NOT_FOUND", "absent"):
                client.explain("absent", FRAME)
            queries.difference_update([query for query in queries if answers(query)])
            print("without data:", queries)
            time.sleep(1)
            return not queries

        eventually(every_panel_has_data, PATIENCE)


def test_a_new_replica_gets_calls_and_a_rollout_drains_streams(release, client):
    def keep_calling(stream, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            assert stream.explain(FRAME).action == client.explain("pong", FRAME, first=True).action
            time.sleep(0.05)

    machine = release.machine
    old = machine.containers["policylens-inference-0"]
    with client.stream("pong") as stream:
        stream.explain(FRAME)
        new = release.add_pod("policylens-inference", 1)
        for _ in range(120):  # more than one connection may carry
            client.explain("pong", FRAME, first=True)
        with urlopen(f"http://{machine.address(new.name, 9464)}/metrics") as page:
            assert b'code="OK",method="policylens.v1.InferenceService/Explain"' in page.read()

        # As Kubernetes does: take the pod out of its Service, run its hook, then signal it.
        hook = release.ready.pop(old.name)["spec"]["containers"][0]["lifecycle"]["preStop"]
        keep_calling(stream, hook["sleep"]["seconds"])
        old.process.terminate()
        keep_calling(stream, 2)
        assert old.process.poll() is None
    assert old.process.wait(PATIENCE) == 0

    old = machine.containers["policylens-gateway-0"]
    with client.stream("pong") as stream:
        stream.explain(FRAME)
        release.add_pod("policylens-gateway", 1)
        del release.ready[old.name]
        old.process.send_signal(signal.SIGQUIT)
        time.sleep(2)
        keep_calling(stream, 1)
    assert old.process.wait(PATIENCE) == 0


@contextmanager
def prometheus(release, folder):
    """Scrapes the servers. Gives a function that says whether a dashboard's query has data."""
    targets = [
        {
            "targets": [release.machine.address(pod, 9464)],
            "labels": {"namespace": "lab", "pod": pod},
        }
        for pod, template in release.ready.items()
        if "policylens/server" in template["metadata"]["labels"]
    ]
    job = {"job_name": "policylens", "scrape_interval": "2s", "static_configs": targets}
    (folder / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    port = free_port()

    def answers(query):
        query = query.replace("$namespace", "lab").replace("$__rate_interval", "1m")
        span = {"start": started, "end": time.time(), "step": 1}
        url = f"http://127.0.0.1:{port}/api/v1/query_range?{urlencode({'query': query} | span)}"
        with urlopen(url) as reply:
            series = json.load(reply)["data"]["result"]
        return any(value != "NaN" for one in series for _, value in one["values"])

    command, started = ["prometheus", f"--web.listen-address=127.0.0.1:{port}"], time.time()
    with running(command, cwd=folder, stderr=subprocess.DEVNULL):
        eventually(lambda: is_listening(port), PATIENCE)
        yield answers
