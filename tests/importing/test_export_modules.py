"""Torch modules are exported to files that act as they do, or are refused."""

import io

import numpy as np
import onnxruntime
import pytest
import torch
from harness import refused
from policies import write_trace
from pytest import approx
from torch import nn

from policylens._trace_input import States
from policylens.export import export_policy
from policylens.v1.models_pb2 import ImportSettings

STATES = torch.randn(12, 3, generator=torch.Generator().manual_seed(0))


def export(module, example=None):
    settings = ImportSettings()
    graph = export_policy(module, settings, False, example, None, States(STATES.numpy(), []))
    return onnxruntime.InferenceSession(graph), settings.outputs


def scores(graph, state):
    return onnxruntime.InferenceSession(graph).run(None, {"observation": state})[0]


def test_a_torch_module_is_exported_in_evaluation_mode_and_left_as_it_was():
    module = nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Linear(8, 2))
    graph, state = export_policy(module, ImportSettings(), False, None, None), torch.rand(4, 3)
    assert module.training
    assert scores(graph, state.numpy()) == approx(module.eval()(state).detach().numpy(), abs=1e-6)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_module_is_exported_too():
    module = torch.jit.script(nn.Sequential(nn.Linear(3, 8), nn.ELU(), nn.Linear(8, 2)))
    (found,) = export(module)[0].run(None, {"observation": STATES.numpy()})
    assert found == approx(module(STATES).detach().numpy(), abs=1e-6)


def test_a_recurrent_module_takes_an_example(client):
    class Agent(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = nn.GRUCell(3, 4)

        def forward(self, observation, state):
            state = self.cell(observation, state)
            return state[:, :2], state[:, 3], state

    agent, states, state = Agent(), torch.rand(6, 3), torch.zeros(1, 4)
    client.import_policy(
        agent, "gru", states=states.numpy(), example=(states, state), outputs="logits"
    )
    for observation in states:
        logits, value, state = agent(observation[None], state)
    e = client.explain("gru", states.numpy(), first=True)
    assert (*e.logits, e.value) == approx((*logits[0].tolist(), value.item()), abs=1e-5)


def test_an_lstms_state_may_be_one_argument():
    class Agent(nn.LSTM):
        def forward(self, observation, state):
            output, state = super().forward(observation[None], state)
            return output[0], state

    agent, state = Agent(3, 2, num_layers=2), (torch.zeros(2, 1, 2), torch.zeros(2, 1, 2))
    session, _ = export(agent, (STATES, state))
    memory = [np.zeros((2, 12, 2), np.float32)] * 2
    for _ in range(2):
        feed = {"observation": STATES.numpy(), "state_0": memory[0], "state_1": memory[1]}
        found, *memory = session.run(None, feed)
        expected, state = agent(STATES[:1], state)
        assert found[0] == approx(expected[0].tolist(), abs=1e-6)


def test_a_branch_that_one_state_of_the_trace_takes_is_refused(client, tmp_path):
    class Guarded(nn.Linear):
        def forward(self, observation):
            scores = super().forward(observation)
            return -scores if observation[0, 1] > 50 else scores

    states = np.random.default_rng(0).normal(size=(3000, 3))
    states[1234, 1] = 100
    with refused("INVALID_ARGUMENT", "does not give what the original gives, on 1 of"):
        client.import_policy(
            Guarded(3, 2), "guarded", states=write_trace(tmp_path / "t.csv", states)
        )


def test_a_branch_that_only_a_long_memory_takes_is_refused():
    class Tiring(nn.Linear):
        def forward(self, observation, steps):
            scores = super().forward(observation)
            return -scores if steps[0] > 4 else scores, steps + 1

    with refused("INVALID_ARGUMENT", "does not give what the original gives"):
        export(Tiring(3, 2), (STATES, torch.zeros(12, 1)))


def test_a_module_for_one_observation_at_a_time_is_exported_for_one(client):
    class Normalising(nn.Linear):
        def forward(self, observation):  # over the whole batch, so rows would affect each other
            return super().forward(observation / observation.norm())

    module = Normalising(3, 2)
    client.import_policy(module, "single", states=STATES.numpy(), outputs="logits")
    expected = module(STATES[5:6])[0].tolist()
    assert client.explain("single", STATES[5].numpy()).logits == approx(expected, abs=1e-5)


class Gaussian(nn.Module):
    def __init__(self, amounts, returned):
        super().__init__()
        self.heads, self.returned = nn.Linear(3, 2 * amounts + 1), returned

    def forward(self, observation):
        heads = self.heads(observation)
        return self.returned(*heads[:, 1:].chunk(2, 1), heads[:, 0])


@pytest.mark.parametrize("amounts", [1, 2])
@pytest.mark.parametrize(
    ("returned", "has_value", "outputs"),
    [
        (lambda mean, log_std, value: (mean, log_std), False, ""),
        (lambda mean, log_std, value: (mean, log_std, value), True, ""),
        (
            lambda mean, log_std, value: torch.distributions.Normal(mean, log_std.exp()),
            False,
            "amounts",
        ),
    ],
)
def test_a_deviation_is_no_value(amounts, returned, has_value, outputs):
    module = Gaussian(amounts, returned)
    session, told = export(module)
    heads = module.heads(STATES).detach().numpy()
    mean, *value = session.run(None, {"observation": STATES.numpy()})
    assert mean == approx(heads[:, 1 : 1 + amounts], abs=1e-6) and told == outputs
    assert np.ravel(value) == approx(heads[:, 0] if has_value else [], abs=1e-6)


class BufferedLstm(nn.Module):
    """Keeps its memory as legged_gym's exported policies do."""

    def __init__(self):
        super().__init__()
        self.memory, self.actor = nn.LSTM(3, 4, 2), nn.Linear(4, 2)
        self.register_buffer("hidden_state", torch.zeros(2, 1, 4))
        self.register_buffer("cell_state", torch.zeros(2, 1, 4))

    def forward(self, x):
        out, (h, c) = self.memory(x.unsqueeze(0), (self.hidden_state, self.cell_state))
        self.hidden_state[:] = h
        self.cell_state[:] = c
        return self.actor(out.squeeze(0))

    @torch.jit.export
    def reset_memory(self):
        self.hidden_state[:] = 0.0
        self.cell_state[:] = 0.0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("scripted", [False, True])
def test_a_memory_in_buffers_becomes_the_files_state(client, scripted):
    module = BufferedLstm()
    if scripted:
        module = torch.jit.load(io.BytesIO(torch.jit.script(module).save_to_buffer()))
    with torch.no_grad():
        expected = torch.cat([module(state[None]) for state in STATES]).numpy()
    memory = module.hidden_state.clone()
    model = client.import_policy(module, "legs", states=STATES.numpy(), outputs="amounts")
    assert model.imported.recurrent and not model.imported.batch_size
    actions = [e.action for e in client.explain_episode("legs", STATES.numpy())]
    assert np.array(actions) == approx(expected, abs=1e-5)
    assert module.hidden_state.equal(memory)


def test_a_memory_that_cannot_be_exported_is_refused_and_so_is_sampling():
    class Smoothing(nn.Linear):
        last = 0

        def forward(self, observation):
            self.last = 0.5 * self.last + super().forward(observation)
            return self.last

    class Sampling(nn.Linear):
        def forward(self, observation):
            return torch.normal(super().forward(observation))

    for module in (Smoothing(3, 2), Sampling(3, 2)):
        with refused("INVALID_ARGUMENT", "other outputs each time"):
            export(module)


@pytest.mark.ci
@pytest.mark.parametrize("kind", ["amounts", "logits", "q-values", "lstm"])
def test_torchrls_actors(client, kind):
    from tensordict import TensorDict
    from tensordict.nn import NormalParamExtractor, TensorDictModule, TensorDictSequential
    from torchrl import modules
    from torchrl.envs import ExplorationType, set_exploration_type, step_mdp

    if kind == "amounts":
        network = nn.Sequential(nn.Linear(3, 4), NormalParamExtractor())
        actor = modules.ProbabilisticActor(
            TensorDictModule(network, ["observation"], ["loc", "scale"]),
            ["loc", "scale"],
            distribution_class=modules.TanhNormal,
            distribution_kwargs={"low": -2.0, "high": 4.0},
        )
    elif kind == "logits":
        network = TensorDictModule(nn.Linear(3, 4), ["observation"], ["logits"])
        actor = modules.ProbabilisticActor(
            network, ["logits"], distribution_class=torch.distributions.Categorical
        )
    elif kind == "q-values":
        actor = modules.QValueActor(modules.MLP(3, 4, num_cells=[8]), action_space="categorical")
    else:
        lstm = modules.LSTMModule(3, 4, in_key="observation", out_key="embedding")
        actor = TensorDictSequential(
            lstm, TensorDictModule(nn.Linear(4, 2), ["embedding"], ["action"])
        )
    client.import_policy(actor, "actor", states=STATES.numpy())
    step = TensorDict(batch_size=[1])
    for state, e in zip(STATES, client.explain_episode("actor", STATES.numpy()), strict=True):
        step.update({"observation": state[None], "is_init": torch.zeros(1, 1, dtype=torch.bool)})
        with torch.no_grad(), set_exploration_type(ExplorationType.DETERMINISTIC):
            step = actor(step)
        assert e.action == approx(step["action"][0].numpy(), abs=1e-5)
        step = step_mdp(step) if "next" in step else step
