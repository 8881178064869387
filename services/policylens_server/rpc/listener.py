"""A host's gRPC server: its ports, its health, and how it drains."""

import importlib
import logging
import pkgutil
from collections.abc import Sequence

import grpc
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from policylens import v1
from policylens.kserve import open_inference_pb2
from policylens_server.errors import PreconditionError
from policylens_server.rpc.access import Access, access_for, is_loopback
from policylens_server.rpc.interceptor import Interceptor
from policylens_server.rpc.tls import server_credentials
from policylens_server.settings import Settings

log = logging.getLogger(__name__)
EXCLUSIVE = ("grpc.so_reuseport", 0)  # or two servers would share a port in silence
PING_SECONDS = 60  # without pings, the stream of a caller that vanished would stay open
# gRPC does not tell a server why it cut a call off. So it lets through messages of this many times
# the limit, which `Call` refuses with the cause.
OVERSIZE = 3
# By default, gRPC hangs up on a client that pings more often than every five minutes.
ACCEPT_PINGS = [
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
]


class Listener:
    def __init__(self, settings: Settings, private: bool) -> None:
        """A private one is on a socket that only its user can open, so it checks no keys."""
        self.settings, self.private = settings, private
        largest = min(OVERSIZE * settings.max_message_bytes, 2**31 - 1)
        options = [("grpc.max_receive_message_length", largest), *ACCEPT_PINGS]
        if private or settings.inference_workers == 1:
            options.append(EXCLUSIVE)
        access, tracing, self._credentials = Access(), None, None
        if not private:
            access, self._credentials = access_for(settings), server_credentials(settings)
            options.append(("grpc.keepalive_time_ms", PING_SECONDS * 1000))
            if age := settings.max_connection_age_seconds:  # its grace is endless by default
                options.append(("grpc.max_connection_age_ms", round(age * 1000)))
            if settings.otlp_endpoint:
                from policylens_server.telemetry.tracing import Tracing  # slow to import

                tracing = Tracing(settings.otlp_endpoint)
            if not (self._credentials or is_loopback(settings.host)):
                log.warning("TLS is off, so keys and data cross the network as plain text")
        self.server = grpc.aio.server(
            interceptors=[Interceptor(access, settings, tracing)], options=options
        )
        self._health = health.aio.HealthServicer()
        self._probes: grpc.aio.Server | None = None

    async def start(self, address: str, services: Sequence[str]) -> int:
        """Gives the port."""
        services = [*services, health.SERVICE_NAME, reflection.SERVICE_NAME]
        pool = None if self.private else _pool_of_all_protos()
        reflection.enable_server_reflection(services, self.server, pool)
        for service in services:
            await self._health.set(service, health_pb2.HealthCheckResponse.SERVING)
        port = await self._open(self.server, address, self._credentials)
        if self.settings.health_port is not None and not self.private:
            self._probes = grpc.aio.server(options=[EXCLUSIVE])
            host = self.settings.host
            opened = await self._open(self._probes, join(host, self.settings.health_port), None)
            log.info("health checks at %s", join(host, opened))
        return port

    async def drain(self) -> None:
        await self._health.enter_graceful_shutdown()
        await self.server.stop(None if self.private else self.settings.shutdown_grace_seconds)
        if self._probes:
            await self._probes.stop(None)

    async def _open(
        self, server: grpc.aio.Server, address: str, credentials: grpc.ServerCredentials | None
    ) -> int:
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        try:
            if credentials:
                port = server.add_secure_port(address, credentials)
            else:
                port = server.add_insecure_port(address)
        except RuntimeError:
            await self.server.stop(None)
            raise PreconditionError(f"cannot listen on {address}: is the port in use?") from None
        await server.start()
        return port


def _pool_of_all_protos() -> DescriptorPool:
    """For reflection, which behind a gateway one process answers for every service.

    The default pool would lack KServe's messages, whose names other packages define too.
    """
    pool = DescriptorPool()

    def add(file: FileDescriptor) -> None:
        for dependency in file.dependencies:
            add(dependency)
        pool.AddSerializedFile(file.serialized_pb)

    names = [module.name for module in pkgutil.iter_modules(v1.__path__, "policylens.v1.")]
    ours = [importlib.import_module(name) for name in names if name.endswith("_pb2")]
    for module in (*ours, open_inference_pb2, health_pb2, reflection_pb2):
        add(module.DESCRIPTOR)
    return pool


def join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
