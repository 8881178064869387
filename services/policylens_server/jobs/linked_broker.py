"""The broker between the workers of one server, where there is no Redis."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Self

from policylens_server.jobs.broker import Broker

MAX_MESSAGE_BYTES = 2**28


class Link:
    """A line to another process, which carries lists of JSON values. Sending never blocks."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def open(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=end, limit=MAX_MESSAGE_BYTES))

    def send(self, *message: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps(message).encode() + b"\n")

    async def __aiter__(self) -> AsyncIterator[list[Any]]:
        """Ends when the other process does."""
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                yield json.loads(await self._reader.readuntil())


class LinkedBroker(Broker):
    """The first worker has a link to each of the others, and passes their notices on."""

    def __init__(self, first: Link | None = None) -> None:
        super().__init__()
        self._first, self.links = first, [first] if first else []

    def enqueue(self, queue: str, job: str) -> None:
        if self._first:  # it alone runs jobs
            self._loop.call_soon_threadsafe(self._first.send, "enqueue", queue, job)
        else:
            super().enqueue(queue, job)

    def publish(self, topic: str, message: bytes = b"", source: Link | None = None) -> None:
        super().publish(topic, message)
        for link in self.links:
            if link is not source:
                self._loop.call_soon_threadsafe(link.send, "publish", topic, message.hex())

    async def listen(self, link: Link) -> AsyncIterator[list[Any]]:
        """Takes its own messages from the link, and gives the rest."""
        async for message in link:
            match message:
                case ["enqueue", queue, job]:
                    self.enqueue(queue, job)
                case ["publish", topic, notice]:
                    self.publish(topic, bytes.fromhex(notice), link)
                case _:
                    yield message
