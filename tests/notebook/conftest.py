import pandas
import pytest

import policylens


@pytest.fixture(scope="module")
def frame():
    return pandas.read_csv(policylens.sample("lunarlander-ppo.csv"))


@pytest.fixture(scope="module")
def lander(client, frame):
    client.import_policy(policylens.sample("lunarlander-ppo.onnx"), "lander", states=frame)
    return "lander"
