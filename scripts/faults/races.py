"""Deletes that race with other calls, and jobs that compete for workers."""

import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from rig import Rig, eventually
from work import TRACE, frames, model_file

ROUNDS = 60


def delete_during_upload(rig: Rig) -> str:
    uploader, deleter = (rig.serve("summarizer").client for _ in range(2))
    path, survived = rig.folder / "short.csv", 0
    path.write_text("x,action\n1,0\n2,1\n")
    with ThreadPoolExecutor() as threads:
        for turn in range(ROUNDS):
            name = uploader.upload_trace(path, request_id=str(turn)).name
            again = threads.submit(uploader.upload_trace, path, request_id=str(turn))
            threading.Event().wait(turn % 10 / 2000)
            deleter.delete_trace(name)
            if again.result().name != name:  # or else it came first, and was rightly deleted
                uploader.suggest_predicates(again.result().name)
                survived += 1
    assert len(uploader.list_traces()) == survived
    rig.expect_whole_store()
    return f"in {ROUNDS} races, each of the {survived} uploads that came second is whole"


def delete_during_use_of_model(rig: Rig) -> str:
    user, owner = (rig.serve("inference").client for _ in range(2))
    path, done = model_file(rig, owner), threading.Event()
    owner.upload_model(path, "m")
    history = frames()[:4]

    def use() -> int:
        calls = 0
        while not done.wait(0.005):
            user.download_model("m")
            user.explain("m", history, first=True)
            user.list_models()
            calls += 3
        return calls

    def upload_and_delete(_: int) -> int:
        version = owner.upload_model(path, "m").version
        owner.delete_model(f"m@{version}")
        return int(version)

    with ThreadPoolExecutor(3) as threads:
        using = threads.submit(use)
        try:
            versions = sorted(threads.map(upload_and_delete, range(6)))
        finally:
            done.set()
    assert versions == list(range(2, 8)), versions
    rig.expect_whole_store()
    return f"six versions came and went, each with its own number; {using.result()} calls, no error"


def job_deleted_and_asked_again(rig: Rig) -> str:
    asker, deleter = (rig.serve("summarizer").client for _ in range(2))
    path, jobs_of = rig.folder / "short.csv", defaultdict(set)
    path.write_text("x,action\n1,0\n2,1\n")
    trace = asker.upload_trace(path).name
    with ThreadPoolExecutor() as threads:
        for turn in range(ROUNDS // 3):
            job = asker.start_summary(trace, request_id="same").name
            jobs_of[asker.wait(job)].add(job)
            again = threads.submit(asker.start_summary, trace, request_id="same")
            threading.Event().wait(turn % 10 / 2000)
            deleter.delete_job(job)
            again.result()
    assert [len(jobs) for jobs in jobs_of.values()] == [1] * (ROUNDS // 3), jobs_of
    rig.expect_whole_store()
    return f"{len(jobs_of)} jobs in turn under one request_id, each with a summary of its own"


def backlog_after_restart(rig: Rig) -> str:
    server = rig.serve("summarizer", summary_workers=0)
    trace = server.client.upload_trace(TRACE).name
    earlier = [server.client.start_summary(trace).name for _ in range(8)]
    server.kill_now()
    client = rig.serve("summarizer", summary_workers=1).client

    def keep_the_queue_full() -> bool:
        client.start_summary(trace)
        return client.get_job(earlier[-1]).HasField("end_time")

    eventually(keep_the_queue_full)
    jobs = sorted(client.list_jobs(), key=lambda job: job.create_time.ToNanoseconds())
    ends = [job.end_time.ToNanoseconds() for job in jobs[:9] if job.HasField("end_time")]
    assert len(ends) >= 8 and ends == sorted(ends)
    return f"8 jobs from before it ran in order, ahead of {len(jobs) - 8} newer ones"
