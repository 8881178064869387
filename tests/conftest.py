import os

import pytest
from harness import Command

import policylens
from policylens_server.serve import private_server
from policylens_server.settings import Settings


@pytest.fixture(scope="session", autouse=True)
def own_settings(tmp_path_factory):
    """No test reads the developer's server or writes to their store."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("POLICYLENS_")]:
            patch.delenv(name)
        patch.setenv("POLICYLENS_STORE", str(tmp_path_factory.mktemp("default-store")))
        yield


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def address(store):
    """Of a real gRPC server with every service, on `store`, for one test module."""
    with private_server(Settings(store=str(store))) as address:
        yield address


@pytest.fixture(scope="module")
def client(address):
    with policylens.Client(address) as client:
        yield client


@pytest.fixture
def command(address, tmp_path):
    """Runs `policylens` in `tmp_path`, against the module's server."""
    return Command(tmp_path, POLICYLENS_SERVER=address)
