"""Runs on the real emulator."""

import numpy as np
import pytest
import torch
from footage import BUNDLE, footage
from tiny import tiny_config
from toy import atari_run, trained

from policylens.environments import make_environment
from policylens.v1.models_pb2 import Environment
from policylens_server.configs.library import parse_config
from policylens_server.envs.atari import make_vector, resolve
from policylens_server.envs.spec import EnvironmentSpec
from policylens_server.envs.vector import VectorEnv
from policylens_server.errors import PreconditionError
from policylens_server.sct.jacobian import saliency
from policylens_server.sct.learning.export import check_parity
from policylens_server.sct.networks.architectures import load_agent

torch.set_num_threads(1)


@pytest.fixture
def pong():
    config = parse_config(BUNDLE.read("pong@2", "config.yaml").decode())
    return load_agent(
        config,
        EnvironmentSpec.of(BUNDLE.get("pong@2")),
        BUNDLE.read("pong@2", "weights.safetensors"),
    )


@pytest.mark.parametrize("pool_frames", [False, True])
@pytest.mark.parametrize("game", ["ALE/SpaceInvaders-v5", "ALE/Carnival-v5"])
def test_training_sees_the_frames_and_rewards_that_the_sdk_gives(game, pool_frames):
    # Without sticky actions, for which the two draw different random numbers.
    environment = Environment(id=game, frame_skip=4, sticky_actions=0, pool_frames=pool_frames)
    envs = VectorEnv(make_vector(environment, 1), resolve(game).grid(), seed=0)
    with make_environment(environment) as stock:
        frame, total = stock.reset(seed=0)[0], 0
        for action in np.random.default_rng(0).integers(6, size=150):
            assert (envs.frames[0, : len(frame)] == frame).all()
            frame, reward, *_ = stock.step(action)
            assert envs.step(np.array([action])).rewards[0] == reward
            total += reward
    assert total > 1


def test_pooling_shows_the_bombs_of_space_invaders_and_changes_nothing_else():
    def idle(pool_frames):
        environment = Environment(id="ALE/SpaceInvaders-v5", frame_skip=4, pool_frames=pool_frames)
        with make_environment(environment) as game:
            game.reset(seed=0)
            steps = [game.step(2 + step // 9 % 2) for step in range(200)]  # it never fires
        lasers = sum((frame == (142, 142, 142)).all(-1).any() for frame, *_ in steps)
        return lasers, game.unwrapped.ale.getScreenRGB().tobytes()

    (stock_bombs, stock_screen), (pooled_bombs, pooled_screen) = idle(False), idle(True)
    assert stock_bombs == 0 and pooled_bombs > 50
    assert stock_screen == pooled_screen


def test_training_decides_as_the_exported_agent_does(pong):
    frames = np.stack(footage()[:40])
    observer = pong.observer(frames[:1])
    for index in range(1, len(frames)):
        restarted = index == 20
        with torch.no_grad():
            logits, value = pong(observer(frames[index][None], np.array([restarted])))
            history = frames[np.arange(index - 2, index + 1).clip(20 if index >= 20 else 0)]
            decision = pong.explain(torch.as_tensor(history[None]))
        torch.testing.assert_close(logits - logits.mean(), decision.logits, atol=1e-4, rtol=0)
        torch.testing.assert_close(value, decision.value, atol=1e-4, rtol=0)


def test_no_gradient_leads_from_a_masked_patch_to_the_logits(pong):
    frames = torch.as_tensor(np.stack(footage()[10:13]))
    decision = pong.explain(frames[None])
    kept = set(decision.seen.places[decision.seen.gates > 0].tolist())
    reached = set(saliency(pong, frames).nonzero().flatten().tolist())
    assert reached and reached <= kept


def test_an_export_that_disagrees_with_torch_is_refused(pong):
    graph, frames = BUNDLE.read("pong@2", "model.onnx"), np.stack(footage()[:48])
    frames = frames.reshape(16, 3, *frames.shape[1:])
    check_parity(pong, graph, frames)
    pong.policy.bias.data[0] += 0.001
    with pytest.raises(PreconditionError, match=r"differ by .* in logits"):
        check_parity(pong, graph, frames)


@pytest.mark.ci
def test_the_seed_decides_the_model():
    first, again, other = (
        trained(atari_run(tiny_config(seed=seed))).weights() for seed in (3, 3, 4)
    )
    assert first == again != other


@pytest.mark.parametrize("optimiser", ["adam", "muon"])
def test_a_checkpoint_keeps_the_weights_the_optimisers_and_the_count(optimiser):
    config = tiny_config(ppo={"optimiser": optimiser})
    saved = trained(atari_run(config)).checkpoint()
    assert (b"momentum_buffer" in saved) == (optimiser == "muon")
    resumed = atari_run(config)
    resumed.restore(saved)
    assert resumed.steps == 32
    assert resumed.checkpoint() == saved


@pytest.mark.parametrize(
    ("architecture", "encoder_moves"), [("sparse", False), ("unguided", True), ("paper", True)]
)
def test_reward_reaches_the_encoder_only_where_the_architecture_says(architecture, encoder_moves):
    run = trained(atari_run(tiny_config(architecture, ppo={"horizon": 2})), updates=0)
    run.encoder_trainer = None
    before = [parameter.clone() for parameter in run.agent.encoder.parameters()]
    run.update()
    moved = not all(map(torch.equal, before, run.agent.encoder.parameters()))
    assert moved == encoder_moves


def test_the_papers_mask_sums_to_one_and_its_votes_to_the_logits():
    agent = atari_run(tiny_config("paper")).agent
    decision = agent.explain(torch.as_tensor(np.stack(footage()[:2])[None]))
    torch.testing.assert_close(decision.seen.gates[0, -1].sum(), torch.tensor(1.0))
    torch.testing.assert_close(decision.seen.votes.sum(1), decision.logits)
