"""Puts the console's pages together, and turns every failure into a message."""

import os

from flask import Blueprint, Flask, render_template, request
from flask.typing import ResponseReturnValue
from jinja2 import ChoiceLoader, FileSystemLoader, PackageLoader, StrictUndefined
from werkzeug.exceptions import HTTPException

from policylens import PolicyLensError
from policylens_common.display import STATIC
from policylens_web import filters
from policylens_web.forms import MAX_UPLOAD_BYTES
from policylens_web.guard import guard
from policylens_web.pages import (
    importing,
    jobs,
    models,
    moments,
    progress,
    reports,
    traces,
    training,
    uploads,
    watch,
)
from policylens_web.refusals import FieldError, reworded
from policylens_web.results import KINDS
from policylens_web.state import Console

STATUSES = {"NOT_FOUND": 404, "UNAVAILABLE": 502, "DEADLINE_EXCEEDED": 504, "INTERNAL": 502}


def create_app(state: Console, token: str, port: int) -> Flask:
    app = Flask(__name__)
    app.extensions["console"] = state
    app.config.update(MAX_CONTENT_LENGTH=MAX_UPLOAD_BYTES, MAX_FORM_MEMORY_SIZE=4 * 2**20)
    loader = ChoiceLoader([PackageLoader("policylens_web"), FileSystemLoader(STATIC)])
    app.jinja_options = {"loader": loader, "undefined": StrictUndefined, "trim_blocks": True}
    app.jinja_env.filters.update(filters.FILTERS)
    address = state.client.address
    app.jinja_env.globals["server"] = "private server" if address.startswith("unix:") else address
    app.jinja_env.globals["kinds"] = KINDS
    guard(app, token, port)
    app.register_blueprint(Blueprint("shared", __name__, STATIC, "/shared"))
    for module in (models, importing, watch, traces, uploads, reports, moments, training, jobs):
        app.register_blueprint(module.pages)
    app.register_blueprint(progress.pages)
    app.register_error_handler(Exception, _refuse)
    return app


def _refuse(error: Exception) -> ResponseReturnValue:
    """A script gets JSON, and puts the message beside its cause."""
    if isinstance(error, HTTPException):
        message, status = error.description or error.name, error.code or 500
        if status == 413:
            message = f"the console takes {MAX_UPLOAD_BYTES >> 30} GiB of files, and 4 MiB of text"
    elif isinstance(error, PolicyLensError):
        message, status = reworded(error.message), STATUSES.get(error.code.name, 400)
    elif isinstance(error, FieldError):
        message, status = reworded(str(error)), 400
    elif os.environ.get("POLICYLENS_TRACEBACK"):
        raise error
    else:
        message, status = f"unexpected {error!r}; set POLICYLENS_TRACEBACK=1 to see where", 500
    if request.method == "POST" or request.accept_mimetypes.best == "application/json":
        return {"error": message, "field": getattr(error, "field", None)}, status
    if status == 403 or request.routing_exception and status == 400:  # noqa: RUF021
        return message, status, {"Content-Type": "text/plain"}  # a stranger learns nothing more
    return render_template("error.html", message=message), status
