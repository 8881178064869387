"""Runs outside programs, and renders the chart."""

import itertools
import os
import random
import secrets
import socket
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm"
PATIENCE = 300  # seconds; a slow machine may be starting ten processes at once
_ports = itertools.count(random.randrange(20_000, 30_000))  # below those the system hands out


def run(*command, succeeds=True, timeout=900, **options):
    """Its stdout or, if it is to fail, its stderr."""
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options
    )
    assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
    return result.stdout if succeeds else result.stderr


def helm(*arguments, kubeconfig=os.devnull, values=None, **options):
    """It never sees the developer's own cluster."""
    if values is not None:
        arguments += ("--values", "-", "--set", "image.repository=policylens")
    environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
    environment["KUBECONFIG"] = str(kubeconfig)
    return run("helm", *arguments, input=yaml.safe_dump(values), env=environment, **options)


def write_access(folder, port):
    """For an API server on loopback: its key and certificate, its tokens.csv and a kubeconfig."""
    run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", "/CN=apiserver"),
        *("-addext", "subjectAltName=IP:127.0.0.1"),
        *("-keyout", folder / "apiserver.key", "-out", folder / "apiserver.crt"),
    )
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "apiserver.crt"}
    config = {
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": {"token": token}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "current-context": "it",
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))


def kubectl_command(kubeconfig):
    return "kubectl", f"--kubeconfig={kubeconfig}", f"--cache-dir={kubeconfig.parent}/cache"


def render(values, release="policylens"):
    """The chart's objects, by kind and name."""
    found = filter(None, yaml.safe_load_all(helm("template", release, CHART, values=values)))
    return {(item["kind"], item["metadata"]["name"]): item for item in found}


def pod_templates(objects):
    """By the name of their workload."""
    return {
        name: item["spec"].get("template", item)
        for (kind, name), item in objects.items()
        if kind in ("Deployment", "StatefulSet", "Pod")
    }


def selects(labels, template):
    return labels.items() <= template["metadata"]["labels"].items()


def free_port():
    return next(port for port in _ports if not is_listening(port))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
