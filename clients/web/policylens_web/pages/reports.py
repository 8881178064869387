"""Summaries and diagnoses, shown as the server draws them."""

from flask import Blueprint, request
from flask.typing import ResponseReturnValue

from policylens_web.forms import Go, go
from policylens_web.guard import report
from policylens_web.pages.traces import workbench
from policylens_web.state import console

pages = Blueprint("reports", __name__)


@pages.get("/<any(summaries, diagnoses):kind>/<key>")
def show(kind: str, key: str) -> ResponseReturnValue:
    client = console.client
    made = client.get_summary(key) if kind == "summaries" else client.get_diagnosis(key)
    if "report" in request.args:
        return report(made.render("html"))
    return workbench("made.html", made.trace, made.name, shown=made.message)


@pages.post("/<any(summaries, diagnoses):kind>/<key>/delete")
def delete(kind: str, key: str) -> Go:
    client = console.client
    (client.delete_summary if kind == "summaries" else client.delete_diagnosis)(key)
    return go("/traces")
