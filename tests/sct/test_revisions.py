"""What revision 2 of the sparse network adds, and that revision 1 stays as it was."""

import numpy as np
import pytest
import torch
from footage import REVISION_1, footage
from pytest import approx
from tiny import tiny_config
from toy import atari_run, toy_run, trained

from policylens_server.configs.library import parse_config
from policylens_server.sct.learning.encoder_trainer import with_noise
from policylens_server.sct.learning.export import check_parity
from policylens_server.sct.networks import objects
from policylens_server.sct.networks.encoder import contrast
from policylens_server.sct.networks.policy import Policy

torch.set_num_threads(1)


def test_released_weights_load_and_decide_as_their_graph_does():
    config = parse_config(REVISION_1.read("kept@1", "config.yaml").decode())
    assert config.network.revision == 1
    run = atari_run(config)
    run.restore(REVISION_1.read("kept@1", "weights.safetensors"))
    frames = np.stack(footage()[:8]).reshape(4, 2, 210, 160, 3)
    check_parity(run.agent.eval(), REVISION_1.read("kept@1", "model.onnx"), frames)


def test_faint_noise_on_the_background_does_not_reach_the_encoder():
    plain = np.full((4, 10, 10, 3), 100, np.uint8)
    noisy = torch.as_tensor(with_noise(plain, 3, np.random.default_rng(0)))
    background = torch.full((4, 10, 3), 100.0)
    assert contrast(noisy, background).any()
    assert not contrast(noisy, background, tolerant=True).any()


def test_a_gauge_is_seen_by_its_level_alone():
    def described(gauge_row, player_column, patches):
        tokens = torch.zeros(1, 16, 6)
        tokens[..., 0] = -1
        tokens[0, player_column] = torch.tensor([1, 0, 0, 0.5, 50, 0])
        tokens[0, 4 * gauge_row :][:patches] = torch.tensor([1, 0, 0, 0.5, 0, 50])
        kept = objects.find(
            *objects.select(tokens, 5), objects.Grid(40, 40), radius=13, anchor=0, turns=False
        )
        return objects.describe([kept] * 3, 24, 2, torch.tensor([0, 1.0]))[0][0, 1, 3:]

    assert len(described(2, 0, 2)) == objects.feature_count(3, revision=2)
    assert described(2, 0, 2).tolist() == approx(described(3, 3, 2).tolist())
    # Each patch is a quarter covered, and a whole one fills this gauge.
    assert [float(described(2, 0, patches)[-2]) for patches in (1, 2, 4)] == approx([-1, 0, 2])


def test_places_are_told_as_waves_but_not_a_gauges():
    concepts = tiny_config().model_dump()["concepts"]
    concepts[2] |= {"kind": "gauge", "full_area": 64}
    agent = atari_run(tiny_config(concepts=concepts, network={"wavelengths": [20]})).agent
    tokens = torch.zeros(1, agent.grid.size, 7)
    tokens[..., 0] = -1
    # From the screen's middle, the Player is at (65, 0) and the Ball at (-5, 10).
    for concept, (row, column) in enumerate([(10, 14), (11, 7), (3, 3)]):
        tokens[0, row * 16 + column, [0, 3, 4 + concept]] = 1
    _, ball, gauge = agent.describe([agent.keep(tokens, 3)] * 2)[0][0, :, -objects.WAVE_FEATURES :]
    sines, cosines = [-1, 0, 1, 0], [0, -1, 0, 1]
    assert (2 * ball).tolist() == approx(sines + cosines, abs=1e-3) and not gauge.any()


def test_gauge_noise_reaches_training_but_not_the_model():
    concepts = toy_run().config.model_dump()["concepts"]
    concepts[1] |= {"kind": "gauge", "full_area": 32}
    run = trained(toy_run(concepts=concepts, ppo={"gauge_noise": 0.1}), updates=0)
    run.agent.policy.beta.data.normal_()
    observer, frames = run.collector.observer, run.collector.envs.frames
    with torch.no_grad():
        still = frames, np.ones(len(frames), np.bool_)
        readings = torch.stack([observer(*still)[..., -2] for _ in range(100)])
        # The feature is four times the level, and is 0 for the Player.
        assert float(readings.std(0).amax(-1).mean()) == approx(4 * 0.1, rel=0.15)
        history = torch.as_tensor(run.agent.grid.crop(frames[:2])[None])
        assert torch.equal(*(run.agent.explain(history).logits for _ in range(2)))


def test_one_object_is_heard_half_as_well_as_any_crowd():
    policy = Policy(concepts=1, features=2, actions=2, width=4, competing=True).eval()
    torch.nn.init.zeros_(policy.urgency.weight), torch.nn.init.zeros_(policy.urgency.bias)
    one, crowd = (policy.concept_votes(torch.ones(1, count, 4))[0, 0, 0] for count in (1, 99))
    assert (one / crowd).item() == approx(0.5 / 0.99, abs=1e-4)


def test_training_decides_as_the_whole_graph_does_with_a_long_history_waves_and_a_gauge():
    concepts = tiny_config().model_dump()["concepts"]
    concepts[2] |= {"kind": "gauge", "full_area": 64}
    network = {"history": 5, "wavelengths": [64, 16]}
    agent = trained(atari_run(tiny_config(concepts=concepts, network=network)), 0).agent
    agent.eval().policy.beta.data.normal_()
    agent.encoder.gate_and_shape.bias.data[0] += 5  # it is hardly trained, so open its gates
    frames = np.stack(footage()[:7])
    with torch.no_grad():
        observer = agent.observer(frames[:1])
        for frame in frames[1:]:
            logits, _ = agent(observer(frame[None], np.array([False])))
        decision = agent.explain(torch.as_tensor(frames[None, -5:]))
    assert decision.concept_votes.abs().max() > 0.01
    torch.testing.assert_close(logits - logits.mean(), decision.logits, atol=1e-4, rtol=0)


def test_the_cost_of_votes_is_halved_for_the_anchor():
    agent = toy_run(ppo={"vote_cost": 0.1}).agent
    agent.policy.concept_votes = lambda _: torch.tensor([[[3.0, -4], [0.6, -0.8]]])
    *_, cost = agent.assess(torch.ones(1, 8, 3 + objects.feature_count(2, 2)), guide=None)
    assert float(cost) == approx(0.1 * (5 / 2 + 1))


@pytest.mark.parametrize(("turns", "way"), [(0, (1, 0)), (1, (0, -1)), (2, (-1, 0)), (3, (0, 1))])
def test_an_anchor_faces_the_way_that_it_tapers(turns, way):
    arrow = np.rot90([[1, 0, 0], [1, 1, 1], [1, 0, 0]], turns).ravel()
    tokens = torch.tensor([[[2.0 * shown - 1, 0, 0, 1, 0] for shown in arrow.tolist()]])
    kept = objects.find(
        *objects.select(tokens, 5), objects.Grid(30, 30), radius=40, anchor=0, turns=True
    )
    assert kept.facing[0].tolist() == approx(way, abs=0.01)
