"""Looking over an environment's concepts, and starting to train."""

from collections.abc import Iterator
from functools import partial

from flask import Blueprint, render_template, request

from policylens.v1.training_pb2 import ConceptEdit, ConceptReport
from policylens_web.forms import FieldError, Go, blaming, go, text, text_file, whole_number
from policylens_web.state import console
from policylens_web.work import OnStage

pages = Blueprint("training", __name__)


@pages.get("/train")
def index() -> str:
    games = {model.environment.id for model in console.client.list_models()} - {""}
    return render_template("train.html", games=sorted(games))


@pages.post("/concepts")
def concepts() -> Go:
    client, (game, config), edits = console.client, _source(), list(_edits())
    show = partial(_show, {"name": text("name"), "steps": text("steps")})

    def call(advance: OnStage) -> ConceptReport:
        return client.find_concepts(game, config=config, edits=edits, on_progress=advance)

    with blaming("game" if game else "config_file"):
        return go(console.works.start("Looking at the game", call, show))


@pages.post("/train")
def start() -> Go:
    client, (game, config), steps = console.client, _source(), whole_number("steps", 1, 10**9)
    if edits := list(_edits()):
        config = client.find_concepts(config=config, edits=edits).config
    return go(f"/{client.train(game, config=config, name=text('name'), steps=steps).name}")


def _show(kept: dict[str, str], report: ConceptReport) -> str:
    return render_template("concepts.html", report=report, kept=kept)


def _source() -> tuple[str | None, str | None]:
    """A game or a config."""
    if config := text("config") or text_file("config_file"):
        return None, config
    if not text("game"):
        raise FieldError("game", "name a game, or choose a config")
    return text("game"), None


def _edits() -> Iterator[ConceptEdit]:
    """Renames come last, since the form knows each concept by its old name."""
    form = request.form
    columns = (form.getlist(name) for name in ("concept", "fate", "rename"))
    rows = list(zip(*columns, strict=False))
    if form.get("anchor") != form.get("old_anchor"):
        yield ConceptEdit(concept=form.get("anchor", ""), make_anchor=True)
    for concept, fate, _ in rows:
        if fate.startswith("merge "):
            yield ConceptEdit(concept=concept, merge_into=fate.removeprefix("merge "))
    yield from (ConceptEdit(concept=one, drop=True) for one, fate, _ in rows if fate == "drop")
    for concept, fate, name in rows:
        if fate == "keep" and name.strip() != concept:
            yield ConceptEdit(concept=concept, rename=name.strip())
