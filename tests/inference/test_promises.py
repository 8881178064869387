"""What every `sparse` model promises, held on real frames and through gRPC."""

import numpy as np
import pytest
from footage import BUNDLE, footage, without_ball
from promises import check_bare_frames, check_masked_patches, check_repainting, check_sum, samples

from policylens.environments import play
from policylens_common.patches import Grid


@pytest.mark.parametrize("model", sorted(BUNDLE.ids()))
@pytest.mark.parametrize(
    "check", [check_sum, check_masked_patches, check_repainting, check_bare_frames]
)
def test_every_bundled_agent_keeps_them(client, model, check):
    check(client, model, footage(model.partition("@")[0]))


def test_pong_keeps_the_ball_and_the_paddles(client):
    colours = {"Player": (92, 186, 92), "Ball": (236, 236, 236), "Opponent": (213, 130, 74)}
    both = either = 0
    for (*_, frame), e in samples(client, "pong", footage()):
        assert e.concepts == tuple(colours)
        shown = np.any([(frame == colour).all(-1) for colour in colours.values()], axis=0)
        shown[:34] = shown[194:] = False
        wanted = Grid(210).view(shown[None])[0].any((2, 3))
        both, either = both + (wanted & (e.mask > 0)).sum(), either + (wanted | (e.mask > 0)).sum()
    assert both / either >= 0.95


@pytest.mark.ci
def test_pong_wins_but_loses_with_the_ball_painted_out(client):
    model = client.get_model("pong")
    assert sum(step.reward for step in play(client, model, 0)) >= 10
    assert sum(step.reward for step in play(client, model, 0, without_ball)) <= -15
