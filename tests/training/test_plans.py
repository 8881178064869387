"""Which network and learner a job trains."""

from types import SimpleNamespace

import pytest
from footage import REVISION_1

from policylens.v1.training_pb2 import CreateModelRequest
from policylens_server.configs.library import parse_config
from policylens_server.errors import InvalidInputError
from policylens_server.settings import Settings
from policylens_server.training.plans import make_plan

GOOD = "environment: {id: ALE/Pong-v5}\nconcepts: [{name: Ball, rules: [{rows: [1, 2]}]}]\n"
UNREVISED = (
    "environment: {id: ALE/Pong-v5}\nconcepts: [{name: Paddle}]\nguidance: {guider_width: 4}\n"
)


def host_with(**reading):
    models = SimpleNamespace(get=REVISION_1.get, check_name=lambda name, game: None, **reading)
    return SimpleNamespace(settings=Settings(), models=models)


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
    host = host_with(read=lambda _, file: REVISION_1.read("kept@1", file))
    plan, _ = make_plan(host, CreateModelRequest(**asked))
    assert parse_config(plan.config).network.revision == revision


def test_a_plan_spells_out_its_own_learners_settings_and_a_base_model_keeps_its_learner():
    host = host_with()
    plan, _ = make_plan(host, CreateModelRequest(config=GOOD + "learner: q_learning"))
    assert "munchausen" in plan.config and "ppo" not in plan.config

    host.models.read = lambda *_: plan.config.encode()
    _, further = make_plan(host, CreateModelRequest(base_model="kept@1", game="pong"))
    assert further.learner == "q_learning"
    with pytest.raises(InvalidInputError, match="learner must be the base model's: q_learning"):
        make_plan(host, CreateModelRequest(base_model="kept@1", config=GOOD))
