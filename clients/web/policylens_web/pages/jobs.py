"""Jobs, with their progress."""

from collections.abc import Callable

from flask import Blueprint, render_template

from policylens.v1.jobs_pb2 import Job
from policylens_web.curves import curve_lines
from policylens_web.forms import Go, go
from policylens_web.refusals import FieldError, blaming
from policylens_web.state import console
from policylens_web.work import OnStage

pages = Blueprint("jobs", __name__)
SHOWN = 200


@pages.get("/jobs")
def index() -> str:
    jobs = console.client.list_jobs()[::-1]
    jobs.sort(key=lambda job: job.state not in (job.STATE_QUEUED, job.STATE_RUNNING))
    return render_template("jobs.html", jobs=jobs[:SHOWN], older=max(0, len(jobs) - SHOWN))


@pages.get("/jobs/<key>")
def details(key: str) -> str:
    job = console.client.get_job(key)
    lines = curve_lines(console.client, job.name) if job.kind == job.KIND_TRAINING else []
    return render_template("job.html", job=job, lines=lines)


@pages.post("/jobs/<key>/cancel")
def cancel(key: str) -> Go:
    console.client.cancel_job(key)
    return go("")


@pages.post("/jobs/<key>/resume")
def resume(key: str) -> Go:
    """Pressed twice, or on a stale page, it leads to the job that went on."""
    client = console.client
    later = client.get_job(key).resumed_as
    return go(f"/{later or client.resume_training(key, request_id=f'resume {key}').name}")


@pages.post("/jobs/<key>/delete")
def delete(key: str) -> Go:
    console.client.delete_job(key)
    return go("/jobs")


def go_to_result(job: Job, field: str = "", undo: Callable[[], object] = lambda: None) -> Go:
    """Follows a job to what it makes. If it fails, `field` is blamed and `undo` is called."""
    client = console.client

    def call(advance: OnStage) -> str:
        try:
            with blaming(field):
                return f"/{client.wait(job.name, lambda news: advance(news.progress))}"
        except FieldError:
            undo()
            raise

    return console.works.start(call, stop=lambda: client.cancel_job(job.name))
