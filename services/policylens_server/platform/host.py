"""One server process: a gRPC server, and what the services mounted in it share."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import grpc
from google.protobuf.descriptor import FileDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from policylens.v1 import jobs_pb2, jobs_pb2_grpc, models_pb2, models_pb2_grpc
from policylens_server.errors import PreconditionError
from policylens_server.platform.job_servicer import JobServicer
from policylens_server.platform.jobs import Jobs, Kind
from policylens_server.platform.messenger import Messenger
from policylens_server.platform.model_servicer import ModelServicer
from policylens_server.platform.models import Models
from policylens_server.platform.settings import Settings
from policylens_server.platform.statuses import StatusInterceptor
from policylens_server.platform.store import Store
from policylens_server.platform.worker import Runner, Worker

Servicer = TypeVar("Servicer")
GRACE_SECONDS = 5


class Host:
    def __init__(self, settings: Settings, private: bool = False) -> None:
        """A private host serves one command, and runs only the jobs that the command creates."""
        self.settings, self.private = settings, private
        self.store = Store(settings.store)
        self.messenger = _messenger(None if private else settings.redis)
        self.jobs = Jobs(self.store, self.messenger, settings)
        self.models = Models(self.store, self.messenger)
        self._loops: list[Callable[[], Coroutine[Any, Any, None]]] = [self.messenger.run]
        self._services = [reflection.SERVICE_NAME]
        self._server = grpc.aio.server(
            interceptors=[StatusInterceptor()],
            options=[
                ("grpc.so_reuseport", 0),  # or two servers would share a port in silence
                ("grpc.max_receive_message_length", settings.max_message_bytes),
            ],
        )
        self._health = health.aio.HealthServicer()  # type: ignore[attr-defined]
        self.mount(
            health_pb2_grpc.add_HealthServicer_to_server, self._health, health_pb2.DESCRIPTOR
        )
        self.mount(
            jobs_pb2_grpc.add_JobServiceServicer_to_server,
            JobServicer(self.jobs),
            jobs_pb2.DESCRIPTOR,
        )
        self.mount(
            models_pb2_grpc.add_ModelServiceServicer_to_server,
            ModelServicer(self.models),
            models_pb2.DESCRIPTOR,
        )

    def mount(
        self, add: Callable[[Servicer, Any], None], servicer: Servicer, proto: FileDescriptor
    ) -> None:
        add(servicer, self._server)
        self._services += [service.full_name for service in proto.services_by_name.values()]

    def keep_running(self, loop: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs `loop` for as long as the host serves."""
        self._loops.append(loop)

    def employ(self, kind: Kind, runner: Runner, workers: int) -> None:
        for _ in range(1 if self.private else workers):
            self.keep_running(Worker(self.jobs, kind, runner, adopts=not self.private).run)

    async def serve(self, address: str, ready: Callable[[int], None], stop: asyncio.Event) -> None:
        """Serves until `stop` is set. `ready` gets the port."""
        reflection.enable_server_reflection(self._services, self._server)
        try:
            port = self._server.add_insecure_port(address)
        except RuntimeError:
            raise PreconditionError(f"cannot listen on {address}: is the port in use?") from None
        for service in self._services:
            await self._health.set(service, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()
        async with asyncio.TaskGroup() as group:
            loops = [group.create_task(loop()) for loop in self._loops]
            ready(port)
            await stop.wait()
            await self._health.enter_graceful_shutdown()
            await self._server.stop(None if self.private else GRACE_SECONDS)
            for loop in loops:
                loop.cancel()


def _messenger(redis: str | None) -> Messenger:
    if redis is None:
        return Messenger()
    from policylens_server.platform.redis_messenger import RedisMessenger  # slow to import

    return RedisMessenger(redis)
