"""Warns of frames unlike a model's own, by a few landmarks: pixels that its game leaves alone."""

import numpy as np
from numpy.typing import NDArray

from policylens.patches import Grid, Indices, Pixels
from policylens.v1.models_pb2 import Landmarks, Model
from policylens_server.envs.vector import MakeVector, VectorEnv, random_play
from policylens_server.models.contract import Patches

CONSTANT = 0.9  # of the frames, in which a landmark has its usual colour
COLOURS, OF_EACH = 12, 8  # so that a small, bright thing counts as much as a black sky
LASTING = 96  # more landmarks, of those that never change at all
TOLERANCE = 32  # levels of a colour channel, which covers JPEG's blur
LUMA = np.array([[0.299], [0.587], [0.114]])
FAMILIAR = 0.55  # of the landmarks, that a frame must show: scores and lives change some


def find_landmarks(make_vector: MakeVector, grid: Grid, count: int) -> Landmarks:
    """From `count` frames of random play, and a game's first, whose colours may be its own."""
    frames = grid.crop(random_play(make_vector, grid, count, seed=0))
    opening = grid.crop(VectorEnv(make_vector(1), grid, seed=0).frames)
    packed = np.stack([frame.reshape(-1, 3) @ np.array([65536, 256, 1], "i4") for frame in frames])
    usual = np.partition(packed, len(packed) // 2, axis=0)[len(packed) // 2]
    constancy = (packed == usual).mean(0)
    steady = np.flatnonzero(constancy >= CONSTANT)
    lasting = _some(np.flatnonzero(constancy == 1), LASTING)
    colours, counts = np.unique(usual[steady], return_counts=True)
    places = lasting.copy()
    for colour in colours[np.argsort(-counts, kind="stable")[:COLOURS]]:
        places += _some(steady[usual[steady] == colour], OF_EACH)
    looks = (usual[places, None] >> [16, 8, 0]).astype(np.uint8), opening.reshape(-1, 3)[places]
    return Landmarks(pixels=places, looks=[look.tobytes() for look in looks], lasting=len(lasting))


def _some(pixels: Indices, count: int) -> list[int]:
    return sorted(np.random.default_rng(0).permutation(pixels)[:count].tolist())


class FrameCheck:
    def __init__(self, model: Model) -> None:
        self.model, marks = model, model.landmarks
        if not marks.pixels:  # an older model has only each line's background, which may change
            middles = (np.arange(len(model.background) // 3) + 0.5) * model.frame_width
            marks = Landmarks(pixels=middles.astype(int).tolist(), looks=[model.background])
        self._at = np.divmod(np.array(marks.pixels, np.intp), model.frame_width)
        looks = np.frombuffer(b"".join(marks.looks), np.uint8)
        self._looks = looks.reshape(len(marks.looks), -1, 3).astype(np.int16)
        self._last: tuple[bytes, list[str]] = marks.looks[0], []

    def warnings(self, frame: Pixels, patches: Patches) -> list[str]:
        shown = frame[self._at]
        last = self._last
        if shown.tobytes() != last[0]:  # they seldom change, so most frames stop here
            last = self._last = shown.tobytes(), self._of_colours(shown.astype(np.int16))
        return last[1] or self._of_crowding(patches)

    def _of_colours(self, shown: NDArray[np.int16]) -> list[str]:
        game, lasting = self.model.environment.id, self.model.landmarks.lasting
        may_be_a_flash = lasting and self._likeness(shown[:lasting], self._looks[:, :lasting]) == 1
        shown, looks = shown[lasting:], self._looks[:, lasting:]
        lost_colour = 4 * np.ptp(shown, axis=1).max() < TOLERANCE < np.ptp(looks[0], axis=1).max()
        if lost_colour and self._likeness(shown[:, :1], looks @ LUMA) >= FAMILIAR:
            return [f"the frame looks grey, but the model learnt {game} in colour: send RGB"]
        straight, swapped = (self._likeness(one, looks) for one in (shown, shown[:, ::-1]))
        if swapped > max(straight, FAMILIAR):
            return ["the frame looks like BGR, with red and blue swapped as in OpenCV: send RGB"]
        if straight < FAMILIAR and self.model.landmarks.pixels and not may_be_a_flash:
            return [f"the frame does not look like {game}: is it another game's, or cropped?"]
        return []

    def _of_crowding(self, patches: Patches) -> list[str]:
        if (
            not patches.gates[-1, -1]
            or patches.tokens is None
            or self.model.architecture != "sparse"
        ):
            return []
        if (count := int((patches.tokens[:, 0] > 0).sum())) <= self.model.keep:
            return []
        return [
            f"{count} patches seem to show something, but the model reads only {self.model.keep}: "
            "the frame may be noisy, compressed or scaled, or busier than any that it learnt from"
        ]

    @staticmethod
    def _likeness(shown: NDArray[np.int16], looks: NDArray[np.int16]) -> float:
        """The share of the landmarks that are as in the nearest look."""
        return float((np.abs(looks - shown).max(2) <= TOLERANCE).mean(1).max())
