"""Following and cancelling a slow call."""

from flask import Blueprint

from policylens_web.forms import Go
from policylens_web.state import console

pages = Blueprint("progress", __name__)


@pages.post("/work/<key>")
def follow(key: str) -> Go:
    return console.works.follow(key)


@pages.post("/work/<key>/cancel")
def cancel(key: str) -> Go:
    console.works.get(key).cancel()
    return {}
