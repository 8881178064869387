"""The explanation loss, which trains a sparse agent's encoder on the guider's labels."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from policylens_common.patches import Indices, Pixels, first_concept
from policylens_server.sct.learning.guider_trainer import GuiderTrainer
from policylens_server.sct.learning.optimiser import Optimiser
from policylens_server.sct.networks.encoder import Encoder, Token

REPLAY_SIZE = 2**17  # labelled patches: with the default settings, those of 250,000 steps
JPEG_QUALITIES = 85, 96  # the lowest, and one above the highest
NOISE = 3  # the most that is added to a colour channel, or taken from it


def as_jpeg(frame: Pixels, quality: int) -> Pixels:
    """The frame [H, W, 3] after it was saved as a JPEG."""
    saved = io.BytesIO()
    Image.fromarray(frame).save(saved, "JPEG", quality=quality)
    return np.asarray(Image.open(saved))


def with_noise(pixels: Pixels, most: int, rng: np.random.Generator) -> Pixels:
    noise = rng.integers(-most, most + 1, pixels.shape, np.int16)
    noisy: Pixels = (pixels + noise).clip(0, 255).astype(np.uint8)
    return noisy


def targets(labels: Pixels) -> tuple[Pixels, NDArray[np.float32]]:
    """From pixel labels [n, side, side]: each patch's label, and its (x, y, extent)."""
    concept, side = first_concept(labels), labels.shape[1]
    own = labels == concept[:, None, None]
    area = own.sum((1, 2))
    across = (np.arange(side) + 0.5) / (side / 2) - 1
    x, y = own.sum(1) @ across / area, own.sum(2) @ across / area
    return concept, np.stack([x, y, np.sqrt(area) / side], 1).astype(np.float32)


def explanation_loss(tokens: Tensor, concept: Tensor, shape: Tensor) -> Tensor:
    """Eq. 8 as cross-entropies: the mask everywhere, the rest where the guide shows an object."""
    token, shown = Token.of(tokens), (concept > 0).float()
    named = functional.cross_entropy(token.scores, (concept - 1).clamp(min=0), reduction="none")
    seen = torch.cat([token.centre, token.extent[:, None]], 1)
    placed = functional.smooth_l1_loss(seen, shape, beta=0.05, reduction="none").sum(1)
    masked = functional.binary_cross_entropy_with_logits(token.gate, shown)
    return 2 * masked + ((named + placed) * shown).sum() / shown.sum().clamp(min=1)


class EncoderTrainer:
    def __init__(self, encoder: Encoder, guider: GuiderTrainer) -> None:
        self.encoder, self.guider, self.grid = encoder, guider, guider.grid
        self.optimiser = Optimiser("explanation", encoder.parameters(), max_norm=1)
        # Without a replay buffer, the encoder forgets Enduro's day while it learns the night.
        self.replay: tuple[np.ndarray, ...] = (
            np.zeros((REPLAY_SIZE, 2, self.grid.side, self.grid.side, 3), np.uint8),  # clean, JPEG
            np.zeros(REPLAY_SIZE, np.int64),  # places
            np.zeros(REPLAY_SIZE, np.int64),  # concepts
            np.zeros((REPLAY_SIZE, 3), np.float32),  # shapes
        )
        self.seen = 0

    def warm_up(self, frames: Pixels, batches: int) -> Iterator[int]:
        """Trains the encoder on the annotated frames, yielding the count of batches done."""
        labels = self.guider.label_frames(frames)
        interest = self.guider.interest(frames, first_concept(labels))
        copies = frames, self._compressed(frames)
        for done in range(batches):
            frame, place = self.guider.sample(interest)
            self._learn(copies, frame, place, labels[frame, place], 4e-3 * (1 - done / batches))
            yield done + 1

    def step(self, frames: Pixels, tokens: Tensor, rate: float, has_rules: bool) -> float:
        """One batch from the agent's own play, on which the encoder gave `tokens`."""
        token = Token.of(tokens)
        seen = ((1 + token.scores.argmax(-1)) * (token.gate > 0)).byte().cpu().numpy()
        sample = self.guider.label_sample(frames, seen, rate if has_rules else 0)
        return self._learn((frames, self._compressed(frames)), *sample, rate)

    def _compressed(self, frames: Pixels) -> Pixels:
        qualities = self.guider.rng.integers(*JPEG_QUALITIES, len(frames)).tolist()
        return self.grid.pad(np.stack(list(map(as_jpeg, self.grid.crop(frames), qualities))))

    def _learn(
        self, copies: Sequence[Pixels], frame: Indices, place: Indices, labels: Pixels, rate: float
    ) -> float:
        """`copies` are the frames and their JPEGs, which share the clean frames' labels."""
        fresh = (self.seen + np.arange(len(place))) % REPLAY_SIZE
        self.seen += len(place)
        pixels = np.stack([self.grid.cut(frames, frame, place) for frames in copies], 1)
        examples = (pixels, place, *targets(labels))
        for column, values in zip(self.replay, examples, strict=True):
            column[fresh] = values
        older = self.guider.rng.integers(min(self.seen, REPLAY_SIZE), size=3 * len(fresh))
        for batch in np.split(np.concatenate([fresh, older]), 2):
            patches, places, concept, shape = (
                torch.as_tensor(part, device=self.encoder.background.device)
                for part in (self._shown(batch), *(column[batch] for column in self.replay[1:]))
            )
            loss = explanation_loss(self.encoder(patches, places), concept, shape)
            self.optimiser.step([loss], rate)
        return float(loss.detach())

    def _shown(self, batch: Indices) -> Pixels:
        """Half as JPEGs, an eighth with noise and the rest clean, as applications send them."""
        patches: Pixels = self.replay[0][batch, np.arange(len(batch)) % 2]
        patches[::8] = with_noise(patches[::8], NOISE, self.guider.rng)
        return patches
