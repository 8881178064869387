"""Storing a trace or a sample, once, and saying which of its columns is what."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from flask import Blueprint, abort, render_template

from policylens.v1.summarizer_pb2 import Trace, TraceColumn, TraceColumns
from policylens_web.forms import Go, go, text, text_file, uploaded
from policylens_web.held_files import HeldFile
from policylens_web.pages.jobs import go_to_result
from policylens_web.pages.traces import checked
from policylens_web.refusals import FieldError, blaming
from policylens_web.results import stored_results
from policylens_web.state import console

pages = Blueprint("uploads", __name__)
ENDS = {"episode", "terminated", "truncated", "done", "start"}  # the roles that part episodes


@pages.post("/traces")
def upload() -> Go:
    """To its graph; or to its columns, if it is refused for them or they may be misread."""
    client, predicates = console.client, text_file("predicates")
    with blaming("trace"), uploaded("trace") as path:
        try:
            with blaming("trace"):
                trace, is_new = store_once(path)
        except FieldError as refusal:
            held = HeldFile(path, client.read_columns(path), str(refusal), predicates)
            return go(f"/uploads/{console.held.hold(held)}")
    roles = {column.role for column in trace.columns}
    if predicates or ("reward" in roles and roles & ENDS):
        return _draw(trace, predicates, is_new)
    return go(f"/{trace.name}")


@pages.get("/uploads/<key>")
def held_columns(key: str) -> str:
    return render_template("upload.html", held=console.held.get(key))


@pages.post("/uploads/<key>")
def store_held(key: str) -> Go:
    held = console.held.get(key)
    with blaming("columns"):
        trace = console.client.upload_trace(held.path, _chosen(held.columns), keep_file=True)
    answer = _draw(trace, text("predicates"), is_new=True)
    console.held.release(key)
    return answer


@pages.post("/traces/<key>/columns")
def reread(key: str) -> Go:
    """The new trace takes the old one's place. That stays only if reports were made from it."""
    client, old = console.client, console.client.get_trace(key)
    with blaming("columns"):
        trace = client.reread_trace(old.name, _chosen(old.columns))
    client.rename(trace.name, old.display_name)
    if any(stored_results(client, old.name).values()):
        client.rename(old.name, f"{old.display_name[:170]} (earlier columns)")
    else:
        client.delete_trace(old.name)
    return go(f"/{trace.name}")


@pages.post("/samples/<name>")
def sample(name: str) -> Go:
    """Opens its graph, a flawed agent's diagnosis, or a miswired one's check."""
    client, path = console.client, console.samples.get(name) or abort(404, "no such sample")
    task, _, agent = name.rpartition("-")
    trace, _ = store_once(path)
    collection = {"flawed": "diagnoses", "miswired": "checks"}.get(agent, "summaries")
    if made := stored_results(client, trace.name)[collection]:
        return go(f"/{made[0].name}")
    if collection == "checks":
        good, _ = store_once(console.samples[f"{task}-ppo"])
        return go_to_result(client.start_check(trace, against=good))
    start = client.start_diagnosis if collection == "diagnoses" else client.start_summary
    return go_to_result(start(trace, predicates=path.with_name(f"{task}.yaml")))


def store_once(path: Path) -> tuple[Trace, bool]:
    """Its trace, and whether that is new. If the same file was stored before, it is not."""
    client = console.client
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    same = [one for one in client.list_traces() if one.checksum == checksum and one.kept_file]
    if same:
        return client.get_trace(same[-1].name), False
    return client.upload_trace(path, keep_file=True), True


def _chosen(columns: Sequence[TraceColumn]) -> TraceColumns:
    roles = [TraceColumn(name=one.name, role=text(f"role-{n}")) for n, one in enumerate(columns)]
    return TraceColumns(roles=roles)


def _draw(trace: Trace, predicates: str, is_new: bool) -> Go:
    """A new trace is deleted again if its graph is refused."""
    client = console.client

    def undo() -> None:
        if is_new:
            client.delete_trace(trace.name)

    try:
        with blaming("trace"):
            job = client.start_summary(trace, predicates=checked(trace, predicates))
    except FieldError:
        undo()
        raise
    return go_to_result(job, "trace", undo)
