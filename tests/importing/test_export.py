"""Models of Stable-Baselines3 and sb3-contrib are exported to files that act as they do."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from harness import refused
from pytest import approx
from sb3_contrib import QRDQN, TQC, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import policylens
from policylens._trace_input import States, sample_states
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


class Flat(BaseFeaturesExtractor):
    """For an image that is too small for the stock network."""

    def __init__(self, space):
        super().__init__(space, spaces.flatdim(space))

    def forward(self, observations):
        return observations["image"].flatten(1)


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
        (TQC, "MlpPolicy", VECTOR, TORQUE, SMALL, "amounts"),
        (QRDQN, "MlpPolicy", VECTOR, spaces.Discrete(3), SMALL, "q-values"),
        (MaskablePPO, "MlpPolicy", VECTOR, spaces.MultiDiscrete([3, 2]), {}, "logits"),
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


def assert_plays_alike(model, states, observations, vec_normalize=None):
    """The export, given `states`, gives the amounts that the model gives on its `observations`."""
    own = States(states, [])
    graph = export_policy(model, ImportSettings(), False, None, vec_normalize, own)
    session, memory = onnxruntime.InferenceSession(graph), {}
    for entry in session.get_inputs()[1:]:
        memory[entry.name] = np.zeros([1 if n == "batch" else n for n in entry.shape], np.float32)
    wanted, own_memory = ["scores", *(f"next_{name}" for name in memory)], None
    for state, observation in zip(states, observations, strict=True):
        action, own_memory = model.predict(observation, own_memory, deterministic=True)
        found, *after = session.run(wanted, memory | {"observation": state[None]})
        memory = dict(zip(memory, after, strict=True))
        assert found[0] == approx(action, abs=1e-5)


def reloaded(model, folder):
    model.save(folder / "agent.zip")
    return type(model).load(folder / "agent.zip", device="cpu")


@pytest.mark.parametrize("critic", [{}, {"enable_critic_lstm": False}])
def test_recurrent_ppo_remembers(critic):
    sizes = {"lstm_hidden_size": 4, "n_lstm_layers": 2, "net_arch": [4]}
    model = RecurrentPPO("MlpLstmPolicy", Anything(VECTOR, TORQUE), policy_kwargs=sizes | critic)
    model.policy.action_net.weight.data *= 300
    states = np.array([VECTOR.sample() for _ in range(12)])
    assert_plays_alike(model, states, states)


def test_maskable_ppo_keeps_to_its_mask(client):
    model = MaskablePPO("MlpPolicy", Anything(VECTOR, spaces.Discrete(4)), seed=0)
    states = np.array([VECTOR.sample() for _ in range(12)])
    client.import_policy(model, "masked", states=states)
    for mask in ([True, True, False, False], [False, False, True, True]):
        expected, _ = model.predict(states, deterministic=True, action_masks=np.array([mask] * 12))
        found = [client.explain("masked", state, action_mask=mask).action for state in states]
        assert found == expected.tolist()


def pendulum():
    envs = DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")])
    envs.seed(0)
    return envs


@pytest.mark.parametrize("algorithm", [PPO, SAC])
@pytest.mark.parametrize("normalised", [False, True])
def test_a_saved_model_is_refused_without_the_normaliser_that_it_had(
    client, tmp_path, algorithm, normalised
):
    envs = VecNormalize(pendulum()) if normalised else pendulum()
    options = {"n_steps": 64, "n_epochs": 1} if algorithm is PPO else {"buffer_size": 100}
    model = reloaded(algorithm("MlpPolicy", envs, seed=0, **options).learn(64), tmp_path)
    raw = pendulum()
    states = np.concatenate([raw.reset(), *(raw.step([[0.0]])[0] for _ in range(30))])
    if normalised:
        with refused("INVALID_ARGUMENT", "trained inside a VecNormalize"):
            client.import_policy(model, "swing", states=states)
        with refused("INVALID_ARGUMENT", "is a new one"):
            client.import_policy(model, "swing", states=states, vec_normalize=VecNormalize(raw))
        assert_plays_alike(model, states, envs.normalize_obs(states), envs)
    assert_plays_alike(model, states, states, False if normalised else None)


@pytest.mark.parametrize("stacked_states", [False, True])
@pytest.mark.parametrize("stack_outside", [False, True])
def test_a_normaliser_and_a_stack_in_either_order(tmp_path, stack_outside, stacked_states):
    normalizer = VecNormalize(pendulum() if stack_outside else VecFrameStack(pendulum(), 3))
    envs = VecFrameStack(normalizer, 3) if stack_outside else normalizer
    model = PPO("MlpPolicy", envs, n_steps=64, n_epochs=1, seed=0).learn(64)
    model.policy.action_net.weight.data *= 100
    normalizer.training = False
    raw = VecFrameStack(pendulum(), 3) if stacked_states else pendulum()
    envs.seed(0)
    states, observations = (
        np.concatenate([one.reset().copy(), *(one.step([[1.0]])[0].copy() for _ in range(8))])
        for one in (raw, envs)
    )
    assert_plays_alike(reloaded(model, tmp_path), states, observations, envs)


def test_a_dictionarys_keys_come_in_the_order_of_the_trace():
    model, settings = PPO("MultiInputPolicy", Anything(PARTS, TORQUE)), ImportSettings()
    for names, keys in [
        (["room", "speed_0", "speed_1", "speed_2"], ["room", "speed"]),
        (["speed_0", "speed_1", "speed_2", "room"], ["speed", "room"]),
    ]:
        state = [2 if name == "room" else -1 for name in names]
        own = States(np.float32([state]), [], names)
        found = scores(export_policy(model, settings, False, None, None, own), own.values)
        expected, _ = model.predict({"room": 2, "speed": -np.ones(3)}, deterministic=True)
        assert settings.observation_keys == keys and found[0] == approx(expected, abs=1e-6)


def test_too_few_features_are_not_taken_for_one_step_of_a_stack():
    model = PPO("MlpPolicy", Anything(spaces.Box(-5, 5, (6,)), TORQUE))
    graph = export_policy(model, ImportSettings(), False, None, None, States(np.ones((5, 3)), []))
    assert [entry.shape for entry in onnxruntime.InferenceSession(graph).get_inputs()] == [
        ["batch", 6]
    ]


@pytest.mark.parametrize("shape", [(2, 5, 6), (5, 6, 2)])
def test_a_saved_model_takes_an_image_as_its_environment_gave_it(client, tmp_path, shape):
    space = spaces.Dict(image=spaces.Box(0, 255, shape, np.uint8))
    env = Anything(space, TORQUE)
    small = {"features_extractor_class": Flat}
    model = reloaded(PPO("MultiInputPolicy", env, policy_kwargs=small, seed=0), tmp_path)
    model.policy.action_net.weight.data *= 100
    with policylens.Recorder(env, tmp_path / "trace.csv") as recorded:
        recorded.reset()
        states = [recorded.step(TORQUE.sample() / 2)[0] for _ in range(4)]
    # The trace's actions are random, so it only says what the states are like.
    own = sample_states(client, tmp_path / "trace.csv", None)
    graph = export_policy(model, ImportSettings(), False, None, None, own)
    for state in states:
        found = scores(graph, state["image"].reshape(1, -1).astype(np.float32))[0]
        assert found == approx(model.predict(state, deterministic=True)[0], abs=1e-4)
