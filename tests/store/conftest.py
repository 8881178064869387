import re

import pytest

from policylens_server.serve import private_server
from policylens_server.settings import Settings
from policylens_server.storage.store import Store


@pytest.fixture(scope="module")
def address(store):
    with private_server(Settings(store=str(store)), ["summarizer", "inference"]) as address:
        yield address


@pytest.fixture
def trace(tmp_path):
    """Writes a small trace, which differs with its number of steps."""

    def write(steps=20):
        path = tmp_path / f"{steps}.csv"
        path.write_text("x,action\n" + "".join(f"{i},{int(i > 9)}\n" for i in range(steps)))
        return path

    return write


@pytest.fixture
def just_before(monkeypatch):
    """Makes a race certain: runs `rival` once, just before a store's next call on a matching key.

    It gives a list, which then holds the rival's result.
    """

    def arrange(method, pattern, rival):
        real, waiting, results = getattr(Store, method), [rival], []

        def call(store, key, *arguments):
            if waiting and re.search(pattern, key):
                results.append(waiting.pop()())
            return real(store, key, *arguments)

        monkeypatch.setattr(Store, method, call)
        return results

    return arrange
