"""Imported policies on frames, through gRPC."""

import numpy as np
import onnxruntime
import pytest
from footage import footage, rally, without_ball
from harness import refused
from policies import ball_watcher, write_policy
from pytest import approx
from tiny import tiny_yaml

from policylens.environments import play
from policylens.episodes import explain_rows, record_episodes, write_report

UP = np.array([0, 0, 1, -1, 0, 0])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("policies")


@pytest.fixture(scope="module")
def watcher(client, folder):
    policy = ball_watcher(folder / "watcher.onnx")
    return client.import_policy(policy, "watcher", concepts="pong@2", frame_skip=3)


def test_the_concept_that_it_reads_gets_the_whole_vote_and_the_rest_none(client, watcher):
    e = client.explain("watcher", rally(), first=True, reasons=True, overlay=True)
    # The ball is 8 pixels, each 92 redder than the field.
    assert e.logits == approx(UP) and not e.bias.any()
    assert dict(zip(e.concepts, e.concept_votes.tolist(), strict=True)) == {
        "Player": [0] * 6,
        "Ball": approx(UP),
        "Opponent": [0] * 6,
    }
    assert e.votes.sum((0, 1)) == approx(UP) and e.overlay.startswith(b"\x89PNG")
    assert (e.mask == client.explain("pong@2", rally(), first=True).mask).all()
    assert e.sentence.startswith("UP rather than STAY, mostly because of the Ball")
    assert not client.what_if("watcher", rally(), first=True, hide=["Ball"])[1].logits.any()
    assert (watcher.environment.frame_skip, watcher.environment.sticky_actions) == (3, 0.25)


def test_on_request_each_object_of_a_concept_has_its_own_vote(client, watcher):
    frame = without_ball(footage()[0])
    frame[102:106, 62:64] = frame[62:66, 22:24] = 236  # it reads the first ball, and not the second
    objects = client.explain("watcher", frame, first=True, reasons=True, foil=3).reasons.objects
    margins = {round(one.x, -1): one.margin for one in objects if one.concept == "Ball"}
    assert margins == {60: approx(2, abs=1e-5), 20: approx(0, abs=1e-5)}


@pytest.mark.ci
def test_a_recurrent_policy_gives_its_own_outputs_and_a_hidden_ball_is_not_remembered(
    client, folder
):
    policy = ball_watcher(folder / "adder.onnx", recurrent=True)
    client.import_policy(policy, "adder", concepts="pong@2")
    session, memory = onnxruntime.InferenceSession(policy), np.zeros((1, 1), np.float32)
    for frame, e in zip(footage(), client.explain_episode("adder", footage()), strict=True):
        logits, memory = session.run(None, {"frames": frame[None], "memory": memory})
        assert e.logits == approx(logits[0], abs=1e-4)
        assert e.concept_votes[1] == approx(e.logits, abs=1e-4) and not e.concept_votes[::2].any()
    assert e.logits[2] > 20
    assert client.explain("adder", footage(), first=True).logits == approx(e.logits, abs=1e-4)
    with refused("INVALID_ARGUMENT", "remembers its whole episode"):
        client.explain("adder", footage())
    votes, perturbation = client.audit("adder", decisions=1).methods[:2]
    assert votes.iou > perturbation.iou and votes.seconds > 0 and perturbation.seconds > 0


def test_what_ifs_and_rows_of_a_recurrent_policy_are_of_the_decision_that_it_made(
    client, folder, tmp_path
):
    policy = ball_watcher(folder / "counter.onnx", recurrent=True)
    model = client.import_policy(policy, "counter", concepts="pong")
    with client.stream("counter", rewind=2) as stream:
        made = [stream.explain(frame).logits for frame in [rally()[1]] * 20]
        actual, imagined = stream.what_if(hide=["Ball"], back=2)
        # It adds 1 for each ball, so hiding one leaves what it had counted before.
        assert actual.logits == approx(made[17]) == 18 * UP and imagined.logits == approx(17 * UP)
        assert stream.explain(rally()[1]).logits == approx(21 * UP)
        with refused("INVALID_ARGUMENT", "rewind"):
            stream.what_if(hide=["Ball"], back=3)

    trace = record_episodes(client, model, tmp_path / "trace.csv", max_steps=30).trace
    ((_, e, _),) = explain_rows(client, trace, [29])
    *_, last = play(client, model, 0, max_steps=30)
    assert e.logits.any() and e.logits == approx(last.explanation.logits)


def test_a_grey_stack_is_made_from_the_last_four_frames(client, folder, watcher):
    text = """(float[n,4,84,84] x) => (float[n,6] y) {
        means = ReduceMean<keepdims=0>(x, pixels) y = MatMul(means, w)}"""
    policy = write_policy(folder / "grey.onnx", text, pixels=[2, 3], w=np.eye(4, 6))
    client.import_policy(policy, "grey", concepts="watcher", unit_pixels=True)
    frames = [np.full((210, 160, 3), (red, 0, 100), np.uint8) for red in (10, 0, 100, 200, 250)]
    greys = np.array([11, 41, 71, 86]) / 255  # 0.299 of the red and 0.114 of the blue
    assert client.explain("grey", frames, first=True).logits[:4] == approx(greys, abs=1e-4)
    assert client.explain("grey", frames[1:3], first=True).logits[:4] == approx(
        greys[[0, 0, 0, 1]], abs=1e-4
    )


def test_it_gets_a_page_a_graph_and_a_reliance_report(client, watcher, tmp_path):
    recording = record_episodes(client, watcher, tmp_path / "trace.csv", max_steps=60)
    assert "because of the Ball" in write_report(client, recording, tmp_path).read_text()
    report = client.reliance("watcher", decisions=80, episodes=1, max_steps=20)
    assert [(one.concept, one.share, one.never_used) for one in report.concepts] == [
        ("Ball", 1, False),
        ("Player", 0, True),
        ("Opponent", 0, True),
    ]
    assert all(concept.HasField("hidden_score") for concept in report.concepts)
    assert report.uncovered_share > 0.9  # a game's first frame has a court of another colour


@pytest.mark.ci
def test_a_config_trains_an_encoder_and_nothing_else(client, folder):
    guidance = {"frames": 40, "warm_up": 300, "guider_width": 8}
    (folder / "pong.yaml").write_text(tiny_yaml(steps=10**6, guidance=guidance))
    stages = set()
    model = client.import_policy(
        ball_watcher(folder / "fresh.onnx"),
        "fresh",
        concepts=folder / "pong.yaml",
        on_progress=lambda job: stages.add(job.progress.stage),
    )
    assert "training the encoder" in stages and model.imported.concept_model.steps == 0
    assert client.explain("fresh", rally(), first=True).concept_votes[1] == approx(UP)
    assert [one.name for one in client.list_models() if "fresh" in one.name] == ["models/fresh"]
