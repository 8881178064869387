"""What the chart renders."""

import pytest
from deploy.tools import CHART, helm, pod_templates, render, selects

from policylens_server.settings import Settings

pytestmark = pytest.mark.ci


@pytest.mark.parametrize("file", ["values.yaml", "values-cpu.yaml"])
def test_it_passes_lint(file):
    assert "0 chart(s) failed" in helm(
        "lint", "--strict", CHART, "--values", CHART / file, values={}
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"inference": {"replica": 2}}, "'replica' not allowed"),
        ({"store": {"url": "/data"}}, "/store/url"),
        ({"settings": {"api_keys": "in-the-open"}}, "/settings/api_keys"),
        ({"gateway": {"tls": {"mutual": True}}}, "needs gateway.tls.existingSecret"),
        ({"workers": {"followers": 1, "autoscaling": {"enabled": True}}}, "would have none"),
    ],
)
def test_bad_values_are_refused(values, cause):
    assert cause in helm("template", CHART, values=values, succeeds=False)


def test_it_asks_for_the_images():
    assert "set image.repository" in helm("template", CHART, succeeds=False)


def containers(values):
    templates = pod_templates(render(values)).items()
    return {n.removeprefix("policylens-"): pod["spec"]["containers"][0] for n, pod in templates}


def settings(container):
    return {
        variable["name"].removeprefix("POLICYLENS_").lower(): variable.get("value")
        for variable in container["env"]
        if variable["name"].startswith("POLICYLENS_")
    }


@pytest.mark.parametrize(("gpus", "image", "device"), [(1, "gpu", "cuda"), (0, "cpu", "cpu")])
def test_only_inference_asks_for_a_gpu(gpus, image, device):
    found = containers({"inference": {"gpus": gpus}})
    asked = {name: it["resources"]["limits"].get("nvidia.com/gpu", 0) for name, it in found.items()}
    assert asked == dict.fromkeys(found, 0) | {"inference": gpus}
    assert found["inference"]["image"].endswith(f"-{image}")
    assert settings(found["inference"])["device"] == device


def test_every_setting_exists_and_large_numbers_stay_whole():
    values = {"workers": {"followers": 1}, "settings": {"max_upload_bytes": 10**10}}
    found = containers(values | {"auth": {"allowAnonymous": True}})
    for name in ("inference", "summarizer", "training", "workers"):
        assert settings(found[name]).keys() <= Settings.model_fields.keys() - {"api_keys"}
        assert settings(found[name])["max_upload_bytes"] == "10000000000"


def test_every_pod_that_may_run_an_environment_is_told_its_packages():
    found = containers({"workers": {"followers": 1}, "envPackages": ["minigrid", "ours.envs"]})
    for name in ("inference", "training", "workers", "followers-0"):
        assert settings(found[name])["env_packages"] == "minigrid,ours.envs"


def test_every_pod_is_read_only_and_has_no_token_or_service_links():
    for pod in pod_templates(render({"workers": {"followers": 1}})).values():
        assert pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        assert pod["spec"]["automountServiceAccountToken"] is False
        assert pod["spec"]["enableServiceLinks"] is False


def test_every_probe_can_be_lengthened():
    found = containers({"probes": {"startSeconds": 600, "timeoutSeconds": 45}})
    del found["test"]
    for container in found.values():
        for probe in ("readinessProbe", "livenessProbe"):
            assert container[probe]["timeoutSeconds"] == 45
    startup = found["workers"]["startupProbe"]
    each = max(startup["periodSeconds"], startup["timeoutSeconds"])
    assert each * startup["failureThreshold"] == 600


def test_network_policies_allow_only_the_connections_in_use():
    objects = render({"workers": {"followers": 1}})
    pods = {name.removeprefix("policylens-"): pod for name, pod in pod_templates(objects).items()}
    pods["stranger"] = {"metadata": {"labels": {}}}
    policies = [item["spec"] for (kind, _), item in objects.items() if kind == "NetworkPolicy"]

    def callers(target, port):
        own = [it for it in policies if selects(it["podSelector"]["matchLabels"], pods[target])]
        assert own
        return {
            name
            for policy in own
            for rule in policy.get("ingress", [])
            if {"port": port} in rule.get("ports", [{"port": port}])
            for peer in rule.get("from", [{"podSelector": {"matchLabels": {}}}])
            for name, pod in pods.items()
            if "podSelector" in peer and selects(peer["podSelector"]["matchLabels"], pod)
        }

    assert callers("gateway", 50051) == pods.keys()
    for service in ("inference", "summarizer", "training"):
        assert callers(service, 50051) == {"gateway"}
        assert callers(service, 9464) == set()
    assert callers("redis", 6379) == {"inference", "summarizer", "training", "workers"}
    assert callers("workers", 29500) == callers("followers-0", 40000) == {"workers", "followers-0"}


def test_every_pod_that_trains_has_shared_memory_for_nccl():
    templates = pod_templates(render({"workers": {"followers": 1, "gpus": 2}}))
    for name in ("workers", "followers-0"):
        pod = templates[f"policylens-{name}"]["spec"]
        assert {"name": "shm", "mountPath": "/dev/shm"} in pod["containers"][0]["volumeMounts"]
        assert {"name": "shm", "emptyDir": {"medium": "Memory"}} in pod["volumes"]
