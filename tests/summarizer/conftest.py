import numpy as np
import pytest

from policylens_server.serve import private_server
from policylens_server.settings import Settings

SPEC = """\
actions: {3: brake, 5: drive}
groups:
  - name: light
    predicates:
      - {text: the light is red, when: light == 'red'}
      - {text: the light is green, when: light == 'green'}
      - {text: the light is blue, when: light == 'blue'}
  - name: speed
    predicates:
      - {text: fast, when: speed > 60}
      - {text: slow, when: 10 < speed <= 60}
"""


@pytest.fixture(scope="module")
def address(store):
    with private_server(Settings(store=str(store)), ["summarizer"]) as address:
        yield address


@pytest.fixture
def drive(tmp_path):
    """Writes a trace of a driver who brakes (3) at a red light or over `limit`, else drives (5)."""

    def write(name="drive.csv", seed=0, limit=60, steps=400):
        rng = np.random.default_rng(seed)
        speeds, lights = rng.uniform(0, 100, steps).round(2), rng.choice(["red", "green"], steps)
        rows = (
            f"{i // 20},{speed},{light},{3 if speed > limit or light == 'red' else 5}\n"
            for i, (speed, light) in enumerate(zip(speeds, lights, strict=True))
        )
        (tmp_path / name).write_text("episode,speed,light,action\n" + "".join(rows))
        return tmp_path / name

    return write


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "road.yaml").write_text(SPEC)
    return tmp_path / "road.yaml"
