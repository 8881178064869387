"""Every fast path gives the plain one's answer."""

import asyncio
import itertools
from functools import partial

import numpy as np
import onnxruntime
import pytest
from footage import BUNDLE, NEWEST, footage, png
from harness import refused

import policylens
from policylens_server.models.registry import key_of

PONG = key_of(NEWEST["pong"])


def plain_logits(key, frames):
    """The exported file in ONNX Runtime, with the first frame standing in for those before."""
    session = onnxruntime.InferenceSession(BUNDLE.read(key, "model.onnx"))
    steps = np.arange(len(frames))[:, None] + np.arange(1 - BUNDLE.get(key).history, 1)
    return session.run(["logits"], {"frames": np.stack(frames)[steps.clip(0)]})[0]


def assert_same(explanations, logits):
    np.testing.assert_allclose([e.logits for e in explanations], logits, atol=1e-4)


@pytest.mark.parametrize("key", sorted(BUNDLE.ids()))
def test_a_stream_gives_what_the_exported_file_gives(client, key):
    frames = footage(key.partition("@")[0])[:40]
    with client.stream(key) as stream:
        assert_same(map(stream.explain, frames), plain_logits(key, frames))


def test_a_stream_and_a_stateless_call_give_the_same_reply(client):
    frames = footage()[:30]
    with client.stream("pong") as stream:
        for index, frame in enumerate(frames):
            assert (
                stream.explain(frame).message
                == client.explain("pong", frames[: index + 1], first=True).message
            )


def test_frames_older_than_the_history_are_not_even_read(client):
    frames = footage()[: NEWEST["pong"].history]
    expected = client.explain("pong", frames, first=True).message
    assert client.explain("pong", [b"not a PNG"] * 1000 + frames).message == expected


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_png_is_the_same_as_its_pixels(client, mode):
    frames = footage()[:2]
    expected = client.explain("pong", frames, first=True).message
    assert (
        client.explain("pong", [png(frame, mode) for frame in frames], first=True).message
        == expected
    )


def test_a_stream_can_mix_kinds_of_frame_and_reuse_a_buffer(client):
    frames, buffer = footage()[:12], np.empty((210, 160, 3), np.uint8, order="F")
    with client.stream("pong") as stream:
        replies = []
        for index, frame in enumerate(frames):
            buffer[:] = frame
            replies.append(stream.explain(png(frame) if index % 4 == 1 else buffer))
    assert_same(replies, plain_logits(PONG, frames))


def test_a_new_episode_forgets_the_history(client):
    frames = footage()
    with client.stream("pong") as stream:
        stream.explain(frames[0])
        stream.new_episode()
        assert (
            stream.explain(frames[1]).message
            == client.explain("pong", frames[1], first=True).message
        )


def test_a_recorded_episode_is_explained_across_the_joins_of_its_parts(client):
    frames = footage(count=300)
    assert_same(client.explain_episode("pong", frames), plain_logits(PONG, frames))


def test_streams_that_share_batches_do_not_mix(address):
    clips = [footage()[start : start + 10] for start in range(0, 100, 2)]

    async def follow(client, clip):
        async with client.stream("pong") as stream:
            return [await stream.explain(frame) for frame in clip]

    async def together():
        async with policylens.AsyncClient(address) as client:
            once = await client.explain("pong", clips[0], first=True)
            return once, await asyncio.gather(*(follow(client, clip) for clip in clips))

    once, replies = asyncio.run(together())
    expected = plain_logits(PONG, footage())
    assert_same([once], expected[9:10])
    full = NEWEST["pong"].history - 1  # a clip's first step with a whole history
    for index, clip in enumerate(replies):
        assert_same(clip[full:], expected[2 * index + full : 2 * index + 10])


def test_a_recorded_episode_may_come_in_one_buffer_that_is_reused(client):
    frames, buffer = footage()[:20], np.empty((210, 160, 3), np.uint8)
    reused = (np.copyto(buffer, frame) or buffer for frame in frames)
    assert_same(client.explain_episode("pong@2", reused), plain_logits("pong@2", frames))
    reused = (np.copyto(buffer, frame) or buffer for frame in frames)
    assert (
        client.explain("pong@2", reused, first=True).message
        == client.explain("pong@2", frames, first=True).message
    )


def test_a_field_that_was_not_asked_for_says_so(client):
    whole = client.explain("pong", footage()[:2], first=True)
    with client.stream("pong", fields=["logits"]) as stream:
        narrow = [
            stream.explain(footage()[0]),
            client.explain("pong", footage()[0], first=True, fields=["logits"]),
        ]
    for e, name in itertools.product(
        narrow, ("action", "value", "bias", "mask", "concepts", "warnings")
    ):
        with refused("FAILED_PRECONDITION", "was not asked for"):
            getattr(e, name)
    assert (
        client.explain("pong", footage()[:2], first=True, fields=["patches"]).mask == whole.mask
    ).all()


@pytest.mark.parametrize("count", [1, 2])
def test_too_few_frames_are_refused_unless_they_begin_the_episode(client, count):
    for call in (client.explain, partial(client.what_if, hide=["Ball"])):
        with refused("INVALID_ARGUMENT", f"reads the last 3 frames of an episode, but got {count}"):
            call("pong", footage()[:count])


def test_a_streams_what_if_is_the_stateless_one_and_leaves_the_game_as_it_was(client):
    frames = footage()[:40]
    with client.stream("pong", rewind=4) as stream:
        with refused("FAILED_PRECONDITION", "only 0 steps"):
            stream.what_if(hide=["Player"])
        made = [stream.explain(frame) for frame in frames[:-1]]
        actual, imagined = stream.what_if(hide=["Player"], back=4)
        assert stream.explain(frames[-1]).message == client.explain("pong", frames).message
    assert actual.message == made[-5].message != imagined.message
    assert imagined.message == client.what_if("pong", frames[:-5], hide=["Player"])[1].message
