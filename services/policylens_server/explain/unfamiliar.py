"""Warns of frames unlike a model's own, by a few landmarks: pixels that its game leaves alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from policylens.v1.models_pb2 import Landmarks, Model
from policylens_common.patches import Grid, Indices, Pixels
from policylens_server.envs.vector import MakeVector, VectorEnv, random_play
from policylens_server.models.contract import Floats, Patches

CONSTANT = 0.9  # of the frames, in which a landmark has its usual colour
COLOURS, OF_EACH = 12, 8  # so that a small, bright thing counts as much as a black sky
LASTING = 96  # more landmarks, of those that never change at all
TOLERANCE = 32  # levels of a colour channel, which covers JPEG's blur
LUMA = np.array([[0.299], [0.587], [0.114]])
FAMILIAR = 0.55  # of the landmarks, that a frame must show: scores and lives change some
INTACT = 0.95  # of the lasting ones, in a flash: a good player's score has more digits
REMEMBERED = 4096  # sets of landmarks' colours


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
        self._pixels = np.array(marks.pixels, np.intp)
        looks = np.frombuffer(b"".join(marks.looks), np.uint8)
        self._looks = _by_channel(looks.reshape(len(marks.looks), -1, 3))
        self._familiar: set[bytes] = set()  # landmarks' colours that gave no warning

    def warnings(self, frames: Pixels, patches: Patches) -> dict[int, str]:
        """By game. Both arguments have the games' axis first."""
        warned = {}
        if patches.tokens is not None and self.model.architecture == "sparse":
            for game in patches.gates[:, -1, -1].nonzero()[0].tolist():  # its last slot is in use
                if warning := self._of_crowding(patches.tokens[game]):
                    warned[game] = warning
        lasting = self.model.landmarks.lasting
        colours = [row.tobytes() for row in self._colours(frames, self._pixels[lasting:])]
        # Landmarks seldom change, so most frames stop here.
        if new := [game for game, shown in enumerate(colours) if shown not in self._familiar]:
            strange = self._of_colours(self._colours(frames, self._pixels)[new])
            warned |= {new[row]: warning for row, warning in strange.items() if warning}
            if len(self._familiar) > REMEMBERED:
                self._familiar.clear()
            self._familiar.update(
                colours[game] for row, game in enumerate(new) if row not in strange
            )
        return warned

    @staticmethod
    def _colours(frames: Pixels, pixels: Indices) -> Pixels:
        return frames.reshape(len(frames), -1, 3).take(pixels, 1)

    def _of_colours(self, landmarks: Pixels) -> dict[int, str]:
        """By frame, from [frames, landmarks, 3]. What may be only a flash gets an empty one."""
        game, lasting = self.model.environment.id, self.model.landmarks.lasting
        every, looks = _by_channel(landmarks), self._looks[..., lasting:]
        shown, warned = every[..., lasting:], {}
        straight, swapped = (_likeness(one, looks) for one in (shown, shown[:, ::-1]))
        bgr, lost_colour = swapped > np.maximum(straight, FAMILIAR), 4 * _hue(shown) < TOLERANCE
        for frame in np.flatnonzero(bgr | lost_colour | (straight < FAMILIAR)).tolist():
            one = every[frame : frame + 1]
            if (
                lost_colour[frame]
                and _hue(looks)[0] > TOLERANCE
                and _likeness(one[:, :1, lasting:], LUMA.T @ looks) >= FAMILIAR
            ):
                warned[frame] = (
                    f"the frame looks grey, but the model learnt {game} in colour: send RGB"
                )
            elif bgr[frame]:
                warned[frame] = (
                    "the frame looks like BGR, with red and blue swapped as in OpenCV: send RGB"
                )
            elif straight[frame] < FAMILIAR and self.model.landmarks.pixels:
                may_be_a_flash = (
                    lasting and _likeness(one[..., :lasting], self._looks[..., :lasting]) >= INTACT
                )
                unlike = f"the frame does not look like {game}: is it another game's, or cropped?"
                warned[frame] = "" if may_be_a_flash else unlike
        return warned

    def _of_crowding(self, tokens: Floats) -> str:
        if (count := int((tokens[:, 0] > 0).sum())) <= self.model.keep:
            return ""
        return (
            f"{count} patches seem to show something, but the model reads only {self.model.keep}: "
            "the frame may be noisy, compressed or scaled, or busier than any that it learnt from"
        )


def _by_channel(landmarks: Pixels) -> NDArray[np.int16]:
    """[n, 3, landmarks], since NumPy is slow along an axis as short as a colour."""
    return landmarks.swapaxes(1, 2).astype(np.int16, order="C")


def _hue(shown: NDArray[np.int16]) -> NDArray[np.int16]:
    """[n]: the widest gap between two channels of any landmark."""
    widest: NDArray[np.int16] = (shown.max(1) - shown.min(1)).max(1)
    return widest


def _likeness(shown: NDArray[np.int16], looks: NDArray[Any]) -> NDArray[np.float64]:
    """[n]: the share of the landmarks that are as in the nearest look."""
    alike = np.abs(looks - shown[:, None]).max(2) <= TOLERANCE
    share: NDArray[np.float64] = alike.sum(2).max(1) / shown.shape[2]
    return share
