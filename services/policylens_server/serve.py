"""Puts services into a host and runs it: as a server, or privately for one command."""

import asyncio
import importlib
import logging
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from policylens_common.env_packages import allow_packages
from policylens_common.errors import PolicyLensError
from policylens_server.errors import InvalidInputError, PreconditionError, RefusedError
from policylens_server.jobs.broker import Broker
from policylens_server.jobs.linked_broker import LinkedBroker
from policylens_server.rpc import shared_port
from policylens_server.rpc.access import access_for
from policylens_server.rpc.host import Host
from policylens_server.rpc.listener import join
from policylens_server.scratch import scratch_folder
from policylens_server.settings import Settings
from policylens_server.telemetry import logs, metrics
from policylens_server.threads import all_finished
from policylens_server.workers import other_workers

SERVICES = ("training", "inference", "summarizer")  # each has a `servicer.mount(host)`
SIGNALS = (signal.SIGINT, signal.SIGTERM)
LAST_WAIT_SECONDS = 1  # for threads to notice that their calls were cancelled
log = logging.getLogger(__name__)


def serve(settings: Settings, services: Sequence[str]) -> None:
    """Serves until SIGINT or SIGTERM, and then drains. A second signal ends it at once."""
    logs.configure(settings)
    access_for(settings)  # refuses an unsafe address before any port is open
    reservation = None
    if settings.inference_workers > 1:
        reservation = shared_port.reserve(settings.host, settings.port)
        settings = settings.model_copy(update={"port": reservation.getsockname()[1]})
    if settings.metrics_port is not None:
        _serve_metrics(settings.host, settings.metrics_port)
    services = list(dict.fromkeys(services or SERVICES))

    def ready(port: int) -> None:
        if reservation:
            reservation.close()
            shared_port.keep_for_first(settings.inference_workers, port)
        log.info("serving %s on %s", ", ".join(services), join(settings.host, port))

    async def run() -> None:
        stop = asyncio.Event()

        def drain() -> None:
            for number in SIGNALS:  # not SIG_DFL, which a container's first process ignores
                signal.signal(number, lambda second, _: os._exit(128 + second))
            log.info("stopping: open calls have %g s to end", settings.shutdown_grace_seconds)
            stop.set()

        for number in SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, drain)
        assemble, broker = partial(_assemble, services), LinkedBroker()
        host = assemble(settings, broker)
        async with other_workers(settings, assemble, broker, stop):
            await host.serve(join(settings.host, settings.port), ready, stop)

    asyncio.run(run())
    if not all_finished(LAST_WAIT_SECONDS):  # Python would wait for such a thread, however long
        log.warning("leaving without the work of calls that were cut off")
        os._exit(0)


@contextmanager
def private_server(
    settings: Settings, services: Sequence[str] = SERVICES, adopt_jobs: bool = False
) -> Iterator[str]:
    """Serves from a thread, on a socket that only this user can open. Gives its address.

    It runs only its own jobs, unless it is to `adopt_jobs` that the store has unfinished.
    """
    started: Future[asyncio.AbstractEventLoop] = Future()
    stop = asyncio.Event()

    async def run(address: str) -> None:
        loop = asyncio.get_running_loop()
        try:
            host = _assemble(services, settings, private=True)
            if adopt_jobs:
                host.adopt_jobs()
            await host.serve(address, lambda _: started.set_result(loop), stop)
        except Exception as error:
            if not started.done():
                started.set_exception(error)
            elif isinstance(error, RefusedError):
                log.error("%s", error)
            else:
                raise

    with scratch_folder() as folder:
        address = f"unix:{folder / 'socket'}"
        thread = threading.Thread(target=asyncio.run, args=[run(address)], daemon=True)
        thread.start()
        loop = started.result()
        try:
            yield address
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()


def _serve_metrics(host: str, port: int) -> None:
    try:
        log.info("metrics at http://%s/metrics", join(host, metrics.start(host, port)))
    except OSError as error:
        raise PreconditionError(f"cannot listen on {join(host, port)}: {error.strerror}") from None


def _assemble(
    services: Sequence[str], settings: Settings, broker: Broker | None = None, private: bool = False
) -> Host:
    for service in services:
        if service not in SERVICES:
            raise InvalidInputError(f"unknown service {service!r}: use {', '.join(SERVICES)}")
    try:
        allow_packages(settings.env_packages or "")
    except PolicyLensError as error:
        raise InvalidInputError(f"setting env_packages: {error}") from None
    host = Host(settings, private, broker)
    for service in services:  # imported only when asked for, which keeps commands quick
        importlib.import_module(f"policylens_server.{service}.servicer").mount(host)
    return host
