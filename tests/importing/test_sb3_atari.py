"""An Atari agent of Stable-Baselines3 sees what its own wrappers would show it."""

import pytest
import torch
from pytest import approx
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack

from policylens.environments import play
from policylens.export import export_policy
from policylens.v1.models_pb2 import ImportSettings

GAME, SEED = "SpaceInvadersNoFrameskip-v4", 3


class Thumbnails(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 4 * 12 * 12)

    def forward(self, stacks):
        return 20 * torch.nn.functional.avg_pool2d(stacks, 7).flatten(1)


def agent(game=GAME, **options):
    envs = VecFrameStack(make_atari_env(game, seed=SEED, **options), 4)
    sizes = {"features_extractor_class": Thumbnails, "net_arch": []}
    return PPO("CnnPolicy", envs, policy_kwargs=sizes, n_steps=64, seed=SEED), envs


@pytest.mark.ci
def test_it_gets_the_same_stacks_from_the_first_frame_and_past_a_lost_life(client, tmp_path):
    model, envs = agent()
    model.save(tmp_path / "agent.zip")
    found = client.import_policy(PPO.load(tmp_path / "agent.zip"), "sb3", concepts="space-invaders")
    stacks, lives = envs.reset(), []
    for step in play(client, found, SEED, fields=["action", "value"]):
        value = model.policy.predict_values(model.policy.obs_to_tensor(stacks)[0]).item()
        assert step.explanation.value == approx(value, abs=2e-3)
        stacks, *_ = envs.step([step.explanation.action])
        lives.append(step.lives)
        if lives.count(2) == 5:
            break
    assert lives[-1] == 2


def test_an_attached_environment_gives_its_own_settings():
    model, _ = agent("ALE/Pong-v5", wrapper_kwargs={"frame_skip": 1})
    export_policy(model, settings := ImportSettings(), True, None, None)
    assert (settings.frame_skip, settings.sticky_actions, settings.pool_frames) == (4, 0.25, False)
