"""Which revision of the network a job trains."""

from types import SimpleNamespace

import pytest
from footage import REVISION_1

from policylens.v1.training_pb2 import CreateModelRequest
from policylens_server.configs.library import parse_config
from policylens_server.settings import Settings
from policylens_server.training.plans import make_plan

GOOD = "environment: {id: ALE/Pong-v5}\nconcepts: [{name: Ball, rules: [{rows: [1, 2]}]}]\n"
UNREVISED = (
    "environment: {id: ALE/Pong-v5}\nconcepts: [{name: Paddle}]\nguidance: {guider_width: 4}\n"
)


@pytest.mark.parametrize(
    ("asked", "revision"),
    [
        ({"config": GOOD}, 2),
        ({"config": GOOD + "network: {revision: 1}"}, 1),
        ({"base_model": "kept@1"}, 1),
        (
            {
                "base_model": "kept@1",
                "config": UNREVISED + "network: {keep: 8, encoder_width: 4, policy_width: 4}",
            },
            1,
        ),
        ({"base_model": "kept@1", "config": REVISION_1.read("kept@1", "config.yaml").decode()}, 1),
    ],
)
def test_a_job_gets_the_newest_network_unless_it_has_a_base(asked, revision):
    models = SimpleNamespace(
        get=REVISION_1.get, read=lambda _, file: REVISION_1.read("kept@1", file)
    )
    host = SimpleNamespace(settings=Settings(), models=models)
    plan, _ = make_plan(host, CreateModelRequest(**asked))
    assert parse_config(plan.config).network.revision == revision
