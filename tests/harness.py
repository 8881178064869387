"""Real processes for tests: the command, servers and Redis."""

import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import policylens

POLICYLENS = (sys.executable, "-m", "policylens_cli")


class Command:
    def __init__(self, folder, **environment):
        self.folder, self.environment = folder, environment

    def run(self, *arguments):
        return subprocess.run(
            [*POLICYLENS, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | self.environment,
            capture_output=True,
            text=True,
            timeout=280,
        )

    def __call__(self, *arguments):
        """Its stdout. It must succeed."""
        result = self.run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def fails(self, *arguments):
        """Its one line of error. It must fail, with no result and no traceback."""
        result = self.run(*arguments)
        assert result.returncode != 0
        assert not result.stdout
        assert "Traceback" not in result.stderr
        (line,) = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
        return line


@contextmanager
def refused(code, match):
    """Expects a PolicyLensError with this status, such as "NOT_FOUND"."""
    with pytest.raises(policylens.PolicyLensError, match=match) as caught:
        yield
    assert caught.value.code.name == code


def eventually(condition, seconds=60):
    """The first truthy result of `condition`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


@contextmanager
def running(command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def serving(*arguments, launcher=POLICYLENS, **settings):
    """A `policylens serve` process on a free port, with its `address` and its `log` file."""
    environment = {f"POLICYLENS_{name.upper()}": str(value) for name, value in settings.items()}
    command = [*launcher, "serve", "--port", "0", *arguments]
    with (
        tempfile.NamedTemporaryFile() as log,
        running(command, env=os.environ | environment, stderr=log) as process,
    ):
        process.log = Path(log.name)

        def listening():
            assert process.poll() is None, process.log.read_text()
            return re.search(r"serving .* on ([\d.]+:\d+)", process.log.read_text())

        process.address = eventually(listening)[1]
        yield process


def measured(server, name, **labels):
    url = re.search(r"metrics at (http://[\d.:]+/metrics)", server.log.read_text())[1]
    with urllib.request.urlopen(url) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"policylens_{name}" and labels.items() <= sample.labels.items()
    )


@contextmanager
def redis_server():
    """A Redis of the test's own, with its `url`."""
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder) / "redis"
        command = ["redis-server", "--port", "0", "--unixsocket", socket, "--save", ""]
        with running(command, stdout=subprocess.DEVNULL) as process:
            eventually(socket.exists)
            process.url = f"unix://{socket}"
            yield process
