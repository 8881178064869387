"""What a config's concepts mark, and what is wrong with that."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from policylens_common.patches import Grid, Pixels
from policylens_server.concepts.blobs import unpack
from policylens_server.concepts.fitting import fit_rules
from policylens_server.concepts.movers import find_movers
from policylens_server.concepts.naming import mover_name
from policylens_server.concepts.parts import Motion
from policylens_server.concepts.random_play import spread
from policylens_server.concepts.rules import label_pixels
from policylens_server.configs.schema import MAX_KEEP, Concept, GameConfig, Rule
from policylens_server.models.contract import MAX_CONCEPTS

OVERFLOWING = 0.02  # of the frames, in which K may be too small without a warning
NOTICEABLE = 0.05  # of the frames, in which an uncovered mover must be seen
MOST_UNCOVERED = 5  # that are reported
NEEDS_POOLING = (
    "some sprites are drawn only on the frames that a step skips, so the agent would not see "
    "them: set environment.pool_frames to true"
)


@dataclass(frozen=True)
class Marks:
    config: GameConfig
    grid: Grid
    frames: Pixels  # [n, H, W, 3]
    labels: Pixels  # [n, H, W]

    @cached_property
    def patches(self) -> Pixels:
        """[n, size]: each patch's label."""
        return self.grid.concepts(self.labels)

    @cached_property
    def counts(self) -> np.ndarray:
        """[n, concepts]: the patches of each concept."""
        numbers = range(1, len(self.config.concepts) + 1)
        return np.stack([(self.patches == number).sum(1) for number in numbers], 1)


def enough_slots(marked: np.ndarray) -> int:
    """A K for frames with so many marked patches, with room for the busier ones of good play."""
    return min(int(1.15 * np.quantile(marked, 0.99)) + 4, MAX_KEEP)


def unseen_concepts(marks: Marks) -> Iterator[str]:
    for index, name in enumerate(marks.config.concept_names):
        with_pixels = (marks.labels == index + 1).any((1, 2)).sum()
        with_patches = np.count_nonzero(marks.counts[:, index])
        if not with_pixels:
            yield (
                f"{name} never appears in {len(marks.frames)} frames: check its rules, unless "
                "it comes only with better play"
            )
        elif with_patches < with_pixels / 2:
            yield (
                f"{name} gets a patch in only {with_patches / with_pixels:.0%} of the frames that "
                "show it, since earlier concepts take them: list it earlier"
            )


def overflow(marks: Marks) -> Iterator[str]:
    keep, totals = marks.config.network.keep, marks.counts.cumsum(1)
    if (share := (totals[:, -1] > keep).mean()) > OVERFLOWING:
        cut = ((totals > keep) & (marks.counts > 0)).any(0)
        losers = ", ".join(np.array(marks.config.concept_names)[cut])
        enough = enough_slots(totals[:, -1])
        advice = f"raise network.keep to {enough}" if enough < MAX_KEEP else "raise the patch size"
        yield (
            f"K is too small: {share:.0%} of the frames have more than {keep} marked patches, and "
            f"up to {totals.max()}, so patches of {losers} are dropped: {advice}"
        )


def uncovered_movers(motion: Motion, marks: Marks) -> Iterator[tuple[int, str]]:
    """The main colour of each moving object that lies mostly in unmarked patches, and a warning."""
    movers = sorted(find_movers(motion), key=lambda one: -one.presence)
    common = [one for one in movers[:MAX_CONCEPTS] if one.presence >= NOTICEABLE]
    missed = (one for one in common if _is_unmarked(fit_rules(one, movers), marks))
    for mover in islice(missed, MOST_UNCOVERED):
        width, height = mover.size
        rows = [int(mover.blobs.top.min()), int(mover.blobs.bottom.max()) - 1]
        warning = (
            f"no concept covers a {mover_name(mover)}, about {width}×{height} pixels, in "
            f"{mover.presence:.0%} of the frames: if it matters, mark colour "
            f"{list(unpack(mover.main.colour))} in rows {rows}"
        )
        yield mover.main.colour, warning


def _is_unmarked(rules: list[Rule], marks: Marks) -> bool:
    some = spread(len(marks.frames), 100)
    own = label_pixels(marks.frames[some], [Concept(name="mover", rules=rules)])
    shown = marks.grid.concepts(own) > 0
    return bool(shown.any() and (marks.patches[some][shown] > 0).mean() < 0.25)
