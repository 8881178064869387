"""Summaries, diagnoses and comparisons, shown as the server draws them."""

from collections.abc import Callable

from flask import Blueprint, request
from flask.typing import ResponseReturnValue

from policylens import Comparison, Diagnosis, Summary
from policylens_web.forms import Go, go
from policylens_web.guard import report
from policylens_web.pages.traces import workbench
from policylens_web.state import console

pages = Blueprint("reports", __name__)


@pages.get("/<any(summaries, diagnoses, comparisons):kind>/<key>")
def show(kind: str, key: str) -> ResponseReturnValue:
    client = console.client
    getters: dict[str, Callable[[str], Summary | Diagnosis | Comparison]] = {
        "summaries": client.get_summary,
        "diagnoses": client.get_diagnosis,
        "comparisons": client.get_comparison,
    }
    made = getters[kind](key)
    if "report" in request.args:
        return report(made.render("html"))
    return workbench("made.html", made.trace, made.name, shown=made.message)


@pages.post("/<any(summaries, diagnoses, comparisons):kind>/<key>/delete")
def delete(kind: str, key: str) -> Go:
    client = console.client
    deleters = {
        "summaries": client.delete_summary,
        "diagnoses": client.delete_diagnosis,
        "comparisons": client.delete_comparison,
    }
    deleters[kind](key)
    return go("/traces")
