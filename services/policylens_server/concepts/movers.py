"""Joins parts into the movers that a player would name, and finds the one that they control."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components

from policylens_common.patches import Indices
from policylens_server.concepts.blobs import Blobs, unpack
from policylens_server.concepts.parts import Motion, MovingPart, distinct, find_parts
from policylens_server.concepts.random_play import spread

MAX_PARTS = 150
ALWAYS = 0.7  # of the time, that a piece touches the rest of its sprite
SPLINTERS = 0.08  # of the frames
MAX_PAIRS = 10**7  # of blobs that are tested for touching
NEAR = 2  # pixels between the boxes of blobs that touch
OBEYS = 0.04  # of the variance of an anchor's steps, that the actions explain


@dataclass(frozen=True, eq=False)
class Mover:
    parts: list[MovingPart]  # the largest first
    is_anchor: bool = False

    @property
    def main(self) -> MovingPart:
        return self.parts[0]

    @cached_property
    def members(self) -> Indices:
        return np.sort(np.concatenate([part.members for part in self.parts]))

    @cached_property
    def blobs(self) -> Blobs:
        return self.main.motion.blobs[self.members]

    @cached_property
    def presence(self) -> float:
        """The share of the frames that show it."""
        return float(len(np.unique(self.blobs.frame)) / self.main.motion.count)

    @cached_property
    def sprites(self) -> Blobs:
        """Its blobs, with those that touch joined, in some of its frames."""
        motion, joined = self.main.motion, []
        for shown in (motion.blobs[some] for some in _by_frame(motion, self.members, 40)):
            count, sprite = connected_components(shown.gaps() <= NEAR, directed=False)
            for one in (shown[sprite == number] for number in range(count)):
                box = one.top.min(), one.bottom.max(), one.left.min(), one.right.max()
                joined.append((one.frame[0], self.main.colour, *box, one.area.sum()))
        return Blobs(*np.array(joined, np.int32).T)

    @cached_property
    def size(self) -> tuple[int, int]:
        """A usual sprite's width and height. Splinters count for little."""
        sprites = self.sprites
        width, height = (
            int(np.quantile(side, 0.5, weights=sprites.area, method="inverted_cdf"))
            for side in (sprites.width, sprites.height)
        )
        return width, height

    @cached_property
    def colours(self) -> Counter[int]:
        """The area of each, in all the frames."""
        return sum((Counter({part.colour: part.area}) for part in self.parts), Counter())

    @cached_property
    def drift(self) -> tuple[int, ...]:
        """The one step that it takes most of the time, if there is one."""
        steps, counts = np.unique(self.main.steps, axis=0, return_counts=True)
        return tuple(steps[counts.argmax()].tolist()) if counts.max() > 0.6 * counts.sum() else ()


class Contacts:
    """Which parts each blob touches, in some of the frames."""

    def __init__(self, motion: Motion, parts: Sequence[MovingPart]) -> None:
        self.numbers = {part: number for number, part in enumerate(parts)}
        part_of, owners, rows = np.full(len(motion.blobs), -1), [], []
        for part, number in self.numbers.items():
            part_of[part.members] = number
        for shown in _by_frame(motion, np.flatnonzero(part_of >= 0), motion.count):
            blobs = motion.blobs[shown]
            # A sprite of one colour may be drawn in pieces.
            near = blobs.gaps() <= np.where(blobs.colour[:, None] == blobs.colour, 2 * NEAR, NEAR)
            this, that = np.nonzero(near)
            rows.append(np.zeros((len(shown), len(parts)), np.bool_))
            rows[-1][this, part_of[shown[that]]] = True
            owners.append(part_of[shown])
        touches, owner = np.concatenate(rows), np.concatenate(owners)
        self.touches = {part: touches[owner == number] for part, number in self.numbers.items()}

    def share(self, one: Mover, other: Mover) -> float:
        """Of the blobs of `one`'s main part, those that touch `other`."""
        touches = self.touches[one.main][:, [self.numbers[part] for part in other.parts]]
        return float(touches.any(1).sum() / max(len(touches), 1))

    def is_piece(self, one: Mover, host: Mover) -> bool:
        share = self.share(one, host)
        return (
            share >= ALWAYS
            or (share >= 0.5 and self.share(host, one) >= 0.5)
            # The flecks of a texture touch only by chance, but go as one.
            or (share >= 0.2 and one.drift == host.drift != ())
        )


def find_movers(motion: Motion) -> list[Mover]:
    """The anchor first, if there is one."""
    parts = find_parts(motion)[:MAX_PARTS]
    if not parts:
        return []
    contacts = Contacts(motion, parts)
    anchor, movers = _take_anchor([Mover([part]) for part in parts], contacts)
    for _ in range(2):  # a hat may join the head only once the head has joined the body
        movers = _gathered(movers, contacts.is_piece)
    movers = _gathered([one for one in _gathered(movers, _is_shade) if not _scrolls(one)], _alike)
    # The anchor's own wreckage is left out, since it would shift the origin.
    movers = [one for one in movers if not any(_is_splinter(one, host) for host in anchor)]
    return anchor + _gathered(movers, _is_splinter)


def merged(movers: Sequence[Mover], is_anchor: bool = False) -> Mover:
    parts = [part for mover in movers for part in mover.parts]
    return Mover(sorted(parts, key=lambda part: -part.area), is_anchor)


def _gathered(movers: Sequence[Mover], belongs: Callable[[Mover, Mover], bool]) -> list[Mover]:
    """Each joins the largest that it belongs to. So a stray blob never links two large ones."""
    hosts: list[Mover] = []
    for mover in sorted(movers, key=lambda one: -one.colours.total()):
        index = next((n for n, host in enumerate(hosts) if belongs(mover, host)), len(hosts))
        hosts[index : index + 1] = [merged([*hosts[index : index + 1], mover])]
    return hosts


def _by_frame(motion: Motion, members: Indices, most: int) -> list[Indices]:
    """The members of each of `most` frames, or of fewer if the frames are crowded."""
    frames = np.split(members, np.flatnonzero(np.diff(motion.blobs.frame[members])) + 1)
    frames = [shown[:1000] for shown in frames]
    pairs = np.mean([len(shown) ** 2 for shown in frames])
    return [frames[index] for index in spread(len(frames), min(most, int(MAX_PAIRS / pairs)))]


def _take_anchor(movers: list[Mover], contacts: Contacts) -> tuple[list[Mover], list[Mover]]:
    """The anchor, if there is one, and the rest but for what it shares with them: an outline."""
    obedience = np.array([_obedience(mover.main) for mover in movers])
    if obedience.max() < OBEYS:
        return [], movers
    anchor = core = movers[np.argmax(obedience >= 0.7 * obedience.max())]  # the largest of them
    for _ in range(3):
        own = [one for one in movers if one is core or contacts.share(one, anchor) >= ALWAYS]
        anchor = merged(own, is_anchor=True)
    return [anchor], [one for one in movers if one not in own and contacts.share(core, one) < 0.9]


def _obedience(part: MovingPart) -> float:
    """How much of its motion the actions explain, beyond what they would by chance."""
    motion = part.motion
    members = part.members[motion.followed[part.members]]
    frames, frame = np.unique(motion.blobs.frame[members], return_inverse=True)
    action = distinct(motion.sampled.actions[frames])
    kinds = action.max(initial=0) + 1
    if len(frames) < max(0.15 * motion.count, 3 * kinds):
        return 0
    if np.median(part.blobs.width) > 0.15 * motion.width + 16:  # the view turns, and scenery moves
        return 0
    best, (across, down) = 0.0, motion.shift[members].T
    # In a grid world "forward" goes any way, and only the length of the step tells.
    for measure in (np.sign(across), np.sign(down), across, down, np.hypot(across, down)):
        steps = np.bincount(frame, measure) / np.bincount(frame)
        if steps.var() > 1e-9:
            left = steps - (np.bincount(action, steps) / np.bincount(action))[action]
            best = max(best, 1 - left.var() / steps.var() * len(steps) / (len(steps) - kinds))
    return float(best * min(1, 2 * len(frames) / motion.count))


def _scrolls(mover: Mover) -> bool:
    """Scenery that scrolls stretches across the screen, the way that it goes."""
    motion, blobs = mover.main.motion, mover.blobs
    across, down = np.abs(mover.main.steps).sum(0)
    first, last = (blobs.left, blobs.right) if across >= down else (blobs.top, blobs.bottom)
    length = motion.width if across >= down else motion.height
    edges = np.zeros((motion.count, length + 1), np.int32)
    np.add.at(edges, (blobs.frame, first), 1)
    np.add.at(edges, (blobs.frame, last), -1)
    covered = (edges.cumsum(1) > 0).sum(1)
    return bool(np.median(covered[covered > 0]) > 0.55 * length)


def _alike(one: Mover, host: Mover) -> bool:
    """Whether they are one sprite in two places, or in two sets of colours."""
    shared = sum(area for colour, area in one.colours.items() if colour in host.colours)
    sizes = np.divide(one.size, host.size)
    if shared >= 0.7 * one.colours.total() and (np.abs(np.log(sizes)) < 0.5).all():
        return True
    these, those = one.main.blobs, host.blobs
    same = np.isin(these.shape, those.shape)
    if same.mean() < 0.4 or (np.abs(np.log(sizes)) > 0.7).any():
        return False
    # Any two shots have one shape. They are one mover only if they are never seen together.
    together = np.isin(one.main.frames, those.frame).mean()
    return bool(np.prod(one.size) >= 30 or together < 0.02)


def _is_splinter(one: Mover, host: Mover) -> bool:
    """Whether it is a rare piece of `host`, cut off by the screen's edge or an explosion."""
    return one.presence < min(SPLINTERS, host.presence / 3) and one.main.colour in host.colours


def _is_shade(one: Mover, host: Mover) -> bool:
    """Whether it is flecks of a colour that nobody could tell from one of `host`'s."""
    shades = [unpack(colour) for colour in host.colours if colour != one.main.colour]
    return any(np.abs(np.subtract(unpack(one.main.colour), shade)).max() <= 3 for shade in shades)
