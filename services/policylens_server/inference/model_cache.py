"""The models that are loaded: each when it is first asked for, until it falls idle."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from weakref import WeakValueDictionary, finalize

from policylens.v1.models_pb2 import Model
from policylens_server.errors import NotFoundError, UnavailableError
from policylens_server.inference.batcher import Batcher
from policylens_server.models.registry import MODELS_CHANGED, key_of
from policylens_server.policies.kinds import open_policy
from policylens_server.policies.sessions import choose_runtime
from policylens_server.rpc.host import Host
from policylens_server.telemetry import metrics

log = logging.getLogger(__name__)
FRESH_SECONDS = 2  # before a name is resolved to a version again, in case a notice was lost
RECHECK_SECONDS = 1  # to wait for the store, before answering with the version found last time


@dataclass(frozen=True)
class Resolved:
    batcher: Batcher
    checked: float


class ModelCache:
    def __init__(self, host: Host) -> None:
        self.host = host
        device, threads = host.settings.device, host.settings.inference_threads
        self.runtime = choose_runtime(device, threads, host.settings.cuda_graphs)
        metrics.PROVIDER.set(1, self.runtime.device)
        self._names: dict[str, Resolved] = {}
        # A version stays loaded while a recently used name, or a stream, refers to it.
        self.loaded: WeakValueDictionary[tuple[str, str], Batcher] = WeakValueDictionary()
        self._changed = 0.0  # when the last notice came
        self._loading = asyncio.Lock()

    async def get(self, name: str) -> Batcher:
        known, asked = self._names.get(name), time.monotonic()
        if known and known.checked > max(self._changed, asked - FRESH_SECONDS):
            return known.batcher
        try:
            batcher = await self._resolve(name, RECHECK_SECONDS if known else None)
        except (UnavailableError, TimeoutError):
            if known is None:
                raise
            batcher = known.batcher  # what is loaded keeps serving without the store
        self._names[name] = Resolved(batcher, asked)
        return batcher

    async def tidy(self) -> None:
        """Looks names up again when models change, and lets idle ones go."""
        idle = self.host.settings.model_idle_seconds
        with self.host.broker.subscribe(MODELS_CHANGED) as notices:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(idle / 2):
                        await notices.get()
                    self._changed = time.monotonic()
                oldest = time.monotonic() - idle - FRESH_SECONDS
                self._names = {
                    name: known for name, known in self._names.items() if known.checked > oldest
                }

    async def _resolve(self, name: str, timeout: float | None) -> Batcher:
        while True:
            model = await asyncio.wait_for(asyncio.to_thread(self.host.models.get, name), timeout)
            try:
                return await self._load(model)
            except NotFoundError:  # deleted since, so the name may now mean an earlier version
                if await asyncio.to_thread(self.host.models.get, name) == model:
                    raise

    async def _load(self, model: Model) -> Batcher:
        key = key_of(model), model.checksum  # a store can be replaced or restored from a backup
        if batcher := self.loaded.get(key):
            return batcher
        async with self._loading:
            if (batcher := self.loaded.get(key)) is None:
                read = partial(self.host.models.read, model)
                policy = await asyncio.to_thread(open_policy, model, read, self.runtime)
                batcher = self.loaded[key] = Batcher(policy)
                log.info("loaded model %s on %s", key[0], policy.source.device)
                finalize(policy, log.info, "unloaded model %s", key[0]).atexit = False
        return batcher
