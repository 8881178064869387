"""The compose file's own commands and settings, as local processes."""

import json
import os
import sys
from pathlib import Path

import pytest
from deploy.images import Image
from deploy.machine import Container, Machine
from deploy.tools import CHART, ROOT, run

pytestmark = pytest.mark.ci

CONFIG = ("docker-compose", "--file", ROOT / "deploy/compose.yaml", "config", "--format=json")
KEY = {"POLICYLENS_API_KEY": "0123456789abcdef"}


def test_it_asks_for_a_key():
    environment = os.environ | dict.fromkeys(KEY, "")
    assert "set it to a secret" in run(*CONFIG, env=environment, succeeds=False)


def test_every_service_answers_at_its_one_published_port(images, tmp_path):
    services = json.loads(run(*CONFIG, env=os.environ | KEY))["services"]
    ((gateway, port),) = [(name, *it["ports"]) for name, it in services.items() if "ports" in it]
    assert port["host_ip"] == "127.0.0.1"

    containers = [container(name, service, images, tmp_path) for name, service in services.items()]
    with Machine(tmp_path) as machine:
        for it in containers:
            machine.addresses[f"{it.name}:{it.ports[0]}"] = machine.address(it.name, it.ports[0])
        machine.await_start(*[machine.start(it) for it in containers])
        server = {"POLICYLENS_SERVER": machine.address(gateway, port["target"])}
        printed = run(sys.executable, CHART / "files/smoke.py", env=os.environ | KEY | server)
    assert "summarizer: it found 2 nodes" in printed


def container(name, service, images, folder):
    image, mounts = Image(), {path: {} for path in service["tmpfs"]}
    if build := service.get("build"):
        assert Path(build["context"], build["dockerfile"]) == ROOT / "deploy/docker/Dockerfile"
        image = images[build["target"]]
    for volume in service.get("volumes", []):
        source, target = Path(volume["source"]), Path(volume["target"])
        if volume["type"] == "bind":
            mounts.setdefault(str(target.parent), {})[target.name] = source.read_text()
        else:
            mounts[str(target)] = folder / source
    command = (service["entrypoint"] or image.entrypoint) + (service["command"] or [])
    ports = list(map(int, service["expose"]))
    return Container(name, image, command, service.get("environment", {}), ports, mounts)
