"""Reasons, features, what-ifs and audits."""

import io

import numpy as np
import pytest
from footage import BALL, BUNDLE, footage, rally, without_ball
from harness import refused
from PIL import Image
from pytest import approx

from policylens_server.explain import alignment
from policylens_server.explain.features import feature_names, feature_values
from policylens_server.explain.foils import choose_foil
from policylens_server.explain.reasons import give_reasons
from policylens_server.explain.scene import read_scene
from policylens_server.models.actions import ActionSpace
from policylens_server.models.contract import Decision, Patches

PONG = BUNDLE.get("pong@2")
PONG.ClearField("usual_votes")  # the votes here are made up
UP, DOWN, UP_FIRE = 2, 3, 4


def decision(ball=(100, 80), ball_motion=(4, 2), ball_vote=3.0, bias=0.0):
    """A paddle in two patches at (142, 100), and a ball that votes UP."""
    up = np.array([0, 0, 0.5, -0.5, 0.4, -0.4], np.float32)
    votes = np.outer([-0.5, -0.5, ball_vote, 0], up)
    patches = Patches(
        places=np.array([[0] * 4, [158, 174, 138, 0]]),
        gates=np.array([[0] * 4, [1, 1, 1, 0]]),
        attention=np.array([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 0]]),
        votes=votes,
        centres=np.array([[142, 99], [142, 101], ball, [0, 0]], np.float32),
        motions=np.array([[0, 3], [0, 3], ball_motion, [0, 0]], np.float32),
        shares=np.array([0.5, 0.5, 1, 0]),
    )
    concept_votes = np.outer([-1, ball_vote, 0], up)
    return Decision(bias * up + votes.sum(0), bias * up, concept_votes, 0, patches)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, "mostly because of the Ball, above the Player and approaching"),
        (
            {"ball": (100, 120), "ball_motion": (-4, 0)},
            "mostly because of the Ball, below the Player and leaving",
        ),
        (
            {"ball": (100, 101), "ball_motion": (0, 0)},
            "mostly because of the Ball, level with the Player",
        ),
        ({"bias": 5}, "mostly by default, not for anything in view"),
        ({"ball_vote": 0.5}, "by chance: it was drawn, though less likely"),
    ],
)
def test_the_sentence_names_what_counted_most(changes, cause):
    made = decision(**changes)
    assert (
        give_reasons(PONG, made, read_scene(PONG, made.patches), UP, DOWN).sentence
        == f"UP rather than DOWN, {cause}"
    )


def test_the_default_foil_moves_another_way():
    made = decision()
    assert np.argsort(-made.logits)[:2].tolist() == [UP, UP_FIRE]
    assert PONG.action_labels[choose_foil(PONG, ActionSpace(PONG), made.logits, UP)] == "STAY"
    reasons = give_reasons(PONG, made, read_scene(PONG, made.patches), UP, UP_FIRE)
    assert reasons.sentence.startswith("RIGHT rather than RIGHTF")


def test_features_measure_each_concept_from_the_anchor():
    made = decision(ball=(102, 70), ball_motion=(4, 3))  # 50 pixels off, and heading straight in
    values = feature_values(PONG, read_scene(PONG, made.patches))
    features = dict(zip(feature_names(PONG), values, strict=True))
    assert {name: value for name, value in features.items() if value} == {
        **{"player_count": 1, "player_x": 142, "player_y": 100, "player_vy": 3},
        **{"ball_count": 1, "ball_dx": -40, "ball_dy": -30, "ball_vx": 4, "ball_vy": 3},
        "ball_approach": 5,
    }


def test_margins_add_up_to_the_gap_between_the_logits(client):
    for e in client.explain_episode("pong", footage(), reasons=True, foil=DOWN):
        reasons = e.reasons
        assert reasons.foil == DOWN or e.action == DOWN != reasons.foil
        gap = e.logits[e.action] - e.logits[reasons.foil] - reasons.bias_margin
        assert sum(reasons.concept_margins) == approx(gap, abs=1e-4)
        assert sum(seen.margin for seen in reasons.objects) == approx(gap, abs=1e-4)


def test_the_agent_sees_the_ball_where_it_is(client):
    before, now = (
        np.argwhere((f[34:194] == BALL).all(-1)).mean(0)[::-1] + np.array([0.5, 34.5])
        for f in rally()
    )
    objects = client.explain("pong", rally(), first=True, reasons=True).reasons.objects
    (ball,) = [seen for seen in objects if seen.concept == "Ball"]
    assert (ball.x, ball.y, ball.vx, ball.vy) == approx((*now, *(now - before)), abs=0.7)


@pytest.mark.parametrize("hidden", ["ball", (40, 40, 80, 150)])
def test_a_what_if_is_the_decision_on_the_painted_frames(client, hidden):
    actual, imagined = client.what_if("pong", rally(), first=True, hide=[hidden])
    assert actual.message == client.explain("pong", rally(), first=True).message
    assert (
        imagined.message == client.explain("pong", map(without_ball, rally()), first=True).message
    )
    assert np.abs(actual.logits - imagined.logits).max() > 0.01


def test_a_what_if_paints_the_scenery_of_the_moment(client):
    ice = np.full((210, 160, 3), 236, np.uint8)
    car = ice.copy()
    car[120:128, 70:80] = (200, 72, 72)
    actual, imagined = client.what_if("enduro", car, first=True, hide=[(70, 120, 10, 10)])
    assert imagined.message == client.explain("enduro", ice, first=True).message != actual.message


@pytest.mark.parametrize(
    ("hidden", "cause"),
    [
        ([], "name a concept"),
        (["Puck"], "no concept 'Puck'"),
        ([(150, 0, 20, 5)], "leaves the frame"),
    ],
)
def test_a_bad_what_if_is_refused(client, hidden, cause):
    with refused("INVALID_ARGUMENT", cause):
        client.what_if("pong", rally(), first=True, hide=hidden)


def test_an_overlay_dims_exactly_the_masked_patches(client):
    e = client.explain("pong", rally(), first=True, overlay=True)
    middles = np.asarray(Image.open(io.BytesIO(e.overlay)))[15::30, 15:480:30]
    original = rally()[-1][5::10, 5::10]
    assert ((middles == original).all(-1) == (e.mask > 0)).all()


def test_concepts_are_audited_by_hand():
    labels, seen = np.array([1, 1, 1, 2, 0, 0]), np.array([1, 2, 0, 2, 1, 0])
    first, second, third = alignment.audit_concepts(["a", "b", "c"], seen, labels)
    assert (first.labelled_patches, first.iou, first.accuracy) == (3, 1 / 4, 1 / 2)
    assert (second.iou, second.accuracy) == (1 / 2, 1)
    assert not third.HasField("iou")
    assert alignment.strongest(np.array([0, -3, 1, 0]), 3).tolist() == [False, True, True, False]


def test_an_audit_finds_the_votes_aligned_and_better_than_chance(client):
    report = client.audit("pong@2", decisions=6)
    methods = {method.name: method for method in report.methods}
    assert list(methods) == ["votes", "jacobian", "perturbation", "random kept", "random"]
    assert report.mask_iou > 0.95 and methods["votes"].iou > 0.95
    assert methods["votes"].fall > methods["random"].fall + 0.05
    assert Image.open(io.BytesIO(report.figure)).width > 1000
    assert "rule-labelled" in report.notes[0]
