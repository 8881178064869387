"""A model of Q-learning's, with one vote for each object, keeps every promise when it is served."""

import numpy as np
import pytest
import safetensors.torch
import torch
from footage import BUNDLE, rally, without_ball
from footage import footage as pong_frames
from promises import check_bare_frames, check_masked_patches, check_repainting, check_sum
from pytest import approx
from slots import assert_runs_by_slots

from policylens_server.configs.library import check_config, parse_config
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.models.description import to_metadata
from policylens_server.sct.learning.export import export
from policylens_server.sct.networks.architectures import build_agent, section

# Torch's exporter is slow, and warns of its own internals.
pytestmark = [pytest.mark.ci, pytest.mark.filterwarnings("ignore")]
torch.set_num_threads(1)


@pytest.fixture(scope="module")
def model(client, tmp_path_factory):
    """Pong's own encoder under a policy of random weights, with a history of one frame."""
    described = BUNDLE.get("pong@2")
    settings = parse_config(BUNDLE.read("pong@2", "config.yaml").decode()).model_dump()
    del settings["ppo"]
    settings["network"] |= {"objects": 10, "history": 1}
    torch.manual_seed(0)
    agent = build_agent(
        check_config(settings | {"learner": "q_learning"}), EnvironmentSpec.of(described)
    )
    weights = section(safetensors.torch.load(BUNDLE.read("pong@2", "weights.safetensors")), "agent")
    agent.load_state_dict({k: v for k, v in weights.items() if k.startswith("encoder.")}, False)
    agent.policy.beta.data.normal_(std=0.1)
    described.history = 1
    path = tmp_path_factory.mktemp("replayed") / "model.onnx"
    path.write_bytes(export(agent, np.stack(pong_frames()[:16])[:, None], to_metadata(described)))
    return client.upload_model(path, name="replayed")


@pytest.mark.parametrize(
    "check", [check_sum, check_masked_patches, check_repainting, check_bare_frames]
)
def test_it_keeps_the_promises(client, model, check):
    check(client, model.name, pong_frames())


def test_it_runs_by_slots(client, model):
    assert_runs_by_slots(model, client.download_model(model.name))


def test_the_patches_of_a_paddle_share_one_vote(client, model):
    explained = (client.explain(model.name, frame) for frame in pong_frames())
    e = next(e for e in explained if e.attention[..., 0].sum() > 1.5)
    votes = e.votes[e.attention[..., 0] > 0.5]
    directions = votes / np.linalg.norm(votes, axis=1, keepdims=True)
    assert len(votes) > 1 and directions == approx(directions[[0] * len(votes)], abs=1e-5)
    assert votes.sum(0) == approx(e.concept_votes[0], abs=0.05)


def test_sentences_what_ifs_and_audits_work(client, model):
    frame = rally()[-1]
    actual, imagined = client.what_if(model.name, frame, hide=["Ball"], reasons=True)
    assert any(concept in actual.sentence for concept in model.concepts)
    assert imagined.logits == approx(client.explain(model.name, without_ball(frame)).logits)
    assert actual.concept_votes[1].any() and imagined.concept_votes[1] == approx(0, abs=0.05)
    audit = client.audit(model.name, decisions=2)
    assert audit.decisions == 2
