"""A graph that is cut to run few slots gives what the exported file gives."""

import asyncio
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
from footage import BUNDLE, footage
from hypothesis import given, settings
from hypothesis import strategies as st
from slots import assert_runs_by_slots

from policylens.v1.inference_pb2 import Frame, RawImage
from policylens_common.patches import Grid
from policylens_server.inference.batcher import Batcher
from policylens_server.inference.episode import Episode
from policylens_server.models.contract import to_outputs
from policylens_server.models.registry import models_in
from policylens_server.policies.frame_reader import FrameReader
from policylens_server.policies.games import Games, step_together
from policylens_server.policies.policy import Detail
from policylens_server.policies.sct.deciders import PlainDecider, SlotDecider
from policylens_server.policies.sct.policy import BaselinePolicy, SctPolicy
from policylens_server.policies.sessions import Runtime
from policylens_server.storage.store import Store

STORES = Path(__file__).parents[1] / "project" / "stores"
assert_close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)


def assert_agree(model, graph, frames, decider):
    whole, quick = (kind(model, graph, Runtime()) for kind in (BaselinePolicy, SctPolicy))
    assert isinstance(quick.decider, decider)
    every = Games(whole), Games(quick), Games(quick, 2)
    for frame in frames:
        expected, *found = (
            games.show(np.stack([frame] * games.count)).step().result() for games in every
        )
        for one in (expected, *found):
            one.seen.centres[one.seen.gates[:, -1] == 0] = 0  # a spare slot has no centre
            for name, output in to_outputs(one).items():
                assert_close(output[-1], to_outputs(expected)[name][0], err_msg=name)


@pytest.mark.parametrize("key", BUNDLE.ids())
def test_every_bundled_model_is_cut_and_gives_all_the_same_outputs(key):
    frames = footage(key.partition("@")[0])
    emptier = frames[5].copy()
    emptier[:120] = frames[5][0, 0]  # so that a history's frames need different numbers of slots
    clip = [*frames[:4], emptier, frames[6]]
    assert_agree(BUNDLE.get(key), BUNDLE.read(key, "model.onnx"), clip, SlotDecider)


@pytest.mark.parametrize("key", BUNDLE.ids())
def test_every_bundled_model_runs_by_slots(key):
    assert_runs_by_slots(BUNDLE.get(key), BUNDLE.read(key, "model.onnx"))


@pytest.mark.parametrize("release", sorted(STORES.iterdir()), ids=lambda path: path.name)
def test_a_model_that_a_release_stored_runs_by_slots(release):
    models = models_in(Store(release / "store"))
    assert_runs_by_slots(models.get("kept@1"), models.read("kept@1", "model.onnx"))


def test_a_graph_that_keeps_other_patches_than_ours_runs_as_it_is(caplog):
    graph = onnx.load_from_string(BUNDLE.read("pong@2", "model.onnx"))
    next(node for node in graph.graph.node if node.op_type == "ArgMax").op_type = "ArgMin"
    assert_agree(BUNDLE.get("pong@2"), graph.SerializeToString(), footage()[:2], PlainDecider)
    assert "do not give what the whole gives" in caplog.text


def test_a_stateless_call_decides_only_on_its_last_frame(monkeypatch):
    policy = SctPolicy(BUNDLE.get("pong@2"), BUNDLE.read("pong@2", "model.onnx"), Runtime())
    games, episode = Games(policy), Episode(Batcher(policy))
    expected = [games.show(frame[None]).step().decision() for frame in footage()[:3]][-1]
    monkeypatch.setattr(policy._uncut, "decide", Mock(wraps=policy._uncut.decide))
    frames = [Frame(raw=RawImage(height=210, width=160, pixels=f.tobytes())) for f in footage()[:3]]
    asyncio.run(episode.replay(frames, False, Detail.VOTES))
    assert policy._uncut.decide.call_count == 1
    assert (episode.games.decision().logits == expected.logits).all()


def test_a_game_may_step_now_alone_and_now_with_others():
    policy = SctPolicy(BUNDLE.get("pong@2"), BUNDLE.read("pong@2", "model.onnx"), Runtime())
    alone, mixed, other = Games(policy), Games(policy), Games(policy)
    for step, frame in enumerate(footage()[30:42]):
        other.show(footage()[step][None])
        step_together([mixed.show(frame[None]), other][: 1 + step // 2 % 2], Detail.VOTES)
        assert_close(mixed.decision().logits, alone.show(frame[None]).step().decision().logits)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 12), st.integers(0, 40))
def test_changed_patches_are_found_exactly_in_frames_of_any_size(height, width, side, count):
    grid, rng = Grid(height, width, side), np.random.default_rng(count)
    before = grid.pad(rng.integers(256, size=(1, height, width, 3), dtype=np.uint8)).repeat(3, 0)
    reader, frames = FrameReader(grid, before[:1], 3), grid.crop(before).copy()
    frames.ravel()[rng.integers(frames.size, size=count)] += 1
    reader.show(frames)
    changes, differs = reader.inputs(), grid.view(grid.pad(frames) != before).any((3, 4, 5))
    assert (changes.games * grid.size + changes.places).tolist() == np.flatnonzero(differs).tolist()
    assert (reader.observations == frames).all()
    reader.patch(np.arange(3), bytes([1] * 900))  # a caller's padding may not be 0
    assert (reader.inputs().applied(grid, before) == grid.pad(reader.observations)).all()
