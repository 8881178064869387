"""Traces: storing one, and asking for its graph, a diagnosis or a comparison."""

from contextlib import suppress

from flask import Blueprint, abort, redirect, render_template

from policylens import PolicyLensError
from policylens.v1.jobs_pb2 import Job
from policylens.v1.summarizer_pb2 import Trace
from policylens_web.forms import (
    FieldError,
    Go,
    blaming,
    go,
    text,
    text_file,
    uploaded,
    whole_number,
)
from policylens_web.pages.jobs import go_to_result
from policylens_web.state import console

pages = Blueprint("traces", __name__)


def stored_traces() -> list[Trace]:
    """Newest first; none if this key or server has no summarizer."""
    with suppress(PolicyLensError):
        return console.client.list_traces()[::-1]
    return []


def workbench(template: str, trace: str, made: str = "", **values: object) -> str:
    """A page beside the form that asks more of `trace`. It shows what was `made` from that."""
    traces, words = stored_traces(), console.predicates
    return render_template(
        template,
        trace=next((one for one in traces if one.name == trace), None),
        others=[one for one in traces if one.name != trace],
        predicates=words.get(made.rpartition("/")[2], words.get(trace, "")),
        **values,
    )


@pages.get("/traces")
def index() -> str:
    client = console.client
    return render_template(
        "traces.html",
        traces=client.list_traces()[::-1],
        summaries=client.list_summaries()[::-1],
        diagnoses=client.list_diagnoses()[::-1],
        comparisons=client.list_comparisons()[::-1],
        samples=console.samples,
    )


@pages.post("/traces")
def upload() -> Go:
    predicates = text_file("predicates")
    with blaming("trace"), uploaded("trace") as path:
        trace = console.client.upload_trace(path)
    try:
        return _summarize(trace, _checked(trace, predicates))
    except FieldError:  # or a second try would store it twice
        console.client.delete_trace(trace.name)
        raise


@pages.post("/samples/<name>")
def sample(name: str) -> Go:
    path = console.samples.get(name) or abort(404, f"there is no sample {name!r}")
    spec = path.with_name(f"{name.rpartition('-')[0]}.yaml")
    return _summarize(console.client.upload_trace(path), spec.read_text(encoding="utf-8"))


@pages.get("/traces/<key>")
def details(key: str) -> str:
    return workbench("trace.html", console.client.get_trace(key).name)


@pages.post("/traces/<key>/delete")
def delete(key: str) -> Go:
    console.client.delete_trace(key)
    return go("/traces")


@pages.post("/traces/<key>/suggest")
def suggest(key: str) -> dict[str, dict[str, str]]:
    spec = console.client.suggest_predicates(console.client.get_trace(key))
    return {"fill": {"predicates": spec.yaml}}


@pages.post("/traces/<key>/summarize")
def summarize(key: str) -> Go:
    trace = console.client.get_trace(key)
    return _summarize(trace, _checked(trace, text("predicates")), whole_number("nodes", 1, 64))


@pages.post("/traces/<key>/diagnose")
def diagnose(key: str) -> Go:
    trace = console.client.get_trace(key)
    predicates = _checked(trace, text("predicates"))
    with blaming("failed"):
        job = console.client.start_diagnosis(
            trace, failed=text("failed"), predicates=predicates.encode() or None
        )
        return _remember(job, trace, predicates)


@pages.post("/traces/<key>/compare")
def compare(key: str) -> Go:
    client, trace, failed = console.client, console.client.get_trace(key), text("failed")
    predicates, other = _checked(trace, text("predicates")), Trace(name=text("other"))
    console.predicates[trace.name] = predicates

    def call(_: object) -> str:
        words = predicates.encode() or None
        return str(client.compare(trace, other, predicates=words, failed=failed).name)

    with blaming("other"):
        return go(
            console.works.start("Comparing two traces", call, lambda name: redirect(f"/{name}"))
        )


def _checked(trace: Trace, predicates: str) -> str:
    """A fault in them is found first, so that it can be shown beside them."""
    if predicates:
        with blaming("predicates"):
            console.client.check_predicates(trace, predicates.encode())
    return predicates


def _summarize(trace: Trace, predicates: str, nodes: int | None = None) -> Go:
    job = console.client.start_summary(trace, predicates=predicates.encode() or None, nodes=nodes)
    return _remember(job, trace, predicates)


def _remember(job: Job, trace: Trace, predicates: str) -> Go:
    """A report keeps no copy of its predicates. It has the id of its job."""
    console.predicates |= {trace.name: predicates, job.name.rpartition("/")[2]: predicates}
    return go_to_result(job)
