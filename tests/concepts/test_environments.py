"""Finding concepts and training in environments of any kind, through a real server."""

import io
import json
import sys

import numpy as np
import pytest
import yaml
from harness import Command, refused, serving
from PIL import Image
from policies import write_policy
from promises import check_bare_frames, check_masked_patches, check_repainting, check_sum
from pytest import approx

import policylens
from policylens.environments import make_environment, play
from policylens.v1.models_pb2 import Environment
from policylens.v1.training_pb2 import ConceptEdit
from policylens_common.env_packages import allow_packages
from policylens_common.environments import play_randomly


@pytest.mark.parametrize(
    ("environment", "code", "cause"),
    [
        ("{id: Pendulum-v1}", "INVALID_ARGUMENT", "continuous actions.*wrapper"),
        ("{id: Blind-v0}", "INVALID_ARGUMENT", "no frames.*rgb_array"),
        ("{id: Uninstalled-v0}", "FAILED_PRECONDITION", "not fully installed.*pip install gears"),
        ("{id: MiniGrid-Empty-5x5-v0}", "NOT_FOUND", "POLICYLENS_ENV_PACKAGES"),
        ("{id: 'minigrid:MiniGrid-Empty-5x5-v0'}", "NOT_FOUND", "unknown environment"),
        ("{id: Wide-v0, shrink: 1}", "RESOURCE_EXHAUSTED", "32×600.*raise environment.shrink"),
        ("{id: Blank-v0, options: {actions: 65}}", "RESOURCE_EXHAUSTED", "65 actions"),
        ("{id: Blank-v0, options: {broken: true}}", "INVALID_ARGUMENT", "KeyError: 'lever'"),
        ("{id: Blank-v0, options: {level: a.py}}", "INVALID_ARGUMENT", "environment.options"),
        ("{id: Blank-v0, pool_frames: true}", "INVALID_ARGUMENT", "only an ALE game"),
    ],
)
def test_what_cannot_be_trained_on_is_refused_when_submitted(client, environment, code, cause):
    with refused(code, cause):
        client.train(config=f"environment: {environment}")
    assert not client.list_jobs()


def test_a_package_that_does_not_import_is_named(tmp_path):
    (tmp_path / "faulty.py").write_text("1 / 0")
    for package, cause in [
        ("no_such_package", "is not installed"),
        (tmp_path / "absent.py", "no such file"),
        (tmp_path / "faulty.py", "ZeroDivisionError"),
    ]:
        with refused("INVALID_ARGUMENT", cause):
            allow_packages(str(package))
    sys.path.remove(str(tmp_path))


def test_frames_are_shrunk_and_steps_skipped(address):
    with (
        make_environment(Environment(id="Orchard-v0")) as whole,
        make_environment(Environment(id="Orchard-v0", shrink=2, frame_skip=3)) as small,
    ):
        whole.reset(seed=1), small.reset(seed=1)
        third = [whole.step(2)[0] for _ in range(3)][-1]
        assert third.shape == (72, 96, 3) and (small.step(2)[0] == third[::2, ::2]).all()


@pytest.mark.ci
def test_the_command_finds_concepts_and_then_checks_a_config(command, client, tmp_path):
    table = command("concepts", "Orchard-v0", "--out", "found")
    assert [line.split()[:3] for line in table.splitlines()[1:2]] == [
        ["yellow", "player", "anchor"]
    ]
    config = (tmp_path / "found/config.yaml").read_text()
    colours = [one["rules"][0]["colours"] for one in yaml.safe_load(config)["concepts"]]
    assert sorted(colours) == [[[170, 170, 180]], [[220, 40, 40]], [[240, 200, 60]]]
    assert Image.open(tmp_path / "found/concepts.png").width > 1000

    report = client.find_concepts(
        config=config, edits=[ConceptEdit(concept="red mover", drop=True)]
    )
    assert [one.name for one in report.concepts] == ["yellow player", "grey mover"]
    assert [warning[:29] for warning in report.warnings] == ["no concept covers a red mover"]
    assert Image.open(io.BytesIO(report.concepts[0].sprites[0])).size == (18, 6)


@pytest.mark.ci
def test_pongs_concepts_are_found_and_hidden_bombs_are_told_of(client):
    report = client.find_concepts("Pong")
    names = ["green player", "small white mover", "orange mover"]
    assert [one.name for one in report.concepts] == names and report.anchor == names[0]
    assert not report.warnings
    config = client.download_model("space-invaders", "config.yaml").decode()
    unpooled = config.replace("pool_frames: true", "pool_frames: false")
    assert "set environment.pool_frames" in client.find_concepts(config=unpooled).warnings[0]


@pytest.mark.ci
def test_a_job_that_finds_nothing_fails_with_the_cause(client):
    with pytest.raises(policylens.PolicyLensError, match="nothing that moves"):
        client.wait(client.train("Blank-v0").name)


@pytest.fixture(scope="module")
def picker(client):
    seen = []
    client.wait(client.train("Orchard-v0", name="picker", steps=40_000).name, seen.append)
    assert list(seen[-2].progress.found_concepts) == list(client.get_model("picker").concepts)
    return client.get_model("picker")


@pytest.mark.ci
def test_it_learns_with_no_config_and_keeps_the_promises(client, picker):
    assert sum(step.reward for step in play(client, picker, 0)) >= 5  # of 10 apples; chance gets 0
    frames = list(play_randomly(picker.environment, 0))
    for check in (check_sum, check_masked_patches, check_repainting, check_bare_frames):
        check(client, "picker", frames)
    assert not any(e.warnings for e in client.explain_episode("picker", frames))
    apple = list(picker.concepts).index("red mover")
    before, after = client.what_if("picker", frames[3:6], hide=["red mover"])
    assert abs(after.concept_votes[apple]).max() < 0.01 < abs(before.concept_votes[apple]).max()


@pytest.mark.ci
def test_the_other_commands_work_on_it(command, client, picker, tmp_path):
    assert len(json.loads(command("evaluate", "picker", "--episodes", 2, "--json"))["scores"]) == 2
    command("play", "picker", "--out", "played")
    assert "because of the red mover" in (tmp_path / "played/report.html").read_text()
    assert client.audit("picker", decisions=3).methods[0].iou > 0.8
    (tmp_path / "copy.onnx").write_bytes(client.download_model("picker"))
    command("models", "upload", "copy.onnx", "--name", "copy")


@pytest.mark.ci
def test_an_imported_policy_on_its_pixels_gets_votes(client, picker, tmp_path):
    text = """(uint8[n,72,96,3] frames) => (float[n,3] y) {
        red = Slice(frames, zero, one, last) level = Cast<to=1>(red) over = Greater(level, apple)
        basket = Cast<to=1>(over) area = ReduceSum<keepdims=0>(basket, axes) y = MatMul(area, w)}"""
    constants = {"zero": [0], "one": [1], "last": [3], "axes": [1, 2], "apple": 230.0}
    policy = write_policy(tmp_path / "p.onnx", text, w=np.array([[1, -1, 0]]) / 64, **constants)
    client.import_policy(policy, "theirs", concepts="picker")
    e = client.explain("theirs", list(play_randomly(picker.environment, 0))[5], first=True)
    assert e.concept_votes[0] == approx([1, -1, 0]) and not e.concept_votes[1:].any()


@pytest.mark.ci
def test_a_private_server_takes_a_package_from_a_flag_and_sees_a_facing(tmp_path):
    command = Command(tmp_path, POLICYLENS_STORE=str(tmp_path / "store"))
    game = "MiniGrid-Dynamic-Obstacles-5x5-v0"
    assert "--env-package" in command.fails("concepts", game, "--out", "found")
    command("concepts", game, "--out", "found", "--env-package", "minigrid")
    config = yaml.safe_load((tmp_path / "found/config.yaml").read_text())
    assert config["anchor"] == "red player" and config["network"]["facing"]


@pytest.mark.ci
def test_a_resumed_job_keeps_the_concepts_that_it_found(address, tmp_path):
    config = "environment: {id: Orchard-v0}\nguidance: {warm_up: 5, frames: 8}"
    with (
        serving(store=tmp_path, checkpoint_seconds=0.1) as server,
        policylens.Client(server.address) as client,
    ):
        first = client.train(config=config, steps=10**6).name
        progress = (job.progress for job in client.watch_job(first))
        found = next(now for now in progress if now.metrics and now.done > 4096).found_concepts
        client.cancel_job(first)
        stages = []
        for job in client.watch_job(second := client.resume_training(first).name):
            stages.append(job.progress.stage)
            if job.progress.metrics:
                break
        client.cancel_job(second)
    assert job.progress.found_concepts == found and "finding concepts" not in stages
