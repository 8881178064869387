"""The models: their list, details and files, what one relies on, and an episode of it."""

import io
import tempfile
from functools import lru_cache
from itertools import islice
from pathlib import Path

from flask import Blueprint, Response, render_template, send_file
from flask.typing import ResponseReturnValue

from policylens import Client
from policylens._models import pinned
from policylens.v1.models_pb2 import Environment
from policylens.v1.summarizer_pb2 import Trace
from policylens_common.display import colour_key
from policylens_common.environments import play_randomly
from policylens_web.curves import curve_lines, score_of
from policylens_web.forms import Go, go, text, whole_number
from policylens_web.framing import report, wants_report
from policylens_web.game import as_png
from policylens_web.matching import fits, is_own
from policylens_web.refusals import FieldError, blaming
from policylens_web.results import newest_first
from policylens_web.state import console
from policylens_web.work import OnStage

pages = Blueprint("models", __name__)
COVER_STEP = 130  # by which most games have something on the screen


@pages.get("/")
def index() -> str:
    client, cards = console.client, []
    newest = {model.name: model for model in newest_first(client.list_models)[::-1]}
    for model in sorted(newest.values(), key=lambda model: model.bundled):
        lines = curve_lines(client, pinned(model))
        cards.append((model, lines, score_of(client, model, lines)))
    return render_template("models.html", cards=cards)


@pages.get("/models/<name>")
def details(name: str) -> str:
    client = console.client
    model = client.get_model(name)
    lines = curve_lines(client, pinned(model))
    traces = [] if model.environment.id else newest_first(client.list_traces)
    traces = sorted((t for t in traces if fits(model, t)), key=lambda t: not is_own(model, t))
    return render_template(
        "model.html",
        model=model,
        versions=[other for other in client.list_models() if other.name == model.name],
        lines=lines,
        score=score_of(client, model, lines),
        key=colour_key(model),
        traces=traces,
        reliances=[r for r in newest_first(client.list_reliances) if r.model == pinned(model)],
    )


@pages.get("/models/<name>/cover.png")
def cover(name: str) -> Response:
    png = _cover(console.client.get_model(name).environment.SerializeToString())
    return Response(png, mimetype="image/png", headers={"Cache-Control": "private, max-age=3600"})


@lru_cache(maxsize=128)
def _cover(environment: bytes) -> bytes:
    *_, frame = islice(play_randomly(Environment.FromString(environment), seed=0), COVER_STEP + 1)
    return as_png(frame)


@pages.get("/models/<name>/files/<file>")
def download(name: str, file: str) -> Response:
    model = console.client.get_model(name)
    content = io.BytesIO(console.client.download_model(pinned(model), file))
    stem = f"{Path(model.name).name}-v{model.version}"
    saved = f"{stem}.onnx" if file == "model.onnx" else f"{stem}-{file}"
    return send_file(content, as_attachment=True, download_name=saved)


@pages.post("/models/<name>/delete")
def delete(name: str) -> Go:
    console.client.delete_model(name)
    return go("/")


@pages.post("/models/<name>/reliance")
def reliance(name: str) -> Go:
    client, episodes = console.client, whole_number("episodes", most=100)
    trace = Trace(name=text("trace")) if text("trace") else None

    def call(advance: OnStage) -> str:
        with blaming("trace" if trace else "episodes"):
            made = client.reliance(name, trace, episodes=episodes, keep=True, on_progress=advance)
        return f"/{made.name}"

    return console.works.start(call)


@pages.get("/relianceReports/<key>")
def show_reliance(key: str) -> ResponseReturnValue:
    made = console.client.get_reliance(key)
    title = f"What {Path(made.model).name} relies on"
    if wants_report():
        return report(made.render("html"), title)
    return render_template("report.html", title=title, model=made.model)


@pages.post("/relianceReports/<key>/delete")
def delete_reliance(key: str) -> Go:
    console.client.delete_reliance(key)
    return go("")


@pages.post("/models/<name>/episode")
def episode(name: str) -> Go:
    client, row = console.client, whole_number("row") or 0
    if not text("trace"):
        raise FieldError("trace", "choose a trace; the Traces page takes new ones")
    model, trace = pinned(client.get_model(name)), client.get_trace(text("trace"))
    if row >= trace.step_count:
        raise FieldError("row", f"this trace has rows 0 to {trace.step_count - 1:,}")

    def call(_: OnStage) -> str:
        with blaming("trace"):
            _episode_page(client, model, trace.name, row)
        return f"/{model}/{trace.name}/{row}"

    return console.works.start(call)


@pages.get("/models/<name>/traces/<key>/<int:row>")
def show_episode(name: str, key: str, row: int) -> ResponseReturnValue:
    """Its address says all that it is made from, so it can be made again after a restart."""
    client, title = console.client, f"An episode by {name}"
    model, trace = pinned(client.get_model(name)), client.get_trace(key).name
    html = _episode_page(client, model, trace, row)
    if wants_report():
        return report(html, title)
    return render_template("report.html", title=title, model=model)


@lru_cache(maxsize=4)
def _episode_page(client: Client, model: str, trace: str, row: int) -> bytes:
    """Beside the trace's newest whole graph, which is made only if it has none."""
    graphs = [one for one in client.list_summaries() if one.trace == trace and not one.action_part]
    summary = client.get_summary(graphs[-1].name) if graphs else None
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        client.write_episode_page(model, Trace(name=trace), row, page, summary=summary)
        return page.read_bytes()
