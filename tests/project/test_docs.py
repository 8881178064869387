"""The docs' examples run, and their links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import serving
from pydantic import BaseModel

from policylens_cli.play import SAMPLES
from policylens_server.configs.schema import GameConfig

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = [
    "../README",
    "api",
    "check",
    "comparing",
    "concepts",
    "diagnosis",
    "environments",
    "gallery",
    "importing",
    "inference",
    "models",
    "monitoring",
    "notebooks",
    "summarizer",
    "traces",
    "training",
]
BLOCK = re.compile(r"(<!-- not run: .+ -->\n)?```(sh|python)\n((?s:.*?))```")


@pytest.mark.ci
@pytest.mark.parametrize("guide", GUIDES)
def test_the_examples_run(guide, tmp_path):
    for folder in ("examples", "docs/images", SAMPLES.relative_to(ROOT)):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    # The files that the guides suppose a reader to have.
    trace = (SAMPLES / "mountaincar-ppo.csv").read_text()
    for name in ("trace.csv", "states.csv"):
        (tmp_path / name).write_text(trace)
    shutil.copy(SAMPLES / "mountaincar-dqn.csv", tmp_path / "other-agent.csv")
    (tmp_path / "log.csv").write_text("time,host,x,move\n" + "1,a,0,left\n2,a,1,right\n" * 30)
    with serving("--store", tmp_path / "store") as server:
        text = (ROOT / f"docs/{guide}.md").read_text().replace("127.0.0.1:50051", server.address)
        blocks = [(kind, code) for skipped, kind, code in BLOCK.findall(text) if not skipped]
        assert blocks
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        environment = os.environ | {"POLICYLENS_SERVER": server.address, "PATH": path}
        if guide == "environments":  # its commands start private servers, which import a package
            commands = {"POLICYLENS_SERVER": "", "POLICYLENS_STORE": str(tmp_path / "store")}
            python = {"POLICYLENS_ENV_PACKAGES": "examples/orchard.py"}
        else:
            commands = python = {}
        # A page's commands are one script, and then its Python is one program.
        for kind, runner, own in (
            ("sh", ["bash", "-ec"], commands),
            ("python", [sys.executable, "-c"], python),
        ):
            script = "\n".join(code for language, code in blocks if language == kind)
            subprocess.run(
                [*runner, script], cwd=tmp_path, env=environment | own, check=True, timeout=900
            )


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_training_guide_has_every_setting_and_the_real_example():
    guide = (ROOT / "docs/training.md").read_text()
    assert (ROOT / "examples/boxing.yaml").read_text() in guide
    for name, field in GameConfig.model_fields.items():
        section = isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel)
        for setting in (
            [f"{name}.{n}" for n in field.annotation.model_fields] if section else [name]
        ):
            assert f"`{setting}`" in guide
