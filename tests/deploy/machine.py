"""Stands in for a container engine: runs containers' commands as processes on loopback.

Every name, port and mounted path in a command, a variable or a .conf file is replaced by a local
one. Nothing else is changed.
"""

import asyncio
import itertools
import os
import re
import signal
import subprocess
import tempfile
import threading
from collections import defaultdict
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from deploy.images import Image
from deploy.tools import PATIENCE, free_port, is_listening
from harness import eventually

LOOPBACK = "127.0.0.1"


@dataclass
class Container:
    name: str
    image: Image
    command: list
    environment: dict
    ports: list  # it has started once the first of these is open
    mounts: dict  # a path's content: a folder, or files by name
    process: subprocess.Popen = field(init=False)
    log: Path = field(init=False)


class Machine(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.addresses, self.containers = folder, {}, {}
        self._ports = defaultdict(free_port)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.callback(self._loop.call_soon_threadsafe, self._loop.stop)

    def address(self, container, port):
        return f"{LOOPBACK}:{self._ports[container, port]}"

    def balance(self, address, targets):
        """As a Kubernetes Service does, gives each connection to the next of `targets()`."""
        turns, port = itertools.count(), free_port()

        async def connect(reader, writer):
            with closing(writer), suppress(OSError):
                if not (choices := targets()):
                    return
                target = self._ports[choices[next(turns) % len(choices)]]
                their_reader, their_writer = await asyncio.open_connection(LOOPBACK, target)
                await asyncio.gather(_relay(reader, their_writer), _relay(their_reader, writer))

        starting = asyncio.start_server(connect, LOOPBACK, port)
        server = asyncio.run_coroutine_threadsafe(starting, self._loop).result()
        self.callback(self._loop.call_soon_threadsafe, server.close)
        self.addresses[address] = f"{LOOPBACK}:{port}"

    def start(self, container):
        home = Path(tempfile.mkdtemp(dir=self.folder))
        paths = {
            path: content if isinstance(content, Path) else home / Path(path).name
            for path, content in container.mounts.items()
        }
        localise = self._localiser(container, paths)
        for path, content in container.mounts.items():
            paths[path].mkdir(exist_ok=True)
            for name, text in {} if isinstance(content, Path) else content.items():
                (paths[path] / name).write_text(localise(text) if name.endswith(".conf") else text)

        image, command = container.image, list(map(localise, container.command))
        variables = image.environment | container.environment
        environment = {name: localise(value) for name, value in variables.items()} | {
            "PATH": f"{image.venv}/bin" if image.venv else os.environ["PATH"],
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
        }
        if command[0] == "nginx" and os.geteuid() == 0:  # or it would lose access to its files
            command += ["-g", "user root;"]
        container.log = home / "log"
        with container.log.open("w") as log:
            container.process = subprocess.Popen(
                command, env=environment, cwd=home, stdout=log, stderr=log, process_group=0
            )
        self.containers[container.name] = container
        self.callback(_remove, container)
        return container

    def await_start(self, *containers):
        def started(container):
            assert container.process.poll() is None, container.log.read_text()
            return all(is_listening(self._ports[container.name, n]) for n in container.ports[:1])

        eventually(lambda: all(map(started, containers)), PATIENCE)

    def _localiser(self, container, paths):
        local = {str(port): str(self._ports[container.name, port]) for port in container.ports}
        local |= self.addresses | {path: str(folder) for path, folder in paths.items()}
        local["0.0.0.0"] = LOOPBACK
        known = "|".join(map(re.escape, sorted(local, key=len, reverse=True)))
        # Any other NAME:PORT matches too, so that it fails here and is never looked up.
        pattern = re.compile(rf"(?<![\w.-])({known}|[a-z][\w.-]*:\d+)(?![\w-])")
        return lambda text: pattern.sub(lambda found: local[found[1]], text)


def _remove(container):
    if container.process.poll() is None:
        os.killpg(container.process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            container.process.wait(30)
        container.process.kill()
    container.process.wait()
    print(f"--- {container.name}\n{container.log.read_text()[-3000:]}")  # shown if a test fails


async def _relay(reader, writer):
    with closing(writer):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
