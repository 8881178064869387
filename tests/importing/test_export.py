"""Stable-Baselines3 models and torch modules are exported to files that act as they do."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from harness import refused
from pytest import approx
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import policylens
from policylens.export import export_policy
from policylens.v1.models_pb2 import ImportSettings

VECTOR, TORQUE = spaces.Box(-5, 5, (3,)), spaces.Box(-2, 4, (2,))
PARTS = spaces.Dict(speed=VECTOR, room=spaces.Discrete(5))
SMALL = {"buffer_size": 10}


class Anything(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions
        observations.seed(1)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def scores(graph, *inputs):
    session = onnxruntime.InferenceSession(graph)
    names = [entry.name for entry in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))[0]


@pytest.mark.parametrize(
    ("algorithm", "policy", "observations", "actions", "options", "outputs"),
    [
        (PPO, "MlpPolicy", spaces.Discrete(7), spaces.Discrete(3), {}, "logits"),
        (PPO, "MultiInputPolicy", PARTS, TORQUE, {"use_sde": True}, "amounts"),
        (A2C, "MlpPolicy", VECTOR, spaces.MultiDiscrete([3, 2]), {}, "logits"),
        (A2C, "MlpPolicy", VECTOR, spaces.MultiBinary(2), {}, "logits"),
        (DQN, "MultiInputPolicy", PARTS, spaces.Discrete(3), SMALL, "q-values"),
        (SAC, "MlpPolicy", VECTOR, TORQUE, SMALL, "amounts"),
        (TD3, "MlpPolicy", VECTOR, TORQUE, SMALL, "amounts"),
        (
            PPO,
            "CnnPolicy",
            spaces.Box(0, 255, (36, 40, 1), np.uint8),
            spaces.Discrete(3),
            {},
            "logits",
        ),
    ],
)
def test_each_algorithm(algorithm, policy, observations, actions, options, outputs):
    env, settings = Anything(observations, actions), ImportSettings()
    model = algorithm(policy, env, seed=0, device="cpu", **options)
    graph = export_policy(model, settings, False, None, None)
    assert settings.outputs == outputs
    for observation in [env.reset()[0] for _ in range(8)]:
        parts = [observation[key] for key in settings.observation_keys] or [observation]
        found = scores(graph, np.concatenate([np.ravel(p) for p in parts], dtype="f4")[None])[0]
        if outputs != "amounts":
            found = [
                part.argmax()
                for part in np.split(found, np.cumsum(settings.action_parts)[:-1].astype(int))
            ]
        assert np.ravel(model.predict(observation, deterministic=True)[0]) == approx(
            found, abs=1e-5
        )


@pytest.mark.parametrize("shape", [(84, 84, 4), (48, 40, 3)])
def test_a_policy_on_frames_takes_what_the_server_gives(shape):
    env = Anything(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(6))
    model, frame = DQN("CnnPolicy", env, **SMALL), env.reset()[0]
    given = frame.transpose(2, 0, 1) if shape[2] == 4 else frame
    found = scores(export_policy(model, ImportSettings(), True, None, None), given[None].copy())
    expected = model.q_net(model.policy.obs_to_tensor(frame)[0])
    assert found == approx(expected.detach().numpy(), abs=1e-5)


def test_from_a_normalised_agent_to_an_explained_step(client, tmp_path):
    envs = VecNormalize(DummyVecEnv([lambda: gymnasium.make("CartPole-v1")]))
    model = PPO("MlpPolicy", envs, n_steps=64, n_epochs=1, seed=0, device="cpu").learn(64)
    with policylens.Recorder(gymnasium.make("CartPole-v1"), tmp_path / "trace.csv") as env:
        state, _ = env.reset(seed=0)
        for action in (0, 1, 1, 0, 0, 1):
            state, *_ = env.step(action)
    client.import_policy(model, "pole", states=tmp_path / "trace.csv")
    e = client.explain("pole", state)
    normalised = model.policy.obs_to_tensor(envs.normalize_obs(state))[0]
    assert e.value == approx(model.policy.predict_values(normalised).item(), abs=1e-5)
    odds = model.policy.get_distribution(normalised).distribution.probs
    assert e.probabilities == approx(odds.detach().numpy()[0], abs=1e-6)


def test_a_torch_module_is_exported_in_evaluation_mode_and_left_as_it_was():
    module = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(), torch.nn.Linear(8, 2))
    graph, state = export_policy(module, ImportSettings(), False, None, None), torch.rand(4, 3)
    assert module.training
    assert scores(graph, state.numpy()) == approx(module.eval()(state).detach().numpy(), abs=1e-6)


def test_a_recurrent_module_takes_an_example(client):
    class Agent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = torch.nn.GRUCell(3, 4)

        def forward(self, observation, state):
            state = self.cell(observation, state)
            return state[:, :2], state[:, 3], state

    agent, states, state = Agent(), torch.rand(6, 3), torch.zeros(1, 4)
    client.import_policy(agent, "gru", states=states.numpy(), example=(states, state))
    for observation in states:
        logits, value, state = agent(observation[None], state)
    e = client.explain("gru", states.numpy())
    assert (*e.logits, e.value) == approx((*logits[0].tolist(), value.item()), abs=1e-5)


def test_an_export_that_differs_from_the_original_is_refused():
    class ByRow(torch.nn.Linear):
        def forward(self, observation):  # a trace keeps only the branch that it took
            return super().forward(observation) * (1 if len(observation) == 2 else 3)

    with refused("INVALID_ARGUMENT", "does not give what the original gives"):
        export_policy(ByRow(3, 2), ImportSettings(), False, None, None)
