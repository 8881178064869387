"""The models that are loaded: each when it is first asked for, until it falls idle."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

from policylens_server.errors import UnavailableError
from policylens_server.inference.batcher import Batcher
from policylens_server.inference.engine import open_engine
from policylens_server.platform.host import Host
from policylens_server.platform.models import GRAPH, MODELS_CHANGED, key_of

log = logging.getLogger(__name__)
FRESH_SECONDS = 2  # how long a name's meaning is trusted, should a notice be lost


@dataclass(frozen=True)
class Meaning:
    batcher: Batcher
    checked: float


class Catalogue:
    def __init__(self, host: Host, device: str) -> None:
        self.host, self.device = host, device
        self._names: dict[str, Meaning] = {}
        # A version stays loaded while a recently used name, or a stream, refers to it.
        self.loaded: WeakValueDictionary[tuple[str, str], Batcher] = WeakValueDictionary()
        self._changed = 0.0  # when the last notice came
        self._loading = asyncio.Lock()

    async def get(self, name: str) -> Batcher:
        known, asked = self._names.get(name), time.monotonic()
        if known and known.checked > max(self._changed, asked - FRESH_SECONDS):
            return known.batcher
        try:
            batcher = await self._load(name)
        except UnavailableError:
            if known is None:
                raise
            batcher = known.batcher  # what is loaded keeps serving without the store
        self._names[name] = Meaning(batcher, asked)
        return batcher

    async def tidy(self) -> None:
        """Looks names up again when models change, and lets idle ones go."""
        idle = self.host.settings.model_idle_seconds
        with self.host.messenger.subscribe(MODELS_CHANGED) as notices:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(idle / 2):
                        await notices.get()
                    self._changed = time.monotonic()
                oldest = time.monotonic() - idle - FRESH_SECONDS
                self._names = {
                    name: meaning
                    for name, meaning in self._names.items()
                    if meaning.checked > oldest
                }

    async def _load(self, name: str) -> Batcher:
        model = await asyncio.to_thread(self.host.models.get, name)
        key = key_of(model), model.checksum  # a deleted version's number can be used again
        if batcher := self.loaded.get(key):
            return batcher
        async with self._loading:
            if (batcher := self.loaded.get(key)) is None:
                graph = await asyncio.to_thread(self.host.models.read, model, GRAPH)
                threads = self.host.settings.inference_threads
                engine = await asyncio.to_thread(open_engine, model, graph, self.device, threads)
                batcher = self.loaded[key] = Batcher(engine)
                log.info("loaded model %s on %s", key[0], self.device)
        return batcher
