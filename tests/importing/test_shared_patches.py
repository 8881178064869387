"""Hiding a concept leaves the pixels of another that shares its patch."""

import io
from functools import cache

import numpy as np
import pytest
from footage import BALL, BUNDLE, FIELD, footage, png, without_ball
from PIL import Image
from policies import write_policy
from pytest import approx

from policylens.v1.inference_pb2 import WhatIfRequest
from policylens_server.policies.frame_masker import FrameMasker
from policylens_server.policies.games import Games
from policylens_server.policies.kinds import open_sct
from policylens_server.policies.sessions import Runtime

PADDLE = (92, 186, 92)
AT_BALL, AT_PADDLE = np.s_[102:106, 146:148], np.s_[98:114, 140:144]


@cache
def pong():
    return open_sct(BUNDLE.get("pong@2"), BUNDLE.read("pong@2", "model.onnx"), Runtime())


def drawn(paddle=True, ball=True):
    """The ball is wholly within one of the paddle's patches."""
    frame = without_ball(footage()[0])
    frame[34:194, 140:144] = FIELD
    frame[AT_PADDLE], frame[AT_BALL] = PADDLE if paddle else FIELD, BALL if ball else FIELD
    return frame


def hide(frame, *concepts, masker=None):
    seen = Games(pong()).show(frame[None]).step().decision().seen
    return (masker or pong().masker).alter(frame, seen, WhatIfRequest(hidden_concepts=concepts))


def jpeg(frame):
    file = io.BytesIO()
    Image.fromarray(frame).save(file, "JPEG", quality=75)
    return np.asarray(Image.open(file))


def noisy(frame):
    noise = np.random.default_rng(0).normal(0, 4, frame.shape)
    return (frame + noise).clip(0, 255).astype(np.uint8)


def test_each_is_hidden_alone_and_both_together():
    assert (hide(drawn(), "Player") == drawn(paddle=False)).all()
    assert (hide(drawn(), "Ball") == drawn(ball=False)).all()
    assert (hide(drawn(), "Player", "Ball") == drawn(False, False)).all()


@pytest.mark.parametrize("spoil", [jpeg, noisy])
def test_it_holds_on_a_spoilt_frame(spoil):
    frame = spoil(drawn())
    for concept, gone, staying in (("Player", AT_PADDLE, AT_BALL), ("Ball", AT_BALL, AT_PADDLE)):
        hidden = hide(frame, concept)
        assert (hidden[staying] == frame[staying]).all()
        assert hidden[gone].mean((0, 1)) == approx(FIELD, abs=15)


def test_patches_of_one_colour_cost_no_run_of_the_encoder():
    masker = FrameMasker(pong().model, lambda *_: pytest.fail("the encoder was run"))
    assert (hide(drawn(ball=False), "Player", masker=masker) == drawn(False, False)).all()


def test_a_concept_is_hidden_in_more_patches_than_the_model_keeps():
    frame = drawn(ball=False)
    for top in range(42, 180, 20):
        for left in range(32, 130, 20):
            frame[top : top + 4, left : left + 2] = BALL
    assert pong().model.keep < 7 * 5
    assert (hide(frame, "Ball") == drawn(ball=False)).all()


def test_the_vote_goes_to_the_concept_that_the_policy_reads(client, command, tmp_path):
    # It counts the pixels on the court that are as blue as only the ball is.
    text = """(uint8[n,210,160,3] frames) => (float[n,6] y) {
        court = Slice(frames, starts, ends, axes) blue = Cast<to=1>(court) over = Sub(blue, least)
        ball = Relu(over) sum = ReduceSum<keepdims=0>(ball, axes) now = Unsqueeze(sum, one)
        y = Mul(now, w)}"""
    window = {"starts": [34, 0, 2], "ends": [194, 160, 3], "axes": [1, 2, 3], "one": [1]}
    up = np.array([0, 0, 1, -1, 1, -1])
    policy = write_policy(tmp_path / "white.onnx", text, least=235.0, w=up / 8, **window)
    history = client.import_policy(policy, "white", concepts="pong@2").history
    e = client.explain("white", [drawn()] * history, reasons=True)
    assert e.concept_votes == approx(np.outer([0, 1, 0], up))
    assert e.sentence == "UP rather than STAY, mostly because of the Ball, right beside the Player"
    assert e.attention[10, 14] == approx([2 / 3, 1 / 3, 0])
    (tmp_path / "a.png").write_bytes(png(drawn()))
    assert "in another's patch" in command("explain", "white", *["a.png"] * history)
