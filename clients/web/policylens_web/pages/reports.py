"""Stored reports, shown as the server draws them."""

from flask import Blueprint
from flask.typing import ResponseReturnValue

from policylens import Summary
from policylens_web.forms import Go, go, text, whole_number
from policylens_web.framing import report, wants_report
from policylens_web.refusals import blaming
from policylens_web.results import KINDS
from policylens_web.state import console
from policylens_web.workbench import workbench

pages = Blueprint("reports", __name__)
COLLECTIONS = ", ".join(KINDS)


@pages.get(f"/<any({COLLECTIONS}):collection>/<key>")
def show(collection: str, key: str) -> ResponseReturnValue:
    client, kind = console.client, KINDS[collection]
    made = kind.get(client, key)
    if not wants_report():
        return workbench("made.html", kind.traces(made.message)[0], made.message)
    if isinstance(made, Summary):
        html = client.render_summary(made.name, "html", nodes=whole_number("size"))
    else:
        html = made.render("html")
    return report(html, f"{made.display_name} {kind.noun}")


@pages.post(f"/<any(traces, {COLLECTIONS}):collection>/<key>/rename")
def rename(collection: str, key: str) -> Go:
    with blaming("title"):
        console.client.rename(f"{collection}/{key}", text("title"))
    return go("")


@pages.post(f"/<any({COLLECTIONS}):collection>/<key>/delete")
def delete(collection: str, key: str) -> Go:
    KINDS[collection].delete(console.client, key)
    return go("")
