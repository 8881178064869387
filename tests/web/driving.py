"""What a user does in the console."""

import base64
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import POLICYLENS, eventually, running

from policylens_cli.play import SAMPLES
from policylens_web.app import create_app
from policylens_web.state import Console

ORCHARD = Path(__file__).parents[2] / "examples/orchard.py"
QUICK_ORCHARD = "environment: {id: Orchard-v0}\nguidance: {warm_up: 5}"
DROP = """const files = new DataTransfer();
for (const [name, text] of arguments[1]) {
  files.items.add(new File([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))], name));
}
const event = Object.assign(new Event("drop", { bubbles: true }), { dataTransfer: files });
arguments[0].dispatchEvent(event);"""


def only(*names):
    """For a test too long to run in each browser at each size."""
    pairs = [tuple(name.split("-")) for name in names]
    return pytest.mark.parametrize("browser", pairs, ids=names, indirect=True)


@contextmanager
def ui(*arguments, **settings):
    """The address of a `policylens ui` process."""
    environment = os.environ | {f"POLICYLENS_{k.upper()}": str(v) for k, v in settings.items()}
    command = [*POLICYLENS, "ui", "--port", "0", *arguments]
    with running(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()


def drop(page, *files, on="body"):
    """Each is a path, or a sample's name."""
    paths = [SAMPLES / file for file in files]
    contents = [(path.name, base64.b64encode(path.read_bytes()).decode()) for path in paths]
    page.run(DROP, page.find(on), contents)


def value(page, name):
    return page.run(f"return document.querySelector('[name={name}]').value")


@contextmanager
def leaving(page):
    """Waits until another page has loaded."""
    before = page.driver.current_url
    yield
    eventually(lambda: page.driver.current_url != before)
    eventually(lambda: page.run("return document.readyState") == "complete")


def ask(page, button, **fields):
    """Fills in the workbench's form, which a phone folds away."""
    page.find(".tools")
    eventually(lambda: page.run("return document.readyState") == "complete")
    if not page.all(".tools[open]"):
        page.click(".tools > summary")
    for name, text in fields.items():
        page.run("arguments[0].value = arguments[1]", page.find(f"[name={name}]"), text)
    page.click(".tools button", button)


def answered(page, button, **fields):
    with leaving(page):
        ask(page, button, **fields)


def open_console(client):
    """A console's state, and a client that calls it with no browser."""
    state = Console(client, SAMPLES)
    web = create_app(state, "secret", 8050).test_client()
    web.environ_base["HTTP_ORIGIN"] = "http://localhost"
    return state, web


def finished(web, address, **fields):
    """A form's last answer."""
    answer = web.post(address, data=fields).json
    while "wait" in answer:
        answer = web.post(answer["wait"]).json
    return answer
