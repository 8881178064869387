"""Puts services into a host and runs it: as a server, or privately for one command."""

import asyncio
import importlib
import logging
import signal
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from policylens_server.errors import InvalidInputError
from policylens_server.platform.host import Host
from policylens_server.platform.settings import Settings

SERVICES = ("training", "inference", "summarizer")  # each has a `servicer.mount(host)`
log = logging.getLogger(__name__)


def serve(settings: Settings, services: Sequence[str]) -> None:
    """Serves until SIGINT or SIGTERM."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    services = list(dict.fromkeys(services or SERVICES))

    def ready(port: int) -> None:
        log.info("serving %s on %s:%d", ", ".join(services), settings.host, port)

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        host = _assemble(settings, services, private=False)
        await host.serve(f"{settings.host}:{settings.port}", ready, stop)

    asyncio.run(run())


@contextmanager
def private_server(settings: Settings, services: Sequence[str] = SERVICES) -> Iterator[str]:
    """Serves from a thread, on a socket that only this user can open. Gives its address."""
    started: Future[asyncio.AbstractEventLoop] = Future()
    stop = asyncio.Event()

    async def run(address: str) -> None:
        loop = asyncio.get_running_loop()
        try:
            host = _assemble(settings, services, private=True)
            await host.serve(address, lambda _: started.set_result(loop), stop)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    with tempfile.TemporaryDirectory(prefix="policylens-") as folder:
        address = f"unix:{Path(folder) / 'socket'}"
        thread = threading.Thread(target=asyncio.run, args=[run(address)], daemon=True)
        thread.start()
        loop = started.result()
        try:
            yield address
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()


def _assemble(settings: Settings, services: Sequence[str], private: bool) -> Host:
    for service in services:
        if service not in SERVICES:
            raise InvalidInputError(f"unknown service {service!r}: use {', '.join(SERVICES)}")
    host = Host(settings, private)
    for service in services:  # imported only when asked for, which keeps commands quick
        importlib.import_module(f"policylens_server.{service}.servicer").mount(host)
    return host
