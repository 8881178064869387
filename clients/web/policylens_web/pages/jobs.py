"""Jobs, with their progress."""

import time

from flask import Blueprint, redirect, render_template, request
from flask.typing import ResponseReturnValue

from policylens import PolicyLensError
from policylens.v1.jobs_pb2 import Job
from policylens_web.curves import curve_lines
from policylens_web.forms import Go, go
from policylens_web.state import console
from policylens_web.work import QUICK_SECONDS

pages = Blueprint("jobs", __name__)
SHOWN = 200


@pages.get("/jobs")
def index() -> str:
    jobs = console.client.list_jobs()[::-1]
    jobs.sort(key=lambda job: job.state not in (job.STATE_QUEUED, job.STATE_RUNNING))
    return render_template("jobs.html", jobs=jobs[:SHOWN], older=max(0, len(jobs) - SHOWN))


@pages.get("/jobs/<key>")
def details(key: str) -> ResponseReturnValue:
    job = console.client.get_job(key)
    if "open" in request.args and job.state == job.STATE_SUCCEEDED:
        return redirect(f"/{job.result}")
    lines = curve_lines(console.client, job.name) if job.kind == job.KIND_TRAINING else []
    return render_template("job.html", job=job, lines=lines)


@pages.post("/jobs/<key>/cancel")
def cancel(key: str) -> Go:
    return go(f"/{console.client.cancel_job(key).name}")


@pages.post("/jobs/<key>/resume")
def resume(key: str) -> Go:
    return go(f"/{console.client.resume_training(key).name}")


@pages.post("/jobs/<key>/delete")
def delete(key: str) -> Go:
    console.client.delete_job(key)
    return go("/jobs")


def go_to_result(job: Job) -> Go:
    """To what a quick job made, or else to its progress."""
    deadline = time.monotonic() + QUICK_SECONDS
    while job.state in (job.STATE_QUEUED, job.STATE_RUNNING) and time.monotonic() < deadline:
        time.sleep(0.1)
        job = console.client.get_job(job.name)
    if job.state == job.STATE_FAILED:
        raise PolicyLensError.from_status(job.error)
    return go(f"/{job.name}?open")
