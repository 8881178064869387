"""Real frames for tests."""

import io
from functools import cache
from itertools import islice
from pathlib import Path

from PIL import Image

from policylens_common.environments import find_game, play_randomly
from policylens_server.models.registry import bundled_models, models_in
from policylens_server.storage.store import Store

BUNDLE = bundled_models()
# A user's own Pong model, `kept@1`, whose network is of revision 1.
REVISION_1 = models_in(Store(Path(__file__).parent / "project/stores/0.1.0/store"))
NEWEST = {key.partition("@")[0]: BUNDLE.get(key) for key in sorted(BUNDLE.ids())}
BUNDLED_GAMES = sorted(NEWEST)
BALL, FIELD = (236, 236, 236), (144, 72, 17)


@cache
def footage(game="pong", count=120):
    """Consecutive frames of random play, from when the game is under way."""
    return list(islice(play_randomly(find_game(game), seed=1), 60, 60 + count))


def rally():
    """Two frames of Pong in which the ball is in mid-court."""
    frames = footage()
    for index in range(1, len(frames)):
        if all((f[40:188, 50:110] == BALL).all(-1).any() for f in frames[index - 1 : index + 1]):
            return frames[index - 1 : index + 1]
    raise AssertionError("the ball never crosses the court")


def without_ball(frame):
    frame = frame.copy()
    court = frame[34:194]
    court[(court == BALL).all(-1)] = FIELD
    return frame


def png(frame, mode="RGB"):
    file = io.BytesIO()
    Image.fromarray(frame).convert(mode, palette=Image.Palette.ADAPTIVE).save(file, "PNG")
    return file.getvalue()
