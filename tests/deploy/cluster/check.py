"""`make cluster-check`: the chart on a real cluster. Its name keeps it out of `make test`."""

import base64
import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from deploy.cluster.guest import Guest
from deploy.tools import CHART, ROOT, helm, kubectl_command, run
from harness import eventually, refused
from tiny import tiny_yaml

import policylens

HERE = Path(__file__).parent
SAMPLES = ROOT / "clients/cli/policylens_cli/samples"
FRAME = np.zeros((210, 160, 3), np.uint8)
PATIENCE = 1800  # seconds; emulation is tens of times slower than the machine
WAIT = f"--timeout={PATIENCE}s"


@pytest.fixture(scope="module")
def guest(engine, tmp_path_factory):
    images = {target: f"localhost/policylens:check-{target}" for target in ("cpu", "train")}
    for target, name in images.items():
        engine.build_target(target, name)
    guest = Guest(tmp_path_factory.mktemp("guest"))
    try:
        guest.build(engine, images.values())
        with guest.boot():
            yield guest
    finally:
        shutil.rmtree(guest.folder)  # gigabytes


@pytest.fixture(scope="module")
def kubectl(guest):
    return lambda *words: run(*kubectl_command(guest.kubeconfig), *words, timeout=None)


@pytest.fixture(scope="module")
def release(guest, kubectl):
    """Installs the chart. Gives a function that runs a command of Helm's on it."""

    def command(verb, *words):
        return helm(verb, "policylens", *words, WAIT, kubeconfig=guest.kubeconfig, timeout=None)

    kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
    kubectl("apply", "--filename", HERE / "volume.yaml")
    command("install", CHART, "--values", HERE / "values.yaml", "--wait")
    return command


@pytest.fixture
def client(guest, kubectl, release):
    secret = kubectl("get", "secret/policylens", "--output=jsonpath={.data.admin-key}")
    address, key = f"127.0.0.1:{guest.gateway_port}", base64.b64decode(secret).decode()
    with policylens.Client(address, api_key=key, timeout=PATIENCE) as client:
        yield client
    # These are shown if a test fails.
    print(kubectl("get", "events"), kubectl("logs", "--selector=policylens/server", "--prefix"))


def pods(kubectl, selector):
    found = json.loads(kubectl("get", "pods", "--selector", selector, "--output=json"))["items"]
    return {pod["metadata"]["name"]: pod for pod in found}


def test_helm_test_passes(release):
    assert "summarizer: it found 2 nodes" in release("test", "--logs")


def test_import_explain_and_summarize(client):
    trace = SAMPLES / "lunarlander-ppo.csv"
    spec = SAMPLES / "lunarlander.yaml"
    client.import_policy(trace.with_suffix(".onnx"), "lander", states=trace, predicates=spec)
    seen = client.explain("lander", np.full(8, 0.1, np.float32), first=True)
    assert np.allclose(seen.logits, seen.bias + seen.concept_votes.sum(0), atol=1e-4)

    summary = client.summarize(SAMPLES / "mountaincar-ppo.csv", nodes=3)
    assert len(summary.nodes) == 3
    assert b"<svg" in client.render_summary(summary, "svg")


def test_a_caller_needs_a_key(client):
    with policylens.Client(client.address) as stranger, refused("UNAUTHENTICATED", "key"):
        stranger.get_model("pong")


def test_a_stream_outlasts_a_rollout_and_no_call_fails(client, kubectl):
    workloads = "deployment/policylens-inference", "deployment/policylens-gateway"
    selector = "app.kubernetes.io/component in (inference,gateway)"
    old = pods(kubectl, selector).keys()

    def draining():
        """Once they are told to stop, the old pods fail their probes."""
        assert stream.explain(FRAME).action == client.explain("pong", FRAME, first=True).action
        time.sleep(3)
        now = pods(kubectl, selector)
        return not any(now[name]["status"]["containerStatuses"][0]["ready"] for name in old)

    with client.stream("pong") as stream:
        stream.explain(FRAME)
        kubectl("rollout", "restart", *workloads)
        eventually(draining, PATIENCE)
        assert draining()
    kubectl("wait", "--for=delete", "--timeout=600s", "pod", *old)  # before their grace ends
    client.explain("pong", FRAME, first=True)


def test_a_job_over_two_pods_outlives_its_worker(client, kubectl):
    job = client.train(config=tiny_yaml(steps=192, processes=2), name="hardy").name

    def under_way():
        time.sleep(2)
        found = client.get_job(job)
        assert not found.error.message
        return found.progress.stage == "training" and found.progress.done >= 48

    eventually(under_way, PATIENCE)
    before = client.curve(job)
    kubectl("delete", "pod/policylens-workers-0", WAIT)

    assert client.wait(job) == "models/hardy@1"
    assert client.get_job(job).attempts == 2
    # The rows have their seconds, which a run that started again would not repeat.
    assert before.count(b"\n") > 1 and client.curve("hardy").startswith(before)
    seen = client.explain("hardy", FRAME, first=True)
    assert np.allclose(seen.logits, seen.bias + seen.votes.sum((0, 1)), atol=1e-4)


def test_only_the_follower_has_restarted(release, kubectl):
    found = pods(kubectl, "app.kubernetes.io/name=policylens").items()
    restarts = {name: pod["status"]["containerStatuses"][0]["restartCount"] for name, pod in found}
    assert [name for name in restarts if restarts[name]] == ["policylens-followers-0-0"]
