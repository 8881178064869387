"""What every `sparse` model promises. Each check takes consecutive frames of its game."""

from itertools import cycle

import numpy as np

from policylens_server.models.contract import grid_of


def samples(client, model, frames):
    history = client.get_model(model).history
    for end in range(history, len(frames), 12):
        recent = np.stack(frames[end - history : end])
        yield recent, client.explain(model, list(recent), first=True, earlier_masks=True)


def masks_of(e):
    return np.array([*e.earlier_masks, e.mask]) > 0


def pixels_of(grid, masks):
    return np.stack([grid.spread(mask.ravel()) for mask in masks])[..., None]


def check_sum(client, model, frames):
    for _, e in samples(client, model, frames):
        assert np.abs(e.votes).max() > 0
        np.testing.assert_allclose(e.bias + e.votes.sum((0, 1)), e.logits, atol=1e-4)
        np.testing.assert_allclose(e.bias + e.concept_votes.sum(0), e.logits, atol=1e-4)
        np.testing.assert_allclose(e.votes.sum(-1), 0, atol=1e-4)
        assert e.action == e.logits.argmax()


def check_masked_patches(client, model, frames):
    """They have no attention and no vote."""
    for _, e in samples(client, model, frames):
        assert 0 < e.mask.sum() <= client.get_model(model).keep
        assert not e.attention[e.mask == 0].any() and not e.votes[e.mask == 0].any()
        np.testing.assert_allclose(e.attention.sum(-1), e.mask, atol=1e-5)


def check_repainting(client, model, frames):
    """Repainting patches that stay masked changes no logit."""
    rng, grid, repainted = np.random.default_rng(0), grid_of(client.get_model(model)), 0
    for (history, e), noise in zip(samples(client, model, frames), cycle((4, 32)), strict=False):
        # Half of the masked patches get noise; any that then opens its gate is put back.
        painted = ~masks_of(e) & (rng.random(masks_of(e).shape) < 0.5)
        noisy = history ^ rng.integers(noise, size=history.shape, dtype=np.uint8)
        while True:
            shown = np.where(pixels_of(grid, painted), noisy, history)
            after = client.explain(model, list(shown), first=True, earlier_masks=True)
            if not (opened := painted & masks_of(after)).any():
                break
            painted &= ~opened
        repainted += painted.sum()
        assert (after.logits == e.logits).all()
    assert repainted > 50


def check_bare_frames(client, model, frames):
    """The kept patches alone give the same logits."""
    described, checked = client.get_model(model), 0
    background = np.frombuffer(described.background, np.uint8).reshape(-1, 1, 3)
    for history, e in samples(client, model, frames):
        bare = np.where(pixels_of(grid_of(described), masks_of(e)), history, background)
        after = client.explain(model, list(bare), first=True, earlier_masks=True)
        if np.array_equal(masks_of(after), masks_of(e)):
            assert (after.logits == e.logits).all()
            checked += 1
    assert checked >= 5
