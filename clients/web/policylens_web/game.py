"""Games that are being watched. The emulator runs here, and the agent on the server."""

import io
import math
import secrets
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

from flask import abort
from PIL import Image

from policylens import Client, Explanation
from policylens.environments import Step, play
from policylens.v1.inference_pb2 import SeenObject
from policylens.v1.models_pb2 import Model
from policylens_common.constants import MAX_HISTORY
from policylens_common.display import action_names, decision_data, merged_chances
from policylens_common.patches import Pixels
from policylens_web.filters import png_address

MAX_GAMES = 4
REWIND = 150  # steps that a viewer can go back
CHOICES = 4  # actions whose chances are shown


def as_png(frame: Pixels) -> bytes:
    png = io.BytesIO()
    Image.fromarray(frame).save(png, "PNG", compress_level=1)
    return png.getvalue()


class WatchedGame:
    def __init__(self, client: Client, model: Model, seed: int) -> None:
        self.model = model
        self._coming = play(client, model, seed, reasons=True, rewind=REWIND)
        self._recent: deque[tuple[Step, float]] = deque(maxlen=REWIND + MAX_HISTORY + 1)
        self._played, self._score, self._lock = 0, 0.0, threading.Lock()
        self._ended = False

    def step(self, number: int) -> dict[str, Any]:
        """A recent step, or the next, for watch.js to draw."""
        step, score = self._until(number)[-1]
        objects = step.explanation.reasons.objects
        return self._decision(step.explanation) | {
            "number": number,
            "earliest": max(0, self._played + 1 - REWIND),  # one more may be on its way
            "last": step.terminated or step.truncated,
            "score": score,
            "reward": step.reward,
            "frame": png_address(as_png(step.frame)),
            "objects": [{"concept": one.concept, "places": list(one.places)} for one in objects],
        }

    def what_if(self, number: int, chosen: Sequence[int]) -> dict[str, Any]:
        """The decision on a step without some of its objects."""
        steps = [step for step, _ in self._until(number)]
        objects = steps[-1].explanation.reasons.objects
        if not chosen or not set(chosen) <= set(range(len(objects))):
            abort(400, "choose some of the step's objects to hide")
        staying = {one.concept for index, one in enumerate(objects) if index not in chosen}
        hidden = [objects[index] for index in chosen]
        # The server follows a whole concept through the frames. A lone object is followed here.
        concepts = {one.concept for one in hidden} - staying
        trails = {p for one in hidden if one.concept in staying for p in self._trail(one, steps)}
        # The trail of an object that has only just appeared can lead to its neighbour.
        trails -= {place for one in objects if one not in hidden for place in one.places}
        with self._lock:  # a stream is for one thread at a time
            actual, imagined = steps[-1].stream.what_if(
                hide=[*concepts, *map(self._region, trails)], back=self._played - 1 - number
            )
        return self._decision(imagined) | {
            "hidden": sorted(trails.union(*(one.places for one in hidden))),
            "before": self._label(actual.action),
            "after": self._label(imagined.action),
        }

    def close(self) -> None:
        with self._lock:
            self._ended = True
            self._coming.close()  # type: ignore[attr-defined]

    def _until(self, number: int) -> list[tuple[Step, float]]:
        """The kept steps up to that one, each with the score before it."""
        with self._lock:
            # Asking for a step past the last would close the stream, which what-ifs still need.
            if number == self._played and not self._ended:
                self._ended = True  # unless the step comes, and is not the last
                step = next(self._coming)
                self._ended = step.terminated or step.truncated
                self._recent.append((step, self._score))
                self._played, self._score = number + 1, self._score + step.reward
            if not max(0, self._played - REWIND) <= number < self._played:
                abort(404, f"the game has no step {number:,} now: start a new game")
            return list(self._recent)[: number + 1 - self._played or None]

    def _trail(self, seen: SeenObject, steps: Sequence[Step]) -> set[int]:
        """The object's patches in each frame that a what-if changes."""
        places = set(seen.places)
        changed = 1 if self.model.imported.recurrent else self.model.history
        for step in reversed(steps[-changed:-1]):
            was = seen.x - seen.vx, seen.y - seen.vy
            alike = [one for one in step.explanation.reasons.objects if one.concept == seen.concept]
            gaps = [math.dist(was, (one.x, one.y)) for one in alike]
            if not gaps or min(gaps) > 2 * self.model.patch_size:
                break
            seen = alike[gaps.index(min(gaps))]
            places.update(seen.places)
        return places

    def _region(self, place: int) -> tuple[int, int, int, int]:
        model, side = self.model, self.model.patch_size
        top, left = (side * index for index in divmod(place, model.columns))
        return left, top, min(side, model.frame_width - left), min(side, model.frame_height - top)

    def _label(self, action: int) -> str:
        return action_names(self.model)[action]

    def _decision(self, explanation: Explanation) -> dict[str, Any]:
        chances = merged_chances(action_names(self.model), explanation.probabilities)
        return decision_data(self.model, explanation.message) | {
            "sentence": explanation.sentence,
            "warnings": explanation.warnings,
            "chances": list(chances.items())[:CHOICES],
        }


class WatchedGames:
    """Each holds an emulator and a stream, so a new one ends the oldest."""

    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, threading.Lock()
        self._games: dict[str, WatchedGame] = {}

    def start(self, model: Model, seed: int) -> str:
        key = secrets.token_hex(8)
        with self._lock:
            self._games[key] = WatchedGame(self._client, model, seed)
            oldest = list(self._games)[:-MAX_GAMES]
        for old in oldest:
            self.end(old)
        return key

    def get(self, key: str) -> WatchedGame:
        return self._games.get(key) or abort(404, "this game has been closed: start a new game")

    def end(self, key: str) -> None:
        if game := self._games.pop(key, None):
            game.close()

    def close(self) -> None:
        for key in list(self._games):
            self.end(key)
