"""What every `sparse` model promises, held on real frames and through gRPC."""

import numpy as np
import pytest
from footage import BUNDLE, BUNDLED_GAMES, footage, without_ball

from policylens.atari import play
from policylens.patches import Grid

every_game = pytest.mark.parametrize("game", BUNDLED_GAMES)


def pixels_of(mask):
    return (mask > 0).repeat(10, 0).repeat(10, 1)[..., None]


def samples(client, game):
    frames = footage(game)
    for index in range(1, len(frames), 12):
        history = frames[index - 1 : index + 1]
        yield history, client.explain(game, history, earlier_masks=True)


@every_game
def test_the_logits_are_the_bias_plus_the_votes(client, game):
    for _, e in samples(client, game):
        assert np.abs(e.votes).max() > 0
        np.testing.assert_allclose(e.bias + e.votes.sum((0, 1)), e.logits, atol=1e-4)
        np.testing.assert_allclose(e.bias + e.concept_votes.sum(0), e.logits, atol=1e-4)
        np.testing.assert_allclose(e.votes.sum(-1), 0, atol=1e-4)
        assert e.action == e.logits.argmax()


@every_game
def test_a_masked_patch_has_no_attention_and_no_vote(client, game):
    for _, e in samples(client, game):
        assert 0 < e.mask.sum() <= BUNDLE.get(f"{game}@1").keep
        assert not e.attention[e.mask == 0].any() and not e.votes[e.mask == 0].any()
        np.testing.assert_allclose(e.attention.sum(-1), e.mask, atol=1e-5)


@every_game
def test_repainting_patches_that_stay_masked_changes_no_logit(client, game):
    rng, repainted = np.random.default_rng(0), 0
    for history, e in samples(client, game):
        masks = np.array([*e.earlier_masks, e.mask])
        # Half of the masked patches get noise; any that then opens its gate is put back.
        painted = (masks == 0) & (rng.random(masks.shape) < 0.5)
        noisy = history ^ rng.integers(4, size=(2, *history[0].shape), dtype=np.uint8)
        while True:
            frames = [
                np.where(pixels_of(p), *pair)
                for p, *pair in zip(painted, noisy, history, strict=True)
            ]
            after = client.explain(game, frames, earlier_masks=True)
            opened = painted & (np.array([*after.earlier_masks, after.mask]) > 0)
            if not opened.any():
                break
            painted &= ~opened
        repainted += painted.sum()
        assert (after.logits == e.logits).all()
    assert repainted > 100


@every_game
def test_the_kept_patches_alone_give_the_same_logits(client, game):
    model, checked = client.get_model(game), 0
    background = np.frombuffer(model.background, np.uint8).reshape(-1, 1, 3)
    for history, e in samples(client, game):
        masks = [*e.earlier_masks, e.mask]
        bare = [np.where(pixels_of(m), f, background) for m, f in zip(masks, history, strict=True)]
        after = client.explain(game, bare, earlier_masks=True)
        if np.array_equal([*after.earlier_masks, after.mask], masks):
            assert (after.logits == e.logits).all()
            checked += 1
    assert checked >= 5


def test_pong_keeps_the_ball_and_the_paddles(client):
    colours = {"Player": (92, 186, 92), "Ball": (236, 236, 236), "Opponent": (213, 130, 74)}
    both = either = 0
    for (_, frame), e in samples(client, "pong"):
        assert e.concepts == tuple(colours)
        shown = np.any([(frame == colour).all(-1) for colour in colours.values()], axis=0)
        shown[:34] = shown[194:] = False
        wanted = Grid(210).view(shown[None])[0].any((2, 3))
        both, either = both + (wanted & (e.mask > 0)).sum(), either + (wanted | (e.mask > 0)).sum()
    assert both / either >= 0.95


def test_pong_wins_but_loses_with_the_ball_painted_out(client):
    model = client.get_model("pong")
    assert sum(step.reward for step in play(client, model, 0)) >= 10
    assert sum(step.reward for step in play(client, model, 0, without_ball)) <= -15
