"""Importing a policy."""

import re
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from flask import Blueprint, render_template, request

from policylens import PolicyLensError
from policylens._models import pinned
from policylens_web.forms import Go, go, model_name, number, text, text_file, uploaded, whole_number
from policylens_web.pages.uploads import store_once
from policylens_web.refusals import FieldError, blaming
from policylens_web.state import console

pages = Blueprint("importing", __name__)
# What the server says when each field is at fault. The first that matches is blamed.
CAUSES = {
    "states": r"^.+\.(?!onnx|ya?ml)\w+(: | is empty)|since the trace has|^the trace",
    "name": "pick another name",
    "weights": "keeps (its )?weights",
    "other_agent": "does not act as its trace",
    "outputs": "cannot tell what|outputs|expected (probabilities|a deviation)|not amounts",
    "action_parts": "action parts",
    "open": "to open; there are",
    "terms": r"\bterms\b",
    "predicates": "predicate|the spec",
    "groups": r"\bgroup",
    "clip": "clip",
    "frame_skip": "frame_skip",
    "sticky_actions": "sticky_actions",
    "sample": "to sample by",
    "unit_pixels": "pixels from 0 to 1",
    "concepts": "no concepts|scores, for the actions of",
}


@pages.get("/import")
def form() -> str:
    models = console.client.list_models()
    seeing = {m.name: m for m in models if m.architecture == "sparse"}
    return render_template("import.html", seeing=seeing.values())


@pages.post("/import")
def import_policy() -> Go:
    client, name = console.client, model_name("name")
    with blaming("policy", **CAUSES), ExitStack() as files:
        policy = files.enter_context(uploaded("policy"))
        if not name:
            raise FieldError("name", "give it a name")
        if request.files.get("weights"):
            weights = files.enter_context(uploaded("weights"))
            shutil.copyfile(weights, policy.with_name(weights.name))
        settings = _of_frames() if text("reads") == "frames" else _of_features(files)
        model = client.import_policy(
            policy,
            name,
            outputs=text("outputs"),
            predicates=text_file("predicates").encode() or None,
            quiet=True,
            **settings,
        )
        if states := settings.get("states"):
            _keep(states)
    return go(f"/{pinned(model)}")


def _of_frames() -> dict[str, Any]:
    with blaming("concepts"):
        concepts = pinned(console.client.get_model(text("concepts")))
    return {
        "concepts": concepts,
        "frame_skip": whole_number("frame_skip", 1, 16),
        "sticky_actions": number("sticky_actions", 0, 1),
        "sample": bool(text("sample")),
        "unit_pixels": bool(text("unit_pixels")),
        "atari_wrapper": bool(text("atari_wrapper")),
    }


def _of_features(files: ExitStack) -> dict[str, Any]:
    parts = text("action_parts").replace(",", " ").split()
    if not all(re.fullmatch("[0-9]{1,6}", part) for part in parts):
        raise FieldError("action_parts", "give whole numbers, such as 3, 3, 2")
    lines = [line.partition(":") for line in text("groups").splitlines() if line.strip()]
    if not all(name.strip() and members.strip() for name, _, members in lines):
        raise FieldError("groups", "give each a line, such as legs: left_*, right_*")
    return {
        "states": files.enter_context(uploaded("states")),
        "terms": files.enter_context(uploaded("terms")) if request.files.get("terms") else None,
        "other_agent": bool(text("other_agent")),
        "action_parts": list(map(int, parts)),
        "clip": number("clip", 0, 10**9),
        "groups": {name.strip(): re.split(r"\s*,\s*", rest.strip()) for name, _, rest in lines},
        "open_groups": [name.strip() for name in text("open").split(",") if name.strip()],
    }


def _keep(states: Path) -> None:
    """So that the model's page can step through it. It may have no actions, or the key no scope."""
    with suppress(PolicyLensError):
        store_once(states)
