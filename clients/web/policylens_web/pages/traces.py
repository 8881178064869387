"""Traces: their list, and asking for one's graph, a diagnosis, a comparison or a check."""

from flask import Blueprint, render_template

from policylens.v1.summarizer_pb2 import Trace
from policylens_web.forms import Go, go, text, whole_number
from policylens_web.pages.jobs import go_to_result
from policylens_web.refusals import blaming
from policylens_web.results import stored_results
from policylens_web.state import console
from policylens_web.work import OnStage
from policylens_web.workbench import workbench

pages = Blueprint("traces", __name__)


@pages.get("/traces")
def index() -> str:
    return render_template(
        "traces.html",
        traces=console.client.list_traces()[::-1],
        results=stored_results(console.client),
        samples=console.samples,
    )


@pages.get("/traces/<key>")
def details(key: str) -> str:
    return workbench("trace.html", console.client.get_trace(key).name)


@pages.post("/traces/<key>/delete")
def delete(key: str) -> Go:
    console.client.delete_trace(key)
    return go("/traces")


@pages.post("/traces/<key>/suggest")
def suggest(key: str) -> Go:
    spec = console.client.suggest_predicates(console.client.get_trace(key))
    return {"fill": {"predicates": spec.yaml}}


@pages.post("/traces/<key>/summarize")
def summarize(key: str) -> Go:
    trace, nodes = console.client.get_trace(key), whole_number("nodes", 1, 64)
    predicates = checked(trace, text("predicates"))
    return go_to_result(console.client.start_summary(trace, predicates=predicates, nodes=nodes))


@pages.post("/traces/<key>/diagnose")
def diagnose(key: str) -> Go:
    trace = console.client.get_trace(key)
    predicates = checked(trace, text("predicates"))
    with blaming("failed"):
        job = console.client.start_diagnosis(trace, failed=text("failed"), predicates=predicates)
    return go_to_result(job, "failed")


@pages.post("/traces/<key>/compare")
def compare(key: str) -> Go:
    client, trace, failed = console.client, console.client.get_trace(key), text("failed")
    predicates, other = checked(trace, text("predicates")), Trace(name=text("other"))

    def call(advance: OnStage) -> str:
        with blaming("other", failed="fail"):
            made = client.compare(
                trace,
                other,
                predicates=predicates,
                failed=failed,
                on_progress=lambda job: advance(job.progress),
            )
        return f"/{made.name}"

    return console.works.start(call)


@pages.post("/traces/<key>/check")
def check(key: str) -> Go:
    trace, good = console.client.get_trace(key), Trace(name=text("good"))
    with blaming("good"):
        job = console.client.start_check(trace, against=good, model=text("model"))
    return go_to_result(job, "good")


def checked(trace: Trace, predicates: str) -> bytes | None:
    """A fault in them is found first, so that it can be shown beside them."""
    if predicates:
        with blaming("predicates"):
            console.client.check_predicates(trace, predicates.encode())
    return predicates.encode() or None
