"""One piece of work, asked for or handed out twice."""

import signal
from concurrent.futures import ThreadPoolExecutor

from redis import Redis
from rig import Rig, eventually
from work import TRACE, freeze_mid_summary, model_file


def two_workers_one_job(rig: Rig) -> str:
    rig.redis()
    first = rig.serve("summarizer", lease_seconds=3, summary_workers=1)
    trace, job = freeze_mid_summary(rig, first)
    second = rig.serve("summarizer", lease_seconds=600, summary_workers=4)
    summary = second.client.wait(job)
    ended, stored = second.client.get_job(job), (rig.store / f"{summary}.json").read_bytes()
    assert ended.attempts >= 2
    first.send_signal(signal.SIGCONT)  # it still believes that the job is its own
    first.logged(f"{job}: no longer this worker's")
    assert first.client.get_job(job) == ended
    assert (rig.store / f"{summary}.json").read_bytes() == stored
    first.kill_now()

    with Redis.from_url(rig.environment["POLICYLENS_REDIS"]) as redis:
        front = rig.serve("summarizer", summary_workers=0).client
        second.send_signal(signal.SIGSTOP)
        job = front.start_summary(trace).name
        redis.rpush("policylens:queue:summary", *[job.removeprefix("jobs/")] * 8)
        second.send_signal(signal.SIGCONT)
        front.wait(job)
        eventually(lambda: redis.dbsize() == 0)
    assert front.get_job(job).attempts == 1
    assert len(front.list_summaries()) == 2
    return "a worker that wakes after its lease changes nothing; a job queued 9 times runs once"


def create_retried(rig: Rig) -> str:
    clients = [rig.serve("summarizer", "training", training_workers=0).client for _ in range(2)]
    client, model = clients[0], model_file(rig, clients[0])
    trace = client.upload_trace(TRACE, request_id="first").name
    creates = [
        lambda client: client.upload_trace(TRACE, request_id="second").name,
        lambda client: client.start_summary(trace, request_id="once").name,
        lambda client: client.train("pong", request_id="once").name,
        lambda client: client.upload_model(model, "copy", request_id="once").version,
    ]
    with ThreadPoolExecutor(4) as threads:
        for create in creates:
            assert len(set(threads.map(create, clients * 2))) == 1
    assert (len(client.list_traces()), len(client.list_jobs())) == (2, 2)
    assert len([found for found in client.list_models() if not found.bundled]) == 1
    rig.expect_whole_store()
    return "four racing calls to two servers make one trace, summary job, training job or model"
