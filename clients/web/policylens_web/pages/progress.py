"""A slow call's progress, and then its result."""

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from policylens_web.forms import Go, go
from policylens_web.guard import report
from policylens_web.state import console

pages = Blueprint("progress", __name__)


@pages.get("/work/<key>")
def follow(key: str) -> ResponseReturnValue:
    work = console.works.get(key)
    if work.outcome.done():
        return work.show(work.outcome.result())
    return render_template("work.html", work=work)


@pages.post("/work/<key>/cancel")
def cancel(key: str) -> Go:
    console.works.get(key).cancelled = True
    return go("/")


def show_report(html: bytes) -> ResponseReturnValue:
    """For work whose result is a page of the server's."""
    return report(html) if "report" in request.args else render_template("report.html")
