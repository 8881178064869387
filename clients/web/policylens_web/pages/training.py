"""Starting to train."""

from flask import Blueprint, render_template

from policylens_web.forms import FieldError, Go, go, text, text_file, whole_number
from policylens_web.state import console

pages = Blueprint("training", __name__)


@pages.get("/train")
def index() -> str:
    games = {model.environment.id for model in console.client.list_models()} - {""}
    return render_template("train.html", games=sorted(games))


@pages.post("/train")
def start() -> Go:
    client, (game, config) = console.client, _source()
    steps = whole_number("steps", 1, 10**12)
    return go(f"/{client.train(game, config=config, name=text('name'), steps=steps).name}")


def _source() -> tuple[str | None, str | None]:
    """A game or a config."""
    if config := text("config") or text_file("config_file"):
        return None, config
    if not text("game"):
        raise FieldError("game", "name a game, or choose a config")
    return text("game"), None
