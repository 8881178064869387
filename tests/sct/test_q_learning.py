"""The second learner: its maths by hand, and that it learns a toy game."""

import itertools
import math

import numpy as np
import pytest
import torch
from pytest import approx
from toy import Chase, toy_run, trained

from policylens_server.configs.schema import MAX_REPLAY_BYTES, QLearning
from policylens_server.sct.learning.q_learning import learnt_rewards, targets
from policylens_server.sct.learning.replay import Replay, Sample

torch.set_num_threads(1)


def filled(rewards, ends=(), **settings):
    """A replay of two games. Each observation is its step's number, and game 1 earns nothing."""
    config = QLearning(environments=2, n_steps=2, discount=0.5, learning_starts=0, **settings)
    replay = Replay(config, torch.zeros(2, 1, 1), np.random.default_rng(0))
    steps = torch.arange(len(rewards))[:, None].repeat(1, 2)
    earned = torch.tensor([[reward, 0.0] for reward in rewards])
    ended = torch.tensor([[step in ends, False] for step in range(len(rewards))])
    replay.add(steps[..., None, None], steps, earned, ended)
    return replay


def outcomes(replay):
    """Of game 0: each step that can be drawn, its rewards, its discount and the step it ends at."""
    sample = replay.sample(200)
    later = replay.observations(sample.later).flatten()
    rows = torch.stack([sample.actions, sample.rewards, sample.discounts, later], 1)
    return rows[sample.indices % 2 == 0].unique(dim=0).tolist()


def test_rewards_are_summed_over_n_steps_or_until_the_round_ends():
    assert outcomes(filled([1, 2, 4, 8, 16, 32], ends=[2])) == [
        [0, 1 + 2 / 2, 0.25, 2],
        [1, 2 + 4 / 2, 0, 3],
        [2, 4, 0, 4],
        [3, 8 + 16 / 2, 0.25, 5],
    ]


def test_a_full_replay_forgets_the_oldest_and_joins_no_step_to_one_that_was_overwritten():
    replay = filled(range(9), replay_steps=10)
    assert outcomes(replay) == [[step, step + (step + 1) / 2, 0.25, step + 2] for step in (4, 5, 6)]


def test_steps_are_drawn_by_their_errors_and_weighted_against_them():
    replay = filled([0, 0, 0])
    replay.prioritise(torch.tensor([0, 1]), torch.tensor([-15.99, 0.99]))  # priorities 4 and 1
    sample = replay.sample(2000)
    assert float((sample.indices == 0).float().mean()) == approx(0.8, abs=0.03)
    assert float(sample.weights.max() / sample.weights.min()) == approx(2)
    assert sample.weights[sample.indices == 1][0] > 1


@pytest.mark.parametrize("processes", [1, 4])
def test_the_replays_of_a_run_keep_within_their_bound(processes):
    config = QLearning(environments=64, replay_steps=10**9)
    replay = Replay(config, torch.zeros(64 // processes, 48, 51), np.random.default_rng(0))
    held = sum(part.nbytes for part in vars(replay).values() if isinstance(part, torch.Tensor))
    assert 0.95 * MAX_REPLAY_BYTES < held * processes <= MAX_REPLAY_BYTES


def test_points_count_by_their_sign_or_their_root_and_a_life_has_a_cost():
    points, lost = torch.tensor([0.0, 5, 180, -20]), torch.tensor([True, False, False, False])
    assert learnt_rewards(points, lost, QLearning()).tolist() == [-1, 1, 1, -1]
    rooted = QLearning(reward_unit=20, life_cost=2)
    assert learnt_rewards(points, lost, rooted).tolist() == [-2, 0.5, 3, -1]


def test_a_target_has_the_munchausen_term_down_to_a_floor():
    logits = torch.tensor([[0.25, 0.75], [1e-9, 1]]).log()
    sample = Sample(None, None, torch.tensor([0, 0]), torch.ones(2), torch.tensor([0.5, 0]), None)
    found = targets(sample, logits, torch.tensor([4.0, 4]), QLearning(temperature=0.1))
    assert found.tolist() == approx([1 + 0.9 * 0.1 * math.log(0.25) + 2, 1 - 0.9])


@pytest.fixture(scope="module")
def warmed_up():
    return trained(toy_run(learner="q_learning"), updates=0).checkpoint()


def run_from(saved, updates, **changes):
    run = toy_run(learner="q_learning", **changes)
    run.restore(saved)
    return run, [run.update() for _ in range(updates)]


@pytest.fixture(scope="module")
def expert(warmed_up):
    return run_from(warmed_up, updates=6)


def test_it_learns_to_step_towards_the_target_and_what_that_is_worth(expert):
    run, metrics = expert
    assert metrics[0]["return"] < 7 and metrics[-1]["return"] > 9.5  # of 10; random play earns 5
    # 1 + 1/2 + 1/4 + ..., since the time limit is no ending.
    assert float(run.collector.collect()[0].values.mean()) == approx(2, abs=0.15)


def test_with_its_gradients_reversed_it_does_not(warmed_up):
    run, _ = run_from(warmed_up, updates=0)
    for parameter in run.agent.policy.parameters():
        parameter.register_hook(torch.neg)
    first, *_, last = [run.update() for _ in range(6)]
    # Its values run away, and leave a policy that is right or wrong by chance.
    assert last["return"] < 9.5 and last["value_loss"] > 100 * first["value_loss"]


def test_a_lost_life_costs_but_is_no_ending(warmed_up, monkeypatch):
    lives, step = itertools.count(-1, -1), Chase.step
    monkeypatch.setattr(Chase, "step", lambda *given: (*step(*given)[:4], {"lives": next(lives)}))
    run, _ = run_from(warmed_up, updates=1, time_limit=99, q_learning={"n_steps": 1})
    sample = run.learner.replay.sample(100)
    assert set(sample.rewards.tolist()) == {-1, 0} and set(sample.discounts.tolist()) == {0.5}


def test_a_resumed_run_refills_its_replay_before_it_learns_and_keeps_its_level(expert):
    saved = expert[0].checkpoint()
    run, _ = run_from(saved, updates=0, q_learning={"learning_starts": 500})
    assert run.checkpoint() == saved
    metrics = [run.update() for _ in range(4)]
    assert ["value_loss" in update for update in metrics] == [False, True, True, True]
    assert min(update["return"] for update in metrics) > 9.5


def test_the_seed_decides_the_model(warmed_up):
    first, again = (run_from(warmed_up, updates=1)[0].weights() for _ in range(2))
    assert first == again


def test_training_decides_as_the_whole_graph_does_also_after_a_restart(expert):
    run = toy_run(learner="q_learning")
    run.restore(expert[0].weights())
    agent, frames = run.agent.eval(), run.collector.envs.frames[:4]  # in full precision
    with torch.no_grad():
        observer = agent.observer(frames[[0, 0]])
        logits, values = agent(observer(frames[[1, 2]], np.array([False, True])))
        decision = agent.explain(torch.as_tensor(agent.grid.crop(frames)[[[0, 1], [2, 2]], ...]))
    torch.testing.assert_close(logits, decision.logits, atol=1e-3, rtol=0)
    torch.testing.assert_close(values, decision.value, atol=1e-4, rtol=0)
