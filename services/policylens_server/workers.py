"""Several server processes on one port, among which the kernel deals out connections.

The first starts the others. It alone runs jobs, and has the ports for health and metrics.
"""

import asyncio
import logging
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from policylens_server.errors import PreconditionError, RefusedError
from policylens_server.jobs.linked_broker import Link, LinkedBroker
from policylens_server.rpc.host import Host
from policylens_server.rpc.listener import join
from policylens_server.settings import Settings
from policylens_server.telemetry import logs, metrics

log = logging.getLogger(__name__)
REPORT_SECONDS = 1  # between a worker's reports of its metrics
Assemble = Callable[[Settings, LinkedBroker], Host]


@asynccontextmanager
async def other_workers(
    settings: Settings, assemble: Assemble, broker: LinkedBroker, stop: asyncio.Event
) -> AsyncIterator[None]:
    """They serve from its start, and drain when `stop` is set. One that ends sets `stop`."""
    failures = []

    async def keep(number: int, ready: asyncio.Event) -> None:
        ours, theirs = socket.socketpair()
        spawn = multiprocessing.get_context("spawn")  # gRPC does not survive a fork
        process = spawn.Process(target=_work, args=(settings, assemble, theirs))
        with theirs:
            process.start()
        broker.links.append(link := await Link.open(ours))
        stopped = asyncio.create_task(stop.wait())
        stopped.add_done_callback(lambda _: process.terminate())
        async for _, samples in broker.listen(link):
            metrics.REPORTED[number] = samples
            ready.set()
        await asyncio.to_thread(process.join)
        if not stop.is_set() or process.exitcode == 1:  # it has logged why
            failures.append(f"worker {number} ended with status {process.exitcode}")
        stop.set()
        ready.set()
        await stopped

    readiness = [asyncio.Event() for _ in range(1, settings.inference_workers)]
    keepers = asyncio.gather(*(keep(*one) for one in enumerate(readiness, start=2)))
    try:
        for ready in readiness:
            await ready.wait()
        yield
    finally:
        stop.set()
        await keepers
    if failures:
        raise PreconditionError(f"{failures[0]}, so the server has stopped")


def _work(settings: Settings, assemble: Assemble, end: socket.socket) -> None:
    os.setpgrp()  # Ctrl-C is for the first worker, which passes it on
    logs.configure(settings)
    if settings.metrics_port is not None:
        metrics.enable()
    own = {"training_workers": 0, "summary_workers": 0, "health_port": None, "metrics_port": None}

    async def run() -> None:
        link, stop = await Link.open(end), asyncio.Event()
        loop, broker = asyncio.get_running_loop(), LinkedBroker(link)
        loop.add_signal_handler(signal.SIGTERM, stop.set)

        async def report() -> None:
            while True:
                link.send("metrics", metrics.samples())  # the first also says that it serves
                await asyncio.sleep(REPORT_SECONDS)

        async def end_with_first() -> None:
            await anext(broker.listen(link), None)
            if stop.is_set():  # a second signal has ended the first worker
                os._exit(1)
            log.warning("the first worker has gone, so this one drains")
            stop.set()

        host = assemble(settings.model_copy(update=own), broker)
        host.keep_running(report)
        host.keep_running(end_with_first)
        await host.serve(join(settings.host, settings.port), lambda _: None, stop)

    try:
        asyncio.run(run())
    except RefusedError as error:
        log.error("%s", error)
        sys.exit(1)
    os._exit(0)  # without the threads of calls that were cut off
