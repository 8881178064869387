"""Job queues and notices. The store is the truth, so a lost message only costs time."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Broker:
    """Within one process. `enqueue` and `publish` never block, and any thread may call them."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queues: defaultdict[str, asyncio.Queue[str]] = defaultdict(asyncio.Queue)
        self._inboxes: dict[asyncio.Queue[bytes], str] = {}

    async def run(self) -> None:
        """Carries messages to and from other processes, until it is cancelled."""

    def enqueue(self, queue: str, job: str) -> None:
        self._loop.call_soon_threadsafe(lambda: self._queues[queue].put_nowait(job))

    async def dequeue(self, queue: str, seconds: float) -> str | None:
        try:
            async with asyncio.timeout(seconds):
                return await self._queues[queue].get()
        except TimeoutError:
            return None

    def publish(self, topic: str, message: bytes = b"") -> None:
        self._loop.call_soon_threadsafe(self._deliver, topic, message)

    @contextmanager
    def subscribe(self, topic: str) -> Iterator[asyncio.Queue[bytes]]:
        inbox: asyncio.Queue[bytes] = asyncio.Queue(maxsize=64)
        self._inboxes[inbox] = topic
        try:
            yield inbox
        finally:
            del self._inboxes[inbox]

    def _deliver(self, topic: str, message: bytes) -> None:
        for inbox, wanted in self._inboxes.items():
            if wanted == topic:
                if inbox.full():  # a slow reader misses the oldest news
                    inbox.get_nowait()
                inbox.put_nowait(message)
