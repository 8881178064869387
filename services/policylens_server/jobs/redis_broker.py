"""The broker between processes. While Redis is down, they fall back on polling the store."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar, cast

from redis import RedisError
from redis.asyncio import Redis

from policylens_server.errors import InvalidInputError
from policylens_server.jobs.broker import Broker
from policylens_server.telemetry import metrics

Result = TypeVar("Result")
log = logging.getLogger(__name__)
QUEUES, TOPICS = "policylens:queue:", "policylens:topic:"


def connect(url: str) -> Redis:
    try:
        return Redis.from_url(url, socket_connect_timeout=2, socket_timeout=5)
    except ValueError:  # its text can quote the password
        raise InvalidInputError(
            "setting redis: not a valid URL; percent-encode any /, ? or # in its password"
        ) from None


async def _cancellable(call: Awaitable[Result]) -> Result:
    """On Python 3.11, redis-py loses a cancellation that comes just as a command has been sent."""
    try:
        return await call
    finally:
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError


class RedisBroker(Broker):
    def __init__(self, url: str) -> None:
        super().__init__()
        self._redis = connect(url)
        self._outbox: asyncio.Queue[Callable[[], Awaitable[object]]] = asyncio.Queue(maxsize=1024)

    async def run(self) -> None:
        async with self._redis, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._send())
            tasks.create_task(self._listen())

    def enqueue(self, queue: str, job: str) -> None:
        self._post(lambda: self._redis.rpush(QUEUES + queue, job))

    async def dequeue(self, queue: str, seconds: float) -> str | None:
        try:
            popped = await _cancellable(self._redis.blpop([QUEUES + queue], timeout=seconds))
        except RedisError:
            await asyncio.sleep(seconds)
            return None
        return cast(bytes, popped[1]).decode() if popped else None

    def publish(self, topic: str, message: bytes = b"") -> None:
        self._post(lambda: self._redis.publish(TOPICS + topic, message))

    def _post(self, command: Callable[[], Awaitable[object]]) -> None:
        def put() -> None:
            with suppress(asyncio.QueueFull):
                self._outbox.put_nowait(command)

        self._loop.call_soon_threadsafe(put)

    async def _send(self) -> None:
        while True:
            command = await self._outbox.get()
            with suppress(RedisError):  # `_listen` reports the outage
                await _cancellable(command())

    async def _listen(self) -> None:
        down = False
        while True:
            try:
                async with self._redis.pubsub(ignore_subscribe_messages=True) as topics:
                    await _cancellable(topics.psubscribe(TOPICS + "*"))
                    if down:
                        log.info("Redis is back")
                    down = False
                    metrics.REDIS_DOWN.set(0)
                    while True:
                        if message := await _cancellable(topics.get_message(timeout=5)):
                            topic = message["channel"].decode().removeprefix(TOPICS)
                            self._deliver(topic, message["data"])
            except RedisError as error:
                if not down:
                    log.warning("Redis is out of reach, so jobs and notices are slower: %s", error)
                down = True
                metrics.REDIS_DOWN.set(1)
                await asyncio.sleep(2)
