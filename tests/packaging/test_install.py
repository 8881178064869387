"""Installs the package as users do, and runs it outside the checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from urllib.request import urlopen

import pytest
from deploy.images import PIP
from deploy.tools import ROOT, run
from harness import running, serving

pytestmark = pytest.mark.ci

HEAVY = {"ale-py", "av", "gymnasium", "onnxruntime", "pyarrow", "redis", "torch"}
# Only there does the command draw a progress bar.
ON_A_TERMINAL = "import pty, sys; sys.exit(bool(pty.spawn(['venv/bin/policylens', *sys.argv[1:]])))"


class Venv:
    def __init__(self, folder):
        self.folder = folder
        run(sys.executable, "-m", "venv", folder / "venv")

    def __call__(self, program, *arguments, **options):
        environment = os.environ | PIP | {"PYTHONPATH": ""}
        program = self.folder / "venv/bin" / program
        return run(program, *arguments, cwd=self.folder, env=environment, **options)

    def packages(self):
        return {it["name"].lower() for it in json.loads(self("pip", "list", "--format=json"))}

    def advice(self, *arguments):
        """The command that a failure says will mend it."""
        error = self("policylens", *arguments, succeeds=False)
        assert "Traceback" not in error
        return re.search(r'pip install "[^"]+"', error)[0]

    def check_demo(self):
        assert "torch" not in self.packages()
        assert self("policylens", "demo").strip() == str(self.folder / "demo/report.html")
        report = (self.folder / "demo/report.html").read_text()
        assert "data-frames" in report
        assert "MountainCar" in report

    def check_console(self):
        command = [self.folder / "venv/bin/policylens", "ui", "--port", "0"]
        with running(command, env=os.environ | {"PYTHONPATH": ""}, stdout=subprocess.PIPE) as ui:
            address = ui.stdout.readline().decode().strip()
            for path in ("/", "/static/forms.js", "/shared/theme.css"):
                with urlopen(address.replace("/?", f"{path}?")) as page:
                    assert page.read()


@pytest.fixture
def venv(tmp_path):
    yield Venv(tmp_path.resolve())
    shutil.rmtree(tmp_path / "venv")


def test_a_wheel_is_a_light_client_that_says_how_to_get_more(venv):
    venv("pip", "wheel", "--no-deps", ROOT)
    (wheel,) = venv.folder.glob("*.whl")
    venv("pip", "install", wheel)
    assert not venv.packages() & HEAVY
    assert "summarize" in venv("policylens", "--help")

    (venv.folder / "trace.csv").write_text("x,action\n" + "0,0\n1,1\n" * 50)
    with serving("inference", "summarizer") as server:
        remote = "--server", server.address
        venv("policylens", "summarize", "trace.csv", "--out", "graph.json", *remote)
        assert len(json.loads((venv.folder / "graph.json").read_text())["nodes"]) == 2
        assert venv.advice("evaluate", "pong", *remote) == 'pip install "policylens[atari]"'

    assert venv.advice("ui", "--server", "127.0.0.1:1") == 'pip install "policylens[ui]"'
    advice = venv.advice("demo")
    assert advice == venv.advice("serve") == venv.advice("ui") == 'pip install "policylens[cpu]"'
    venv(*shlex.split(advice))
    assert f"policylens @ {wheel.as_uri()}" in venv("pip", "freeze")  # not an index's namesake
    venv.check_demo()
    venv.check_console()
    assert venv.advice("train", "pong") == 'pip install "policylens[train]"'


def test_an_install_from_git_runs_the_demo(venv):
    """Unlike the wheel, it has only the files that are committed."""
    url = ROOT.as_uri().replace("://", "://localhost")  # Python 3.11's pip needs a host here
    venv("pip", "install", f"policylens[cpu] @ git+{url}")
    venv.check_demo()


def test_the_client_works_at_its_floors_and_the_server_beside_other_packages(venv):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    floors = project["dependencies"] + project["optional-dependencies"]["atari"]
    venv("pip", "install", f"{ROOT}[atari]", *(floor.replace(">=", "==") for floor in floors))
    (venv.folder / "moves.csv").write_text("x,action\n" + "0,0\n1,1\n" * 50)
    with serving() as server:
        venv("python", ROOT / "tests/packaging/whole_client.py", server.address)
        remote = ["--server", server.address]
        assert "x is 0" in venv("policylens", "summarize", "moves.csv", *remote)
        assert "pong" in venv("policylens", "models", "list", *remote)
        venv("policylens", "frames", "pong", "--count", "2", "--out", "frames", *remote)
        venv("python", "-c", ON_A_TERMINAL, "summarize", "moves.csv", *remote)
    assert "--server" in venv("policylens", "summarize", "--help")

    # RLlib pins this Gymnasium.
    venv("pip", "install", f"{ROOT}[cpu]", "tritonclient[grpc]", "gymnasium==1.2.2")
    stubs = ["tritonclient.grpc", "policylens.kserve.open_inference_pb2_grpc"]
    for order in (stubs, stubs[::-1]):
        venv("python", "-c", f"import {', '.join(order)}")
    venv.check_demo()
