"""Summaries and comparisons that run imported policies, through a real server."""

import json
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from harness import refused
from policies import linear, write_policy, write_trace
from typer.testing import CliRunner

import policylens
from policylens_cli.main import app
from policylens_server.summarizer import analyzer

WORLD = "test-models/Target-v0"


class Target(gymnasium.Env):
    """The best amount is the first feature. The second is a copy, and the third is noise."""

    observation_space = gymnasium.spaces.Box(-1, 1, (3,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        self.aim, noise = self.np_random.uniform(-1, 1, 2)
        return np.array([self.aim, self.aim, noise])

    def step(self, action):
        reward = -abs(action[0] - self.aim)
        return self.observe(), reward, False, False, {}


@pytest.fixture(scope="module")
def trace(client, tmp_path_factory):
    """It also imports three versions of `aim`: a fair one, a better one and a worse one."""
    gymnasium.register(WORLD, Target, max_episode_steps=10)
    folder = tmp_path_factory.mktemp("target")
    names = {"feature_names": ["copy", "aim", "noise"], "action_names": ["push (N)"]}
    with policylens.Recorder(gymnasium.make(WORLD), folder / "target.csv", **names) as env:
        for seed in range(40):
            state = env.reset(seed=seed)[0]
            for _ in range(10):
                state = env.step(0.8 * state[:1])[0]
    stored = client.upload_trace(folder / "target.csv")
    for gain in (0.8, 1, 0.3):
        policy = linear(folder / "aim.onnx", [[0], [gain], [0]])
        client.import_policy(policy, "aim", states=stored, outputs="amounts", other_agent=True)
    yield stored
    del gymnasium.registry[WORLD]


@pytest.fixture
def run(address):
    """Runs a command in this process, where the world is registered."""

    def run(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--server", address])
        return SimpleNamespace(code=result.exit_code, printed=result.stdout, error=result.exception)

    return run


def test_a_graph_rests_on_what_the_model_reads(client, trace):
    summary = client.summarize(trace, model="aim@1", nodes=3)
    assert summary.model == "aim@1" and summary.fidelity.graph > 0.8
    assert all(node.label.startswith("aim ") for node in summary.nodes)
    assert (summary.parts[0].name, summary.parts[0].unit) == ("push", "N")
    assert "accounts for only" in client.summarize(trace, model="aim@3", nodes=2).notes[-1]
    with refused("INVALID_ARGUMENT", "reads frames"):
        client.summarize(trace, model="pong")


def test_two_models_on_the_same_states_are_compared_exactly(client, trace, monkeypatch):
    monkeypatch.setattr(analyzer, "CHILD_FROM_BYTES", 0)
    comparison = client.compare("aim@1", "aim@2", states=trace)
    assert comparison.state_count == 400 and not comparison.HasField("return_change")
    # They are 0.2 |aim| apart, and the tolerance is a tenth of 0.905 / √3.
    assert comparison.difference == pytest.approx(1 - 0.261, abs=0.05)
    assert sum(region.differing_count for region in comparison.regions) == round(
        400 * comparison.difference
    )
    assert all(region.label.startswith("aim ") for region in comparison.regions)


def test_a_policy_with_a_memory_is_asked_episode_by_episode(client, tmp_path):
    text = """(float[n,1] x, float[n,1] total) => (float[n,2] y, float[n,1] next_total) {
        next_total = Add(total, x) lead = Sub(next_total, limit) y = Mul(lead, w)}"""
    states = write_trace(
        tmp_path / "ones.csv", [[1 + row % 2 / 100] for row in range(23)], length=5
    )
    for limit in (2.5, 3.5):
        policy = write_policy(tmp_path / "sum.onnx", text, limit=limit, w=[-1.0, 1.0])
        client.import_policy(policy, "counter", states=states, outputs="logits")
    comparison = client.compare("counter@1", "counter@2", states=states)
    assert comparison.difference == 5 / 23  # the third step of each of five episodes


def test_the_gate_passes_a_better_version_and_fails_a_worse_one(client, trace, run, tmp_path):
    gate = "--env", WORLD, "--episodes", 5, "--fail-if", "return_change_high < 0"
    before = client.list_traces()
    assert run("compare", "aim@1", "aim@2", *gate).code == 0
    worse = run("compare", "aim@1", "aim@3", *gate, "--json", "--out", tmp_path / "page.html")
    report = json.loads(worse.printed)
    assert worse.code == 3 and report["fails"] and report["stateCount"] == 100
    figures = report["figures"]
    assert figures["return_b"] == pytest.approx(figures["return_a"] * 0.7 / 0.2, rel=1e-4)
    assert "B FAILS" in (tmp_path / "page.html").read_text()
    assert client.list_traces() == before

    assert report["name"] in run("comparisons", "list").printed
    assert "On the same seeds of" in run("comparisons", "render", report["name"]).printed
    client.delete_comparison(report["name"])
    with refused("NOT_FOUND", "comparison"):
        client.get_comparison(report["name"])


def test_an_imported_policy_is_evaluated_in_an_environment(trace, run):
    scores = json.loads(run("evaluate", "aim@2", "--env", WORLD, "--episodes", 2, "--json").printed)
    assert scores["scores"] == pytest.approx([0, 0], abs=1e-5) and scores["environment"] == WORLD
    assert "give --env" in str(run("evaluate", "aim").error)
    assert "takes Discrete(2)" in str(run("evaluate", "aim", "--env", "CartPole-v1").error)
    assert "has 2" in str(run("evaluate", "aim", "--env", "MountainCarContinuous-v0").error)


def test_what_cannot_be_compared_is_refused(client, trace):
    for agents, options, cause in [
        (("aim@1", "aim@2"), {}, "give states"),
        ((trace, trace), {"states": trace}, "for two models"),
        (("aim", "pong"), {"states": trace}, "reads frames"),
        (("aim@1", "aim@2"), {"states": trace, "fail_if": "return_change < 0"}, "environment"),
        (("aim@1", "aim@2"), {"states": trace, "failed": "return < 0"}, "needs episodes"),
    ]:
        with refused("INVALID_ARGUMENT", cause):
            client.compare(*agents, **options)
