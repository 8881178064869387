"""Looking over an environment's concepts, and starting to train."""

import re
from collections.abc import Sequence
from typing import Any

from flask import Blueprint, render_template, request

from policylens.v1.training_pb2 import ConceptEdit
from policylens_web.concept_edits import Change, concept_edits
from policylens_web.forms import Go, go, model_name, text, text_file, whole_number
from policylens_web.refusals import FieldError, blaming
from policylens_web.state import console
from policylens_web.work import OnStage

pages = Blueprint("training", __name__)


class Plan:
    """What either form asks for. Reading it makes every check that is quick."""

    def __init__(self, key: str) -> None:
        """`key` is that of the concept report on whose page the form is, if it is."""
        self.name, self.steps = model_name("name"), whole_number("steps", 1, 10**9)
        self.edits: Sequence[ConceptEdit] = ()
        self.causes = {"name": "pick another name", "steps": "^config: steps"}
        self.field = "config" if key else "config_file"
        config = text("config") if key else text_file("config_file")
        self.source: dict[str, Any] = {"config": config}
        if key:
            self._read_edits(key)
        elif not config:
            self.field, self.source = "game", {"game": text("game")}
            if not text("game"):
                raise FieldError("game", "name a game, or choose a config")

    def _read_edits(self, key: str) -> None:
        report = console.client.get_concepts(key)
        changes = [
            Change(one.name, text(f"name-{index}"), text(f"fate-{index}"))
            for index, one in enumerate(report.concepts)
        ]
        self.edits = concept_edits(changes, report.anchor, text("anchor"))
        for index, one in enumerate(changes):  # the server quotes a name that it refuses
            if one.new != one.old:
                self.causes[f"name-{index}"] = re.escape(repr(one.new[:80]))


@pages.get("/train")
def index() -> str:
    games = {model.environment.id for model in console.client.list_models()} - {""}
    found = console.client.list_concepts()[::-1]
    return render_template("train.html", games=sorted(games), found=found)


@pages.post("/concepts")
@pages.post("/conceptReports/<key>/apply")
def look(key: str = "") -> Go:
    client, plan = console.client, Plan(key)
    draft = {field: text(field) for field in ("name", "steps") if text(field)}

    def call(advance: OnStage) -> str:
        with blaming(plan.field, **plan.causes):
            report = client.find_concepts(
                **plan.source, edits=plan.edits, keep=True, on_progress=advance
            )
        client.save_concept_draft(report.name, draft)
        return f"/{report.name}"

    return console.works.start(call)


@pages.post("/train")
@pages.post("/conceptReports/<key>/train")
def start(key: str = "") -> Go:
    client, plan = console.client, Plan(key)
    with blaming(plan.field, **plan.causes):
        job = client.train(**plan.source, edits=plan.edits, name=plan.name, steps=plan.steps)
    return go(f"/{job.name}")


@pages.get("/conceptReports/<key>")
def concepts(key: str) -> str:
    report = console.client.get_concepts(key)
    return render_template("concepts.html", report=report, draft=dict(report.draft))


@pages.post("/conceptReports/<key>/draft")
def save_draft(key: str) -> Go:
    console.client.save_concept_draft(key, request.form.to_dict())
    return {}


@pages.post("/conceptReports/<key>/delete")
def delete(key: str) -> Go:
    console.client.delete_concepts(key)
    return go("")
