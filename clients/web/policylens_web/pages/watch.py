"""Watching an agent play."""

from typing import Any

from flask import Blueprint, abort, render_template, request

from policylens_common.display import RATE, screen_data
from policylens_web.forms import text, whole_number
from policylens_web.state import console

pages = Blueprint("watch", __name__)


@pages.get("/models/<name>/watch")
def watch(name: str) -> str:
    model = console.client.get_model(name)
    if not model.environment.id:
        abort(400, f"{name} reads feature vectors, and has no game to watch")
    return render_template("watch.html", model=model, screen=screen_data(model), rate=RATE)


@pages.post("/games")
def start() -> dict[str, str]:
    model = console.client.get_model(text("model"))
    return {"game": f"/games/{console.games.start(model, whole_number('seed') or 0)}"}


@pages.post("/games/<key>/<int:number>")
def step(key: str, number: int) -> dict[str, Any]:
    return console.games.get(key).step(number)


@pages.post("/games/<key>/<int:number>/what-if")
def what_if(key: str, number: int) -> dict[str, Any]:
    return console.games.get(key).what_if(number, request.form.getlist("object", type=int))


@pages.post("/games/<key>/end")
def end(key: str) -> dict[str, str]:
    console.games.end(key)
    return {}
