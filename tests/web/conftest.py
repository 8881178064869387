import threading
from contextlib import ExitStack
from functools import cache

import pytest
from browsers import SIZES, launched

from policylens_cli.play import SAMPLES
from policylens_server.serve import private_server
from policylens_server.settings import Settings
from policylens_web.listen import listening


@pytest.fixture(scope="module")
def launch():
    """Starts each browser once."""
    with ExitStack() as stack:
        yield cache(lambda name: stack.enter_context(launched(name)))


@pytest.fixture(
    params=[(name, size) for name in ("chromium", "firefox") for size in SIZES], ids="-".join
)
def browser(request, launch):
    """Each browser at each size. An error in a script fails the test."""
    name, size = request.param
    browser = launch(name)
    browser.resize(size)
    browser.trouble.clear()
    yield browser
    browser.open("about:blank")
    assert not browser.trouble


@pytest.fixture(scope="module")
def address(store):
    """Of a server that saves checkpoints often, so that a job soon has one to resume from."""
    with private_server(Settings(store=str(store), checkpoint_seconds=0.1)) as address:
        yield address


@pytest.fixture(scope="module")
def console(client):
    """The address, with its token, of a console of the module's server."""
    with listening(client, 0, SAMPLES) as (server, address):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield address
        server.shutdown()


@pytest.fixture
def page(browser, console):
    browser.open(console)
    return browser
