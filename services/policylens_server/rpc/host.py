"""One server process: a gRPC server, and what the services mounted in it share."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from google.protobuf.descriptor import FileDescriptor

from policylens.v1 import jobs_pb2, jobs_pb2_grpc, models_pb2, models_pb2_grpc
from policylens_server.errors import UnavailableError
from policylens_server.jobs.broker import Broker
from policylens_server.jobs.records import Jobs, Kind
from policylens_server.jobs.worker import Runner, Worker, measure_queue
from policylens_server.models.registry import ModelRegistry
from policylens_server.rpc.job_servicer import JobServicer
from policylens_server.rpc.listener import Listener
from policylens_server.rpc.model_servicer import ModelServicer
from policylens_server.scratch import sweep_scratch
from policylens_server.settings import Settings
from policylens_server.storage.store import Store
from policylens_server.storage.sweep import sweep
from policylens_server.threads import ThreadPool

log = logging.getLogger(__name__)
Servicer = TypeVar("Servicer")
Loop = Callable[[], Coroutine[Any, Any, None]]
THREADS = 64  # they mostly wait for the store, and asyncio's default follows the number of cores
SWEEP_SECONDS = 6 * 3600
PRIVATE_SWEEP_DELAY_SECONDS = 60  # so that quick commands do not read the whole store


class Host:
    def __init__(
        self, settings: Settings, private: bool = False, broker: Broker | None = None
    ) -> None:
        """A private host serves one command, and runs only the jobs that the command creates.

        `broker` is used where there is no Redis.
        """
        self.settings, self.private = settings, private
        self._listener = Listener(settings, private)
        self.store = Store(settings.store)
        self.broker = broker or Broker()
        if settings.redis and not private:
            from policylens_server.jobs.redis_broker import RedisBroker  # slow to import

            self.broker = RedisBroker(settings.redis)
        self.jobs = Jobs(self.store, self.broker, settings)
        self.models = ModelRegistry(self.store, self.broker)
        self._loops: list[Loop] = [self.broker.run, self._sweep_regularly]
        self._sweeps: list[Callable[[], object]] = [sweep_scratch, partial(sweep, self.store)]
        self._last_tasks: list[Loop] = []
        self._workers: list[Worker] = []
        self._services: list[str] = []
        self._stopping = asyncio.Event()
        self.mount(
            jobs_pb2_grpc.add_JobServiceServicer_to_server,
            JobServicer(self.jobs, self._stopping),
            jobs_pb2.DESCRIPTOR,
        )
        self.mount(
            models_pb2_grpc.add_ModelServiceServicer_to_server,
            ModelServicer(self.models, settings.max_upload_bytes),
            models_pb2.DESCRIPTOR,
        )

    def mount(
        self, add: Callable[[Servicer, Any], None], servicer: Servicer, proto: FileDescriptor
    ) -> None:
        """Its methods need the scope `admin` until scopes.py lists them."""
        add(servicer, self._listener.server)
        self._services += [service.full_name for service in proto.services_by_name.values()]

    def keep_running(self, loop: Loop) -> None:
        """Runs `loop` for as long as the host serves."""
        self._loops.append(loop)

    def before_exit(self, finish: Loop) -> None:
        """Awaits `finish` once the last call has ended."""
        self._last_tasks.append(finish)

    def add_sweep(self, tidy: Callable[[], object]) -> None:
        """Calls `tidy` in a thread when the host starts, and every few hours."""
        self._sweeps.append(tidy)

    def add_workers(self, kind: Kind, runner: Runner, workers: int) -> None:
        for _ in range(1 if self.private else workers):
            self._workers.append(Worker(self.jobs, kind, runner, shared=not self.private))
        if self.settings.metrics_port is not None and not self.private:
            self.keep_running(partial(measure_queue, self.jobs, kind))

    def adopt_jobs(self) -> None:
        """Lets a private host go on with the jobs that earlier ones left unfinished."""
        for worker in self._workers:
            worker.adopt_pending()

    async def serve(self, address: str, ready: Callable[[int], None], stop: asyncio.Event) -> None:
        """Serves until `stop` is set. `ready` gets the port."""
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS))
        port = await self._listener.start(address, self._services)
        async with asyncio.TaskGroup() as group:
            loops = [group.create_task(loop()) for loop in self._loops]
            workers = [group.create_task(worker.run()) for worker in self._workers]
            ready(port)
            await stop.wait()
            self._stopping.set()
            for worker in workers:  # first, so that another process takes their jobs meanwhile
                worker.cancel()
            await self._listener.drain()
            for loop in loops:
                loop.cancel()
        for finish in self._last_tasks:
            await finish()

    async def _sweep_regularly(self) -> None:
        thread = ThreadPool(1)
        await asyncio.sleep(PRIVATE_SWEEP_DELAY_SECONDS if self.private else 0)
        while True:
            for tidy in self._sweeps:
                try:
                    await thread.run(tidy)
                except UnavailableError:  # logged by the store
                    continue
                except Exception:  # leftovers only take room, so the server goes on
                    log.exception("a sweep failed")
            await asyncio.sleep(SWEEP_SECONDS)
