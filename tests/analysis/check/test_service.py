"""Checks through a real server and the command."""

import json

import numpy as np
import pytest
from analysis.arm import NAMES, record, running, write
from harness import refused
from policies import write_policy

from policylens.v1.check_pb2 import Check, Fault
from policylens_cli.play import SAMPLES

GOOD, MISWIRED = SAMPLES / "lunarlander-ppo.csv", SAMPLES / "lunarlander-miswired.csv"


def test_the_command_names_the_samples_fault_and_exits_with_3(client, command, tmp_path):
    client.import_policy(GOOD.with_suffix(".onnx"), "lander", states=GOOD, quiet=True)
    options = "--against", GOOD, "--model", "lander", "--json", "--out", "report.html"
    done = command.run("check", MISWIRED, *options)
    (fault,) = json.loads(done.stdout)["findings"]
    assert done.returncode == 3
    assert (fault["kind"], fault["features"]) == ("KIND_SWAP", ["x_velocity", "y_velocity"])
    assert fault["label"] == "`x_velocity` and `y_velocity` look swapped"
    assert fault["changedShare"] > 0.5
    page = (tmp_path / "report.html").read_text()
    assert "obs[2:4] = obs[[3, 2]]" in page and page.count("<svg") == 2
    assert "No fault found" in command("check", GOOD, "--against", GOOD)


def test_another_agent_in_the_same_world_is_only_another_checkpoint(client):
    client.import_policy(GOOD.with_suffix(".onnx"), "ppo", states=GOOD, quiet=True)
    other = SAMPLES / "lunarlander-dqn.csv"
    assert not client.check(other, against=GOOD).findings
    (fault,) = client.check(other, against=GOOD, model="ppo").findings
    assert fault.kind == Fault.KIND_CHECKPOINT


def test_a_check_is_stored_and_its_files_are_not(client):
    result = client.check(MISWIRED, against=GOOD, title="kept")
    (listed,) = [one for one in client.list_checks() if one.display_name == "kept"]
    assert listed.findings[0].label == result.findings[0].label and not listed.fits
    assert client.get_check(result.name).message == result.message
    assert client.list_traces() == []
    client.delete_check(result.name)
    with refused("NOT_FOUND", "check"):
        client.get_check(result.name)


def test_columns_are_matched_by_name_or_else_by_position(client, tmp_path):
    names = ["<b>angle</b>", *NAMES[1:]]
    good = write(tmp_path / "good.csv", record(40, 0), names)
    trace = record(10, 1, running("obs[0] *= -1"))
    numbered = [f"obs_{index}" for index in range(9)]
    for options in {"names": names, "columns": slice(None, None, -1)}, {"names": numbered}:
        result = client.check(write(tmp_path / "deployed.csv", trace, **options), against=good)
        assert [(fault.features, fault.repair) for fault in result.findings] == [
            (names[:1], "obs[0] *= -1")
        ]
        assert b"<b>angle" not in result.render("html")
    with refused("INVALID_ARGUMENT", "has 8 features and the good one 9"):
        client.check(write(tmp_path / "few.csv", trace, numbered, slice(8)), against=good)


@pytest.mark.parametrize("resets", [True, False])
def test_a_memory_that_is_not_reset(client, tmp_path, resets):
    text = """(float[n,9] x, float[n,4] memory) => (float[n,4] y, float[n,4] next_memory) {
        now = MatMul(x, w) old = Mul(memory, keep) next_memory = Add(old, now)
        y = Tanh(next_memory)}"""
    weights = -np.eye(9, 4) * 0.05 - np.eye(9, 4, -4) * 0.05
    policy = write_policy(tmp_path / "policy.onnx", text, w=weights, keep=0.95)
    traces = []
    for episodes, seed in (20, 0), (8, 1):
        trace, memory = record(episodes, seed), 0
        for row, state in enumerate(trace.states):
            fresh = row % 40 == 0 and (resets or not seed)
            memory = (0 if fresh else 0.95 * memory) + state @ weights
            trace.continuous_actions[row] = np.tanh(memory)
        traces.append(write(tmp_path / f"{seed}.csv", trace))
    client.import_policy(policy, "recurrent", states=traces[0], outputs="amounts", quiet=True)
    result = client.check(traces[1], against=traces[0], model="recurrent")
    assert [fault.kind for fault in result.findings] == ([] if resets else [Fault.KIND_MEMORY])
    assert (result.outcome == Check.OUTCOME_FAULT) != resets
