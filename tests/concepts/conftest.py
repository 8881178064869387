from pathlib import Path

import pytest
from harness import serving

from policylens_common.env_packages import VARIABLE

ROOT = Path(__file__).parents[2]
PACKAGES = f"{ROOT}/examples/orchard.py,{ROOT}/tests/odd_environments.py"


@pytest.fixture(scope="module")
def address(store):
    """Of a server that allows the tests' own environments, as this process then does."""
    with serving(store=store, env_packages=PACKAGES) as server, pytest.MonkeyPatch.context() as env:
        env.setenv(VARIABLE, PACKAGES)
        yield server.address
