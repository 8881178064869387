"""The `cpu` image, really built, in a container as strict as the chart's pods."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
from harness import Command, eventually

import policylens

pytestmark = pytest.mark.ci

KEY = "0123456789abcdef"


@pytest.fixture(scope="module")
def image(engine):
    engine.build_target("cpu", "cpu")
    return "cpu"


def test_the_demo_plays_against_the_cpu_image(engine, image, tmp_path):
    with engine.serve(image, api_keys=f"{KEY}:admin", log_format="json") as container:
        (server,) = container.children()
        inside = Path(f"/proc/{server.pid}")
        assert set(server.uids()) == {65532}
        assert f"CapBnd:\t{0:016}" in (inside / "status").read_text()
        with pytest.raises(OSError, match="Read-only"):
            (inside / "root/var/tmp/file").touch()

        Command(tmp_path, POLICYLENS_SERVER=container.address, POLICYLENS_API_KEY=KEY)("demo")
        assert "<svg" in (tmp_path / "demo/report.html").read_text()
        assert (tmp_path / "demo/miswired.html").exists()

        server.terminate()  # a first process hears only the signals that it asks for
        assert container.wait(60) == 0
        # A library that misses a font or a writable folder complains in plain text.
        for line in container.log.read_text().splitlines():
            assert json.loads(line)["level"] != "ERROR"


def test_a_second_signal_ends_a_first_process_that_is_draining(engine, image):
    with (
        engine.serve(image, api_keys=f"{KEY}:admin") as container,
        policylens.Client(container.address, api_key=KEY) as client,
    ):
        (server,), stream = container.children(), client.stream("pong")
        stream.explain(np.zeros((210, 160, 3), np.uint8))
        server.terminate()
        eventually(lambda: "stopping" in container.log.read_text())
        server.terminate()
        assert container.wait(60) == 128 + signal.SIGTERM
