"""The models: their list and details, importing one, and what one relies on."""

import shutil
import tempfile
from contextlib import ExitStack, suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from flask import Blueprint, Response, render_template, request

from policylens import PolicyLensError
from policylens._models import pinned
from policylens.v1.models_pb2 import Environment
from policylens.v1.summarizer_pb2 import Trace
from policylens_common.display import colour_key
from policylens_common.environments import play_randomly
from policylens_web.curves import curve_lines, score_of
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
from policylens_web.game import as_png
from policylens_web.pages.progress import show_report
from policylens_web.pages.traces import stored_traces
from policylens_web.state import console
from policylens_web.work import OnStage

pages = Blueprint("models", __name__)
COVER_STEP = 130  # by which most games have something on the screen


@pages.get("/")
def index() -> str:
    client, cards = console.client, []
    newest = {model.name: model for model in client.list_models()}
    for model in sorted(newest.values(), key=lambda model: model.bundled):
        lines = curve_lines(client, pinned(model))
        cards.append((model, lines, score_of(client, model, lines)))
    return render_template("models.html", cards=cards)


@pages.get("/models/<name>")
def details(name: str) -> str:
    client = console.client
    model = client.get_model(name)
    lines = curve_lines(client, pinned(model))
    return render_template(
        "model.html",
        model=model,
        versions=[other for other in client.list_models() if other.name == model.name],
        lines=lines,
        score=score_of(client, model, lines),
        key=colour_key(model),
        traces=[] if model.environment.id else stored_traces(),
    )


@pages.get("/models/<name>/cover.png")
def cover(name: str) -> Response:
    png = _cover(console.client.get_model(name).environment.SerializeToString())
    return Response(png, mimetype="image/png", headers={"Cache-Control": "private, max-age=3600"})


@lru_cache(maxsize=128)
def _cover(environment: bytes) -> bytes:
    *_, frame = islice(play_randomly(Environment.FromString(environment), seed=0), COVER_STEP + 1)
    return as_png(frame)


@pages.post("/models/<name>/delete")
def delete(name: str) -> Go:
    console.client.delete_model(name)
    return go("/")


@pages.post("/models/<name>/reliance")
def reliance(name: str) -> Go:
    client, episodes = console.client, whole_number("episodes", most=100)
    trace = Trace(name=text("trace")) if text("trace") else None

    def call(advance: OnStage) -> bytes:
        report = client.reliance(name, trace, episodes=episodes, on_progress=advance)
        return client.render_reliance(report)

    return go(console.works.start(f"What {name} relies on", call, show_report))


@pages.post("/models/<name>/episode")
def episode(name: str) -> Go:
    client, row = console.client, whole_number("row") or 0
    if not (trace := Trace(name=text("trace"))).name:
        raise FieldError("trace", "choose a trace; the Traces page takes new ones")

    def call(_: OnStage) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            client.write_episode_page(name, trace, row, page := Path(folder, "page.html"))
            return page.read_bytes()

    return go(console.works.start(f"An episode by {name}", call, show_report))


@pages.get("/import")
def import_form() -> str:
    models = console.client.list_models()
    seeing = {m.name: m for m in models if m.architecture == "sparse"}
    return render_template("import.html", seeing=seeing.values())


@pages.post("/import")
def import_policy() -> Go:
    client, states, concepts = console.client, None, None
    with ExitStack() as files:
        policy = files.enter_context(uploaded("policy"))
        if request.files.get("weights"):
            weights = files.enter_context(uploaded("weights"))
            shutil.copyfile(weights, policy.with_name(weights.name))
        terms = files.enter_context(uploaded("terms")) if request.files.get("terms") else None
        if text("reads") == "frames":
            with blaming("concepts"):
                concepts = pinned(client.get_model(text("concepts")))
        else:
            states = files.enter_context(uploaded("states"))
        model = client.import_policy(
            policy,
            text("name"),
            states=states,
            concepts=concepts,
            outputs=text("outputs"),
            other_agent=bool(text("other_agent")),
            terms=terms,
            quiet=True,
            predicates=text_file("predicates").encode() or None,
            sample=bool(text("sample")),
            unit_pixels=bool(text("unit_pixels")),
        )
        if states:  # so that the model's page can step through it
            with suppress(PolicyLensError):  # the key may not store traces
                client.upload_trace(states)
    return go(f"/{pinned(model)}")
