"""The `cpu` image, really built, in a container as strict as the chart's pods."""

import json
from pathlib import Path

import pytest
from harness import Command

pytestmark = pytest.mark.ci

KEY = "0123456789abcdef"


def test_the_demo_plays_against_the_cpu_image(engine, tmp_path):
    engine.build_target("cpu", "cpu")
    with engine.serve("cpu", api_keys=f"{KEY}:admin", log_format="json") as container:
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
