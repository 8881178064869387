"""Real processes on loopback, sharing one store, for a scenario to break."""

import os
import re
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

import policylens

POLICYLENS = (sys.executable, "-m", "policylens_cli")
PATIENCE_SECONDS = 240  # only a failure waits this long
Result = TypeVar("Result")


def eventually(condition: Callable[[], Result | None]) -> Result:
    """The first truthy result of `condition`."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


@contextmanager
def refused(code: str, words: str = "") -> Iterator[None]:
    try:
        yield
    except policylens.PolicyLensError as error:
        assert error.code.name == code and words in error.message, f"{error.code.name}: {error}"
    else:
        raise AssertionError(f"expected {code}, but the call succeeded")


class Process(subprocess.Popen[str]):
    """Its output is kept in memory, since a scenario may forbid it to write files."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        super().__init__(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.lines: list[str] = []
        threading.Thread(target=self.lines.extend, args=[self.stdout], daemon=True).start()

    def logged(self, pattern: str) -> re.Match[str]:
        def found() -> re.Match[str] | None:
            match = re.search(pattern, "".join(self.lines))
            assert match or self.poll() is None, f"{self.args} has ended"
            return match

        return eventually(found)

    def kill_now(self) -> None:
        self.kill()
        self.wait()


class Server(Process):
    address: str
    client: policylens.Client
    restart: Callable[[], "Server"]  # on the same port, so that `client` finds it

    def metric(self, name: str) -> float:
        """The sum of its series."""
        with urllib.request.urlopen(self.logged(r"metrics at (\S+)")[1]) as reply:
            found = re.findall(rf"(?m)^policylens_{name}\b.* (\S+)$", reply.read().decode())
        return sum(map(float, found))


class Rig(ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self.store = folder, folder / "store"
        self.processes: list[Process] = []
        (folder / "tmp").mkdir()
        # Nothing of the user's may point a process at their own store, Redis or collector.
        foreign = ("POLICYLENS_", "AWS_", "OTEL_")
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        self.environment |= {"OMP_NUM_THREADS": "1", "TMPDIR": str(folder / "tmp")}
        self.environment["POLICYLENS_STORE"] = str(self.store)

    def start(self, *command: object) -> Process:
        return self._own(Process(list(map(str, command)), self.environment))

    def serve(self, *services: str, **settings: object) -> Server:
        settings = {"port": 0, "metrics_port": 0, "device": "cpu"} | settings
        variables = {f"POLICYLENS_{name.upper()}": str(value) for name, value in settings.items()}
        server = Server([*POLICYLENS, "serve", *services], self.environment | variables)
        port = self._own(server).logged(r"serving .* on 127.0.0.1:(\d+)")[1]
        server.address = f"127.0.0.1:{port}"
        server.client = self.enter_context(policylens.Client(server.address, tls=False))
        server.restart = lambda: self.serve(*services, **settings | {"port": port})
        return server

    def redis(self) -> Process:
        """An empty one, always at the same address. Servers started from now on use it."""
        socket = self.folder / "redis"
        process = self.start("redis-server", "--port", 0, "--unixsocket", socket, "--save", "")
        process.logged("(?i)ready to accept")
        self.environment["POLICYLENS_REDIS"] = f"unix://{socket}"
        return process

    def doctor(self) -> str:
        """Its line about the store, with every checksum compared."""
        process = self.start(*POLICYLENS, "doctor", "--verify")
        process.wait()
        return eventually(lambda: re.search(r"\w+ +store .*", "".join(process.lines)))[0]

    def expect_whole_store(self) -> None:
        finding = self.doctor()
        assert finding.startswith("ok"), finding

    def _own(self, process: Process) -> Process:
        self.processes.append(process)
        self.callback(process.kill_now)
        return process
