"""A vector environment's stream gives what a stream for each game gives."""

import asyncio
import re
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
from footage import footage, png
from harness import refused
from policies import ball_watcher, write_policy, write_trace

import policylens
from policylens.v1 import inference_pb2 as api
from policylens.v1.inference_pb2_grpc import InferenceServiceStub

assert_close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5)
ARRAYS = {"actions": "action", "values": "value", "masks": "mask"} | {
    name: name for name in ("logits", "bias", "concept_votes", "attention", "votes")
}


def steps_of(game="pong", games=3, steps=4):
    """[steps, games, H, W, 3], each game from another moment."""
    return np.array(footage(game))[np.arange(steps)[:, None] + 30 * np.arange(games)]


def assert_alike(ours, theirs):
    """Two messages, but for rounding: ONNX Runtime's differs for a batch of one."""
    texts = [re.split(r"(-?[\d.]+(?:e-?\d+)?)\n", str(message)) for message in (ours, theirs)]
    assert texts[0][::2] == texts[1][::2]
    assert_close(*(np.array(text[1::2], float) for text in texts))


def assert_as_streams(client, model, steps, restarts=(), masks=None, **options):
    """`restarts` has (step, game). Gives each step's Explanations."""
    count, replies = len(steps[0]), []
    with client.stream_many(model, count, **options) as games, ExitStack() as stack:
        streams = [stack.enter_context(client.stream(model, **options)) for _ in range(count)]
        for step, frames in enumerate(steps):
            restarted = [(step, game) in restarts for game in range(count)]
            replies.append(many := games.explain(frames, restarted, masks))
            assert len(many) == count
            for game, (stream, one) in enumerate(zip(streams, many, strict=True)):
                if restarted[game]:
                    stream.new_episode()
                if game in many.errors:
                    with refused("INVALID_ARGUMENT", None):
                        stream.explain(frames[game], masks and masks[game])
                    continue
                alone = stream.explain(frames[game], masks and masks[game])
                assert_alike(one.message, alone.message)
                for plural, name in ARRAYS.items():
                    assert_close(getattr(many, plural)[game], getattr(alone, name))
                assert many.warnings.get(game, []) == alone.warnings
    return replies


@pytest.mark.parametrize("game", ["pong", "space-invaders"])
def test_it_gives_each_games_own_stream(client, game):
    assert_as_streams(client, f"{game}@2", steps_of(game), restarts=[(2, 1), (3, 1), (3, 2)])


def test_it_takes_the_options_of_a_stream(client):
    options = {"reasons": True, "features": True, "earlier_masks": True, "overlay": True}
    last = assert_as_streams(client, "pong@2", steps_of(games=2, steps=3), [(2, 0)], **options)[-1]
    assert "rather than" in last[-1].sentence and len(last[:5]) == 2


@pytest.mark.parametrize("options", [{}, {"features": True}])
def test_a_bad_frame_fails_only_its_own_game(client, options):
    steps = [list(frames) for frames in steps_of(steps=6)]
    steps[0][2], steps[2][0], steps[2][1] = b"no PNG", steps[2][0][:100], png(steps[2][1])
    steps[4][1] = steps[4][1] / 255
    replies = assert_as_streams(client, "pong@2", steps, restarts=[(4, 1)], **options)
    assert [list(reply.errors) for reply in replies] == [[2], [], [0], [], [1], []]
    assert replies[2].actions[0] == -1 and np.isnan(replies[2].logits[0]).all()
    assert not replies[2].masks[0].any() and "float64" in repr(replies[4][1])
    with refused("INVALID_ARGUMENT", "100×160"):
        _ = replies[2][0].action


def test_strange_frames_warn_by_game(client):
    steps = steps_of(games=4, steps=1)
    steps[0, 1], steps[0, 2] = steps[0, 1, ..., ::-1], steps[0, 2, ..., 1:2]
    steps[0, 3, 62:66, 22:140:10] = steps[0, 3, 62:66, 23:140:10] = 236  # a dozen more balls
    (reply,) = assert_as_streams(client, "pong@2", steps)
    assert list(reply.warnings) == [1, 2, 3]


def test_a_refused_step_leaves_every_history_as_it_was(client):
    steps = steps_of()
    with client.stream_many("pong@2", 3) as games:
        games.explain(steps[0])
        for arguments, cause in [
            ([steps[1, :2]], "each of 3 games, but has 2"),
            ([steps[1, :, :100]], "100×160"),
            ([steps[1] / 255], "float64"),
            ([steps[1, ..., 0]], r"\[3, 210, 160\]"),
            ([np.zeros((3, 4))], "not a vector"),
            ([None], "no length"),
            ([steps[1], True], "restarted must have"),
            ([steps[1], list("yes")], "restarted must be bool"),
            ([steps[1], None, np.ones((3, 6))], "only an imported policy"),
        ]:
            with refused("INVALID_ARGUMENT", cause):
                games.explain(*arguments)
        logits = games.explain(steps[2]).logits
    assert_close(logits[1], client.explain("pong@2", steps[[0, 2], 1], first=True).logits)


def test_a_message_that_no_client_of_ours_would_send_is_refused(client):
    def frames(**fields):
        return {"frames": api.FrameStack(height=210, width=160, **fields)}

    def delta(*places):
        listed = np.array(places, "<i4").tobytes()
        return frames(delta=True, places=listed, pixels=bytes(300 * len(places)))

    whole = frames(pixels=footage()[0].tobytes())
    cases = [
        (delta(), "must follow"),
        (delta(336), "between 0 and 335"),
        (delta(-1), "between 0 and 335"),
        (delta(5, 5), "must rise"),
        (frames(delta=True, places=b"abc"), "`places` has 3 bytes"),
        (frames(pixels=b"abc"), "`pixels` has 3 bytes"),
        (whole | {"restarted": b"ab"}, "`restarted` has 2 bytes"),
        ({}, "0 frames, for 1 games"),
    ]
    requests = [
        api.StreamManyRequest(model="pong@2", games=1, **fields)
        for bad, _ in cases
        for fields in (bad, whole)
    ]
    replies = list(InferenceServiceStub(client.channel).StreamMany(iter(requests)))
    assert [reply.sequence for reply in replies] == list(range(len(requests)))
    for (_, cause), bad, good in zip(cases, replies[::2], replies[1::2], strict=True):
        assert cause in bad.error.message and good.HasField("explanations")


def test_each_game_counts_against_the_servers_limit(client):
    with refused("RESOURCE_EXHAUSTED", "1,025 more"), client.stream_many("pong", 1025) as games:
        games.explain(np.zeros((1025, 1)))
    with refused("INVALID_ARGUMENT", "1 or more"):
        client.stream_many("pong", 0)


def test_fields_narrow_it_and_a_seed_repeats_its_draws(client):
    frames = steps_of("space-invaders", games=1, steps=1)[0].repeat(40, 0)

    def drawn(**options):
        with client.stream_many("space-invaders@2", 40, sample=True, seed=1, **options) as games:
            return games.explain(frames)

    narrow = drawn(fields=["action"])
    assert len(set(narrow.actions)) > 1 and (narrow.actions == drawn(features=True).actions).all()
    assert not narrow.message.logits and narrow[0].action == narrow.actions[0]
    with refused("FAILED_PRECONDITION", "was not asked for"):
        _ = narrow.logits


def test_the_asyncio_client_gives_the_same_from_a_buffer_that_is_reused(client, address):
    steps = steps_of()

    async def follow():
        buffer = np.empty_like(steps[0], order="F")
        async with policylens.AsyncClient(address) as other, other.stream_many("pong", 3) as games:
            return [await games.explain(np.copyto(buffer, step) or buffer) for step in steps]

    with client.stream_many("pong", 3) as games:
        assert [games.explain(s).message for s in steps] == [
            e.message for e in asyncio.run(follow())
        ]


def test_it_serves_a_recurrent_policy_on_frames(client, tmp_path):
    policy = ball_watcher(tmp_path / "watcher.onnx", recurrent=True)
    client.import_policy(policy, "watcher", concepts="pong@2")
    replies = assert_as_streams(client, "watcher", steps_of(games=2, steps=3), restarts=[(2, 0)])
    assert any(reply.logits.any() for reply in replies)


def test_it_serves_a_policy_on_states_with_masks_and_failures_by_game(client, tmp_path):
    text = "(float[n,2] x) => (float[n,2] y) {y = Sqrt(x)}"
    trace = write_trace(tmp_path / "trace.csv", [[1, 2], [3, 1], [2, 4]], ["a", "b"])
    policy = write_policy(tmp_path / "root.onnx", text)
    client.import_policy(policy, "root", states=trace, outputs="logits")
    states = np.array([[4, 1], [4, 1], [np.nan, 1], [-1, -1], [4, 1], [90, 1]])
    masks = [[1, 1], [0, 1], [1, 1], [1, 1], [0, 0], [1, 1]]
    (reply,) = assert_as_streams(client, "root", [states], masks=masks, reasons=True)
    assert reply.actions.tolist() == [0, 1, -1, -1, -1, 0] and list(reply.warnings) == [5]

    client.import_policy(policy, "amounts", states=trace, outputs="amounts")
    with client.stream_many("amounts", 2) as games:
        assert games.explain({"b": [1, 9], "a": [4, 16]}).actions.tolist() == [[2, 1], [4, 3]]
