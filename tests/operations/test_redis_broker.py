"""A server stops by cancelling its tasks, so none may outlive that inside a call to Redis."""

import asyncio

import pytest
from harness import redis_server

from policylens_server.jobs.redis_broker import RedisBroker

pytestmark = pytest.mark.ci


async def dequeue(broker):
    await broker.dequeue("training", 0.1)


async def send_and_listen(broker):
    broker.publish("topic")
    await broker.run()


@pytest.mark.parametrize("work", [dequeue, send_and_listen])
def test_it_can_be_cancelled_at_any_turn_of_the_loop(work):
    async def cancel_after(turns):
        task = asyncio.create_task(work(RedisBroker(redis.url)))
        for _ in range(turns):
            await asyncio.sleep(0)
        if task.cancel():
            await asyncio.wait([task], timeout=20)
            assert task.cancelled(), turns

    with redis_server() as redis:
        for turns in range(40):
            asyncio.run(cancel_after(turns))
