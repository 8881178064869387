"""Frames unlike a model's own get a warning that names the likely cause."""

import numpy as np
import pytest
from footage import BUNDLE, BUNDLED_GAMES, footage

from policylens_common.environments import find_game, play_randomly
from policylens_server.explain.unfamiliar import FrameCheck
from policylens_server.models.contract import Patches


def grey(frame):
    return (frame @ [0.299, 0.587, 0.114]).astype(np.uint8)[..., None].repeat(3, -1)


@pytest.mark.parametrize("game", BUNDLED_GAMES)
def test_only_strange_frames_warn(client, game):
    frame, other = footage(game)[0], footage("seaquest" if game == "pong" else "pong")[0]
    opening = next(play_randomly(find_game(game), seed=0))
    frames = [opening, frame, frame[..., ::-1].copy(), grey(frame), other, frame]
    warned = [" ".join(e.warnings) for e in client.explain_episode(game, frames)]
    assert warned[0] == warned[1] == warned[5] == ""
    assert "BGR" in warned[2] and "grey" in warned[3] and "another game" in warned[4]


def test_a_flash_does_not_warn_at_a_score_that_random_play_never_reaches(client):
    frame = footage("battle-zone")[0].copy()
    frame[5:177] = (66, 114, 194)  # a lost life
    frame[179:188, 78:84] = (45, 129, 105)  # the score's fifth digit
    assert not client.explain("battle-zone", frame, first=True).warnings
    # Of the bundled games, this one shows the most of BattleZone's lasting landmarks.
    assert (
        "another game"
        in client.explain("battle-zone", footage("assault")[0], first=True).warnings[0]
    )


def test_a_frame_with_more_open_patches_than_the_model_reads_warns(client):
    frame = footage()[0].copy()
    frame[62:66, 22:140:10] = frame[62:66, 23:140:10] = 236  # a dozen more balls
    (warning,) = client.explain("pong", frame, first=True).warnings
    assert "the model reads only 12" in warning


def test_a_model_without_landmarks_still_knows_its_colours():
    model, frame = BUNDLE.get("pong@2"), footage()[0]
    model.ClearField("landmarks")
    frames = np.stack([frame, frame[..., ::-1], grey(frame)])
    warned = FrameCheck(model).warnings(frames, Patches(*[np.zeros((3, 1, 1))] * 7))
    assert list(warned) == [1, 2] and "BGR" in warned[1] and "grey" in warned[2]
