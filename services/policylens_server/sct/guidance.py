"""The explanation loss: annotations teach the guider, and the guider teaches the encoder."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from policylens.patches import SIDE, Grid, Indices, Pixels, first_concept
from policylens_server.games.config import GameConfig
from policylens_server.games.rules import label_pixels
from policylens_server.sct.encoder import Encoder, Token
from policylens_server.sct.guider import Guider, windows
from policylens_server.sct.optimiser import Optimiser

BATCH = 256  # patches


def targets(labels: Pixels) -> tuple[Pixels, NDArray[np.float32]]:
    """From pixel labels [n, SIDE, SIDE]: each patch's label, and its (x, y, extent)."""
    concept = first_concept(labels)
    own = labels == concept[:, None, None]
    area = own.sum((1, 2))
    across = (np.arange(SIDE) + 0.5) / (SIDE / 2) - 1
    x, y = own.sum(1) @ across / area, own.sum(2) @ across / area
    return concept, np.stack([x, y, np.sqrt(area) / SIDE], 1).astype(np.float32)


def explanation_loss(tokens: Tensor, concept: Tensor, shape: Tensor) -> Tensor:
    """Eq. 8 as cross-entropies: the mask everywhere, the rest where the guide shows an object."""
    token, shown = Token.of(tokens), (concept > 0).float()
    named = functional.cross_entropy(token.scores, (concept - 1).clamp(min=0), reduction="none")
    seen = torch.cat([token.centre, token.extent[:, None]], 1)
    placed = functional.smooth_l1_loss(seen, shape, beta=0.05, reduction="none").sum(1)
    masked = functional.binary_cross_entropy_with_logits(token.gate, shown)
    return 2 * masked + ((named + placed) * shown).sum() / shown.sum().clamp(min=1)


class Guidance:
    def __init__(self, config: GameConfig, grid: Grid, rng: np.random.Generator) -> None:
        self.config, self.grid, self.rng = config, grid, rng
        self.batch = max(BATCH // config.processes, 16)
        self.guider = Guider(grid, len(config.concepts), config.guidance.guider_width)
        self.guider.to(config.device)
        self.optimiser = Optimiser("guider", self.guider.parameters(), max_norm=1)

    def warm_up(self, frames: Pixels, labels: Pixels, batches: int) -> Iterator[int]:
        """Trains the guider on annotated frames, yielding the count of batches done."""
        interest = self.interest(frames, self.grid.concepts(labels) > 0)
        for done in range(batches):
            frame, top, left = self.corners(*self.sample(interest))
            # Windows off the grid show each sprite in many more positions than the frames do.
            top, left = (
                np.clip(start + self.rng.integers(-5, 6, len(start)), 0, side - SIDE)
                for start, side in zip((top, left), frames.shape[1:3], strict=True)
            )
            logits = self.guider(frames, frame, top, left)
            self._learn(logits, windows(labels, frame, top, left)[0], 1e-2 * (1 - done / batches))
            yield done + 1

    def label(self, frames: Pixels, frame: Indices, place: Indices, rate: float = 0) -> Pixels:
        """The guider's pixel labels for patches. Given a rate, it also learns from colour rules."""
        with torch.set_grad_enabled(rate > 0):
            logits = self.guider(frames, *self.corners(frame, place))
        if rate > 0:
            ruled = label_pixels(frames[:, : self.grid.height], self.config.concepts)
            self._learn(logits, self.grid.cut(self.grid.pad(ruled), frame, place), rate)
        labels: Pixels = logits.argmax(-1).byte().cpu().numpy()
        return labels

    def label_frames(self, frames: Pixels) -> Pixels:
        """The guider's pixel labels [n, size, SIDE, SIDE] for every patch."""
        place = np.arange(self.grid.size)
        return np.stack([self.label(frame[None], 0 * place, place) for frame in frames])

    def guide(self, frames: Pixels) -> Pixels:
        """The guider's label [n, size] for each patch of unpadded frames."""
        return first_concept(self.label_frames(self.grid.pad(frames)))

    def interest(self, frames: Pixels, shown: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Cumulative odds of sampling each patch: objects, what could pass for one, the rest."""
        unusual = self.grid.changed(frames, np.roll(frames, 1, axis=0))
        odds = sum(part / max(part.sum(), 1) for part in (shown, unusual))
        return np.cumsum(odds + 0.5 / shown.size)

    def sample(self, interest: NDArray[np.float64]) -> tuple[Indices, Indices]:
        """A batch of (frame, place)."""
        picks = np.searchsorted(interest, self.rng.random(self.batch) * interest[-1])
        return np.divmod(picks, self.grid.size)

    def corners(self, frame: Indices, place: Indices) -> tuple[Indices, Indices, Indices]:
        return frame, place // self.grid.columns * SIDE, place % self.grid.columns * SIDE

    def _learn(self, logits: Tensor, labels: Pixels, rate: float) -> None:
        wanted = torch.as_tensor(labels, device=logits.device).long()
        loss = functional.cross_entropy(logits.permute(0, 3, 1, 2).contiguous(), wanted)
        self.optimiser.step([10 * loss], rate)  # most pixels are easy; keep clear of Adam's eps


class EncoderTutor:
    """Trains a sparse agent's encoder on the guider's labels."""

    def __init__(self, encoder: Encoder, guidance: Guidance) -> None:
        self.encoder, self.guidance, self.grid = encoder, guidance, guidance.grid
        self.optimiser = Optimiser("explanation", encoder.parameters(), max_norm=1)

    def warm_up(self, frames: Pixels, batches: int) -> Iterator[int]:
        labels = self.guidance.label_frames(frames)
        interest = self.guidance.interest(frames, first_concept(labels) > 0)
        for done in range(batches):
            for _ in range(2):  # its batches cost a fraction of the guider's
                frame, place = self.guidance.sample(interest)
                self._learn(frames, frame, place, labels[frame, place], 4e-3 * (1 - done / batches))
            yield done + 1

    def teach(self, frames: Pixels, gates: Tensor, rate: float, ruled: bool) -> float:
        """One batch from the agent's own play. Sampling what it kept finds its mistakes."""
        kept = (gates > 0).cpu().numpy()
        frame, place = self.guidance.sample(self.guidance.interest(frames, kept))
        labels = self.guidance.label(frames, frame, place, rate if ruled else 0)
        return self._learn(frames, frame, place, labels, rate)

    def _learn(
        self, frames: Pixels, frame: Indices, place: Indices, labels: Pixels, rate: float
    ) -> float:
        patches, places, concept, shape = (
            torch.as_tensor(part, device=self.encoder.background.device)
            for part in (self.grid.cut(frames, frame, place), place, *targets(labels))
        )
        loss = explanation_loss(self.encoder(patches, places), concept.long(), shape)
        self.optimiser.step([loss], rate)
        return float(loss.detach())
