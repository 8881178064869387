"""Jobs run in order, and work is bounded and stops when nobody waits for it."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from google.protobuf.empty_pb2 import Empty
from harness import eventually, refused
from store.children import crash, fill_memory, never_end

from policylens.v1.jobs_pb2 import Job
from policylens_server import child, machine
from policylens_server.cancellation import check_cancelled
from policylens_server.jobs.broker import Broker
from policylens_server.jobs.records import Jobs, has_ended
from policylens_server.jobs.worker import Worker
from policylens_server.settings import Settings
from policylens_server.storage.store import Store
from policylens_server.summarizer import analyses, analyzer
from policylens_server.threads import ThreadPool


def run_jobs(folder, runner, earlier, later=0):
    """Submits some jobs before a restart and some after. Gives them all, once they have ended."""

    async def main():
        before, jobs = (Jobs(Store(folder), Broker(), Settings()) for _ in range(2))
        for number, to in enumerate([before] * earlier + [jobs] * later):
            to.submit(Job.KIND_SUMMARY, str(number), Empty())
        worker = asyncio.create_task(Worker(jobs, Job.KIND_SUMMARY, runner, shared=True).run())
        await asyncio.to_thread(eventually, lambda: not jobs.pending(Job.KIND_SUMMARY))
        worker.cancel()
        return list(map(jobs.get, jobs.collection.ids()))

    return asyncio.run(main())


def test_only_one_worker_gets_each_attempt_at_a_job(tmp_path):
    async def claims():
        first, second = (Jobs(Store(tmp_path), Broker(), Settings()) for _ in range(2))
        job = first.collection.id(first.submit(Job.KIND_SUMMARY, "contested", Empty()).name)
        return [first.claim(job, 1), second.claim(job, 1), second.claim(job, 2)]

    assert asyncio.run(claims()) == [True, False, True]


def test_jobs_run_oldest_first_even_if_the_queue_has_lost_them(tmp_path):
    order = []

    async def note(attempt):
        order.append(int(attempt.job.description))
        return ""

    assert all(map(has_ended, run_jobs(tmp_path, note, earlier=6, later=3)))
    assert order == list(range(9))


def test_a_runner_that_raises_cancelled_error_fails_only_its_job(tmp_path):
    async def give_up(attempt):
        raise asyncio.CancelledError

    assert [job.state for job in run_jobs(tmp_path, give_up, 2)] == [Job.STATE_FAILED] * 2


def test_abandoned_work_keeps_its_place_until_it_stops_and_waiting_work_never_starts():
    events, release = [], threading.Event()

    def work(name):
        events.append(f"{name} starts")
        release.wait()
        check_cancelled()
        events.append(f"{name} ends")

    async def main():
        pool = ThreadPool(1)
        calls = [asyncio.create_task(pool.run(work, name)) for name in "abc"]
        await asyncio.to_thread(eventually, lambda: events)
        for call in calls[:2]:
            call.cancel()
        await asyncio.sleep(0.05)
        assert events == ["a starts"]
        release.set()
        await calls[2]

    asyncio.run(main())
    assert events == ["a starts", "c starts", "c ends"]


@pytest.fixture
def in_child(monkeypatch):
    """Every analysis gets a child. Calling it puts a function in the place of the summary's."""
    monkeypatch.setattr(analyzer, "CHILD_FROM_BYTES", 0)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    return partial(monkeypatch.setattr, analyses, "summary_of")


def test_children_take_turns(in_child, tmp_path, monkeypatch):
    monkeypatch.setattr(child, "_places", threading.Semaphore(1))

    def call(_):
        function = "store.children:count_rivals"
        return child.call_in_child(function, bytes(tmp_path), seconds=60, memory=2**30)

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(call, range(2))) == [b"\1"] * 2


def test_a_child_makes_the_same_summary(client, trace, in_child, monkeypatch):
    isolated = client.summarize(trace(), holdout=trace(30)).message
    monkeypatch.undo()
    direct = client.summarize(trace(), holdout=trace(30)).message
    assert (isolated.nodes, isolated.fidelity) == (direct.nodes, direct.fidelity)


def test_a_child_reports_progress_and_is_killed_when_its_job_is_cancelled(client, trace, in_child):
    in_child(never_end)
    job = client.start_summary(trace()).name
    progress = next(news.progress for news in client.watch_job(job) if news.progress.done == 50)
    process = Path("/proc", progress.stage.split()[1])
    assert process.exists()
    client.cancel_job(job)
    eventually(lambda: not process.exists())


def test_a_child_that_crashes_takes_only_its_job_down(client, trace, in_child):
    in_child(crash)
    with refused("RESOURCE_EXHAUSTED", "stopped"):
        client.summarize(trace())
    assert client.list_jobs()


def test_a_child_leaves_the_server_room_in_a_small_container(
    client, trace, in_child, tmp_path, monkeypatch
):
    (tmp_path / "memory.max").write_text("2000000000\n")
    monkeypatch.setattr(machine, "CGROUP_LIMITS", [tmp_path / "memory.max"])
    in_child(fill_memory)
    with refused("RESOURCE_EXHAUSTED", "more than 1,500,000,000 bytes of memory"):
        client.summarize(trace())
