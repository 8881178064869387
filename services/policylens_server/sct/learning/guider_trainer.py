"""Trains the guider on annotations, and has it label the patches most worth learning from."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from policylens_common.patches import Grid, Indices, Pixels, first_concept
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.schema import GameConfig
from policylens_server.sct.learning.optimiser import Optimiser
from policylens_server.sct.networks.guider import Guider, windows

BATCH = 256  # patches
Odds = NDArray[np.float64]


class GuiderTrainer:
    def __init__(self, config: GameConfig, grid: Grid, rng: np.random.Generator) -> None:
        self.config, self.grid, self.rng = config, grid, rng
        self.batch = max(BATCH // config.processes, 16)
        self.guider = Guider(grid, len(config.concepts), config.guidance.guider_width)
        self.guider.to(config.device)
        self.optimiser = Optimiser("guider", self.guider.parameters(), max_norm=1)

    def warm_up(self, frames: Pixels, labels: Pixels, batches: int) -> Iterator[int]:
        """Trains the guider on annotated frames, yielding the count of batches done."""
        interest, side = self.interest(frames, self.grid.concepts(labels)), self.grid.side
        jitter = -(side // 2), side // 2 + 1
        for done in range(batches):
            frame, top, left = self.corners(*self.sample(interest))
            # Shifting each window at random shows a sprite in many more positions.
            top, left = (
                np.clip(start + self.rng.integers(*jitter, len(start)), 0, length - side)
                for start, length in zip((top, left), frames.shape[1:3], strict=True)
            )
            logits = self.guider(frames, frame, top, left)
            wanted = windows(labels, frame, top, left, side)[0]
            self._learn(logits, wanted, 1e-2 * (1 - done / batches))
            yield done + 1

    def label_sample(
        self, frames: Pixels, seen: Pixels, rate: float
    ) -> tuple[Indices, Indices, Pixels]:
        """A batch of (frame, place, the guider's pixel labels), from the agent's own play.

        `seen` is the encoder's label for each patch. With a rate, colour rules annotate the frames
        too: the guider learns from them, and the batch favours the encoder's mistakes.
        """
        if not rate:
            frame, place = self.sample(self.interest(frames, seen))
            return frame, place, self._label(frames, frame, place)
        ruled = self.grid.pad(label_pixels(self.grid.crop(frames), self.config.concepts))
        wanted = self.grid.concepts(ruled)
        frame, place = self.sample(self.interest(frames, wanted, wanted != seen))
        logits = self.guider(frames, *self.corners(frame, place))
        self._learn(logits, self.grid.cut(ruled, frame, place), rate)
        return frame, place, logits.argmax(-1).byte().cpu().numpy()

    def label_frames(self, frames: Pixels) -> Pixels:
        """The guider's pixel labels [n, size, side, side] for every patch."""
        place = np.arange(self.grid.size)
        return np.stack([self._label(frame[None], 0 * place, place) for frame in frames])

    def guide(self, frames: Pixels) -> Pixels:
        """The guider's label [n, size] for each patch of unpadded frames."""
        return first_concept(self.label_frames(self.grid.pad(frames)))

    def interest(self, frames: Pixels, labels: Pixels, *more: NDArray[np.bool_]) -> Odds:
        """Cumulative odds of sampling each patch: high for objects and for what moves."""
        shown = (labels > 0) / np.sqrt(np.bincount(labels.ravel()))[labels]  # rare concepts more
        unusual = self.grid.changed(frames, np.roll(frames, 1, axis=0))
        odds = shown / (shown.sum() or 1) + 0.5 / labels.size
        for part in (unusual, *more):
            odds += 0.7 * part / max(part.sum(), 16)  # a lone patch must not fill a batch
        return np.cumsum(odds)

    def sample(self, interest: Odds) -> tuple[Indices, Indices]:
        """A batch of (frame, place)."""
        picks = np.searchsorted(interest, self.rng.random(self.batch) * interest[-1])
        return np.divmod(picks, self.grid.size)

    def corners(self, frame: Indices, place: Indices) -> tuple[Indices, Indices, Indices]:
        row, column = np.divmod(place, self.grid.columns)
        return frame, row * self.grid.side, column * self.grid.side

    @torch.no_grad()
    def _label(self, frames: Pixels, frame: Indices, place: Indices) -> Pixels:
        labels: Pixels = (
            self.guider(frames, *self.corners(frame, place)).argmax(-1).byte().cpu().numpy()
        )
        return labels

    def _learn(self, logits: Tensor, labels: Pixels, rate: float) -> None:
        wanted = torch.as_tensor(labels, device=logits.device).long()
        loss = functional.cross_entropy(logits.permute(0, 3, 1, 2).contiguous(), wanted)
        # Most pixels are easy, so the mean is tiny. Scaling it keeps gradients above Adam's eps.
        self.optimiser.step([10 * loss], rate)
