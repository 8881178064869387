"""Stands in for `docker build`: runs the Dockerfile's pip steps, and reads its settings."""

import json
import os
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from deploy.tools import ROOT, run

# Compiling every module of torch would take longer than installing it.
PIP = {"PIP_COMPILE": "false"}


@dataclass
class Image:
    venv: Path | None = None
    entrypoint: list = field(default_factory=list)
    environment: dict = field(default_factory=dict)


def stages():
    """Each stage's instructions, as pairs of a keyword and the rest."""
    found, steps = {}, []  # the arguments before the first stage belong to none
    for line in (ROOT / "deploy/docker/Dockerfile").read_text().replace("\\\n", "").splitlines():
        keyword, _, rest = line.partition(" ")
        if keyword == "FROM":
            rest, _, name = rest.partition(" AS ")
            steps = found[name] = []
        if keyword.isupper():
            steps.append((keyword, rest))
    return found


def copy_context(folder):
    """The files that .dockerignore lets into a build."""
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    for path in (path for rule in rules if rule[0] == "!" for path in ROOT.glob(rule[1:])):
        copy = folder / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir():
            shutil.copytree(path, copy, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(path, copy)
    return folder


class Images(dict):
    """Builds each target when it is first asked for."""

    def __init__(self, folder):
        self.folder, self.context = folder, copy_context(folder / "context")

    def __missing__(self, target):
        image = Image(self.folder / target)
        for keyword, rest in stages()[target]:
            if keyword == "FROM" and rest in stages():
                base = self[rest]
                shutil.copytree(base.venv, image.venv, symlinks=True, copy_function=os.link)
                image = Image(image.venv, base.entrypoint, dict(base.environment))
            elif keyword == "RUN" and "pip install" in rest:
                script = rest.removeprefix("--mount=type=bind,target=/src")
                script = script.replace("/src", str(self.context))
                script = script.replace("/opt/policylens", str(image.venv))
                run("sh", "-c", script, cwd=self.folder, env=os.environ | PIP)
            elif keyword == "ENV":
                image.environment |= dict(pair.split("=", 1) for pair in shlex.split(rest))
            elif keyword == "ENTRYPOINT":
                image.entrypoint = json.loads(rest)
        self[target] = image
        return image
