"""Training learns, on a toy game."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from pytest import approx
from toy import Chase, toy_run, trained

from policylens_server.sct.learning import muon
from policylens_server.sct.learning.export import own_play
from policylens_server.sct.learning.optimiser import Optimiser
from policylens_server.sct.learning.ppo import batch_of

torch.set_num_threads(1)

ONE_OF_TWO = """
import sys, torch, safetensors.torch
from toy import toy_run, trained
from policylens_server.sct.learning import distributed
from policylens_server.sct.learning.optimiser import Optimiser

folder, rank = sys.argv[1], int(sys.argv[2])
meeting = f"file://{folder}/meeting"
distributed.join(meeting) if rank else distributed.lead(meeting, 2, "cpu")
weight = torch.nn.Parameter(torch.zeros(2))
optimiser = Optimiser("probe", [weight], max_norm=100)
optimiser.step([weight @ torch.tensor([[1.0, 8], [3, -2]])[rank]], rate=0.1)
run = trained(toy_run(rank=rank, processes=2, guidance={"warm_up": 3}))
result = {"gradient": optimiser.gradients, "frames": torch.as_tensor(run.collector.envs.frames)}
safetensors.torch.save_file(result, f"{folder}/{rank}.result")
replayed = trained(toy_run(rank=rank, processes=2, guidance={"warm_up": 3}, learner="q_learning"))
open(f"{folder}/{rank}.weights", "wb").write(run.weights() + replayed.weights())
"""


def next_batch(run, nudge=0):
    rollout, _ = run.collector.collect(nudge)
    return batch_of(rollout, 0.5, run.config.ppo.gae_lambda, unit=None)


@pytest.fixture(scope="module")
def expert():
    return trained(toy_run(), updates=16)


def test_it_learns_to_step_towards_the_target(expert):
    assert expert.metrics["return"] > 9  # of 10; random play earns 5
    assert {"approx_kl", "clip_fraction", "explained_variance"} <= expert.metrics.keys()


def test_it_learns_with_muon_too():
    assert trained(toy_run(ppo={"optimiser": "muon"}), updates=16).metrics["return"] > 9


def test_muon_steps_a_matrix_alike_in_each_direction_and_leaves_the_rest_to_adam():
    matrix, bias = torch.nn.Parameter(torch.zeros(2, 2)), torch.nn.Parameter(torch.zeros(2))
    optimiser = Optimiser("probe", [matrix, bias], max_norm=100, muon=True)
    gradient = torch.tensor([[11.0, 9], [9, 11]])  # 20 along (1, 1), and 2 along (1, -1)
    optimiser.step([(matrix * gradient).sum() + bias @ torch.tensor([3.0, -1])], rate=1)
    # Each step is 0.2 √2, give or take a third. Adam's would be 2 and 0.
    assert torch.linalg.eigvalsh(matrix).tolist() == approx([-0.2 * 2**0.5] * 2, rel=0.35)
    assert bias.tolist() == approx([-1, 1], abs=1e-4)


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_muon_steps_as_torchs_own_does(shape, dtype, monkeypatch):
    monkeypatch.setattr(muon, "fastest_float", lambda _: dtype)
    ours, theirs, bias = (torch.nn.Parameter(torch.zeros(size)) for size in (shape, shape, 1))
    optimiser = Optimiser("probe", [ours, bias], max_norm=100, muon=True)
    reference = torch.optim.Muon([theirs], 1, 0, 0.9, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(3, *shape, generator=torch.Generator().manual_seed(0)):
        optimiser.step([(ours * gradient).sum()], rate=1)
        theirs.grad = gradient
        reference.step()
    assert (ours - theirs).norm() <= (0 if dtype == torch.bfloat16 else 0.05) * theirs.norm()


def test_the_critic_sees_past_the_time_limit():
    # Every game is cut after one step. Were that an ending, no return could pass 1.
    run = trained(toy_run(time_limit=1, guidance={"warm_up": 1}), updates=0)
    value = run.agent.policy.value[-1]
    value.weight.data.zero_(), value.bias.data.fill_(6)
    batch = next_batch(run)
    assert set(batch.returns.tolist()) == {0 + 0.5 * 6, 1 + 0.5 * 6}


def test_the_critic_does_not_see_past_a_lost_life(monkeypatch):
    lives, step = itertools.count(0, -1), Chase.step
    monkeypatch.setattr(
        Chase, "step", lambda *given: (*step(*given)[:4], {"lives": next(lives) - 1})
    )
    run = trained(toy_run(time_limit=99, guidance={"warm_up": 1}), updates=0)
    returns = next_batch(run).returns
    assert set(returns.round(decimals=4).tolist()) == {0, 1}  # each step's own reward, and no more


def test_a_time_limit_is_bootstrapped_from_the_last_frame_and_not_the_next_games_first(expert):
    limited, endless = (toy_run(time_limit=limit, ppo={"gae_lambda": 0}) for limit in (1, 99))
    returns = []
    for run in (limited, endless):
        run.restore(expert.weights())
        returns.append(next_batch(run).returns[:16])  # of the first step
    assert returns[0].tolist() == approx(returns[1].tolist(), abs=1e-5)
    assert returns[0].std() > 1e-3


def test_points_count_in_units_only_after_the_clipped_steps():
    ppo = {"reward_unit": 0.001, "clipped_steps": 1}
    run = trained(toy_run(ppo=ppo, guidance={"warm_up": 1}), updates=0)
    assert run.update()["value_loss"] < 100 < run.update()["value_loss"]


def test_a_nudge_favours_one_action_of_a_game_for_a_whole_rollout(expert):
    run = toy_run()
    run.restore(expert.weights())
    assert not next_batch(run).nudges.any()
    batch = next_batch(run, nudge=20)
    by_game = batch.nudges.unflatten(0, (run.config.ppo.horizon, -1))
    assert by_game.any(0).sum(-1).max() == 1
    strength, favoured = batch.nudges.max(-1)
    assert set((batch.actions == favoured)[strength > 30].tolist()) == {True}


def test_random_actions_are_played_but_not_learnt_from(expert):
    run = toy_run(ppo={"random_actions": 0.5})
    run.restore(expert.weights())
    rollout, _ = run.collector.collect()
    replaced = rollout.played != rollout.actions  # half of the random ones, of two actions
    assert float(replaced.float().mean()) == approx(0.25, abs=0.08)
    assert rollout.points[replaced].mean() < 0.2 < 0.8 < rollout.points[~replaced].mean()
    assert not batch_of(rollout, 0.5, 0.95, None).advantages[replaced.flatten()].any()


def test_nudged_play_is_on_policy(expert):
    # With no learning, PPO's ratio is 1 only if it allows for the nudges.
    entropies = []
    for nudge in (0, 20):
        run = toy_run(ppo={"nudge": nudge, "learning_rate": 1e-12})
        run.restore(expert.weights())
        metrics = run.update()
        assert metrics["approx_kl"] < 1e-3
        entropies.append(metrics["entropy"])
    assert entropies[0] != approx(entropies[1], rel=0.05)


@pytest.mark.ci
def test_two_processes_average_their_gradients_and_end_with_equal_weights(tmp_path):
    command = [sys.executable, "-c", ONE_OF_TWO, tmp_path]
    pair = [subprocess.Popen([*command, rank], cwd=Path(__file__).parents[1]) for rank in "01"]
    assert [process.wait(timeout=200) for process in pair] == [0, 0]
    first, second = (safetensors.torch.load_file(tmp_path / f"{rank}.result") for rank in "01")
    assert first["gradient"].tolist() == second["gradient"].tolist() == [2, 3]
    assert not torch.equal(first["frames"], second["frames"])  # each played its own games
    assert (tmp_path / "0.weights").read_bytes() == (tmp_path / "1.weights").read_bytes()


@pytest.mark.parametrize(
    ("size", "patch_size", "history"), [(64, 10, 1), (84, 7, 2), (96, 10, 4), (45, 13, 3)]
)
def test_any_frame_size_patch_size_and_history_trains_as_it_is_exported(size, patch_size, history):
    network = {"patch_size": patch_size, "history": history}
    run = toy_run(size, size, network=network, guidance={"warm_up": 3}, ppo={"environments": 2})
    agent = trained(run, updates=1).agent
    agent.encoder.gate_and_shape.bias.data[0] = 9  # so brief a warm-up opens no gate
    (frames,) = own_play(agent, run.make_vector, count=4, gap=history)[:1]
    padded = agent.grid.pad(frames)
    with torch.no_grad():
        observer = agent.observer(padded[:1])
        logits, _ = agent([observer(frame[None], np.array([False])) for frame in padded][-1])
        decision = agent.explain(torch.as_tensor(frames[None]))
    assert decision.seen.gates.shape == (1, history, 8) and decision.concept_votes.any()
    torch.testing.assert_close(logits - logits.mean(), decision.logits, atol=1e-5, rtol=0)
