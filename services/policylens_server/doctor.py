"""What `policylens doctor` checks on this machine. A check says what it found, or raises with
what to fix.
"""

import asyncio
import importlib.util
import secrets

from google.protobuf.empty_pb2 import Empty

from policylens_server.errors import CorruptDataError, NotFoundError, PreconditionError
from policylens_server.rpc.access import access_for
from policylens_server.rpc.tls import server_credentials
from policylens_server.scratch import sweep_scratch
from policylens_server.settings import Settings
from policylens_server.storage.collection import Collection
from policylens_server.storage.store import Store, StoreError
from policylens_server.storage.sweep import is_manifest, sweep


def check_security(settings: Settings) -> str:
    access_for(settings)
    keys = "API keys" if settings.api_keys else "no API keys"
    tls = "TLS" if server_credentials(settings) else "no TLS"
    return f"{settings.host}, with {keys} and {'mutual ' * bool(settings.tls_client_ca)}{tls}"


def check_store(settings: Settings, verify: bool) -> str:
    """With `verify`, it reads every file and compares its checksum."""
    store, probe = Store(settings.store), f"doctor/{secrets.token_hex(8)}"
    try:
        exclusive = store.create(probe, b"first") and not store.create(probe, b"second")
        store.delete(probe)
        manifests = [key.removesuffix(".json") for key in store.keys() if is_manifest(key)]  # noqa: SIM118
        damaged = [name for name in manifests if not _is_whole(store, name, verify)]
    except StoreError as error:
        raise PreconditionError(
            f"{error.cause}; check that {settings.store} exists, has room and lets this user write"
        ) from None
    if not exclusive:
        raise PreconditionError(
            f"{settings.store} overwrites when told only to create, so two workers could take one "
            "job; use a store that honours If-None-Match"
        )
    if damaged:
        raise CorruptDataError(
            f"{len(damaged)} damaged: {', '.join(sorted(damaged)[:20])}; restore them from a "
            "backup, or delete them with such as `policylens traces delete`"
        )
    read = "every checksum matches" if verify else "every manifest reads"
    return f"{settings.store} is writable, and {read} ({len(manifests)} resources)"


def sweep_store(settings: Settings) -> str:
    sweep_scratch()
    swept = sweep(Store(settings.store))
    return f"deleted {len(swept):,} leftover files, of {sum(e.size for e in swept):,} bytes"


def check_redis(settings: Settings) -> str:
    if settings.redis is None:
        return "none is set, which suits a single process"
    from redis import RedisError

    from policylens_server.jobs.redis_broker import connect

    async def ping(url: str) -> None:
        async with connect(url) as redis:
            await redis.ping()

    try:
        asyncio.run(ping(settings.redis))
    except RedisError as error:
        raise PreconditionError(
            f"{str(error).rstrip('.')}; start Redis, or correct POLICYLENS_REDIS"
        ) from None
    return "it answers"


def check_device(settings: Settings) -> str:
    from policylens_server.policies.sessions import choose_runtime  # slow to import

    device = choose_runtime(settings.device, settings.inference_threads).device
    if device == "cpu" and settings.device == "auto":
        return 'cpu; for a GPU, install "policylens[gpu]" in place of [cpu]'
    return device


def check_training(settings: Settings) -> str:
    if importlib.util.find_spec("torch") is None:
        return 'not installed; to train here, pip install "policylens[train]"'
    return "torch is installed"


def _is_whole(store: Store, name: str, verify: bool) -> bool:
    prefix, _, identifier = name.rpartition("/")
    collection = Collection(store, prefix, "resource", Empty)
    try:
        files = collection.files(identifier)
        for file in files if verify else ():
            collection.read(identifier, file)
    except CorruptDataError:
        return False
    except NotFoundError:  # deleted since it was listed
        pass
    return True
