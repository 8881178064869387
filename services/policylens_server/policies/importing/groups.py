"""Labels a policy's features, and puts those that vote together into groups."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from policylens.v1.models_pb2 import (
    FeatureGroup,
    ImportedPolicy,
    ImportSettings,
    Model,
    PolicyFeature,
)
from policylens_server.analysis.spec import MAX_TEXT
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.policies.grids import GridInput, grids_of
from policylens_server.policies.importing.terms import Slot
from policylens_server.traces.table import listing

MAX_VOTERS = 2000
MAX_GROUP_PATTERNS = 4096
TILES = 8  # along the longer side of a grid
SMALL_TABLE = 256  # values: up to here, the cells of an input with two axes vote one by one
NUMBERED = re.compile(r"obs_\d+")  # as a trace names the values of a plain array
TILE = re.compile(r" at rows? [\d-]+, columns? [\d-]+$")
MOST_UNNAMED = 32  # voters that can be told apart by their numbers


def group(about: ImportedPolicy, slots: Sequence[Slot], settings: ImportSettings) -> list[str]:
    """The concepts, in the order of their first features. Gives each feature its own.

    A feature votes with the user's group, or else with its term, its tile or its input.
    """
    features = about.features
    voters = [feature.name for feature in features]
    opened, known = set(settings.open_groups), {"*"}

    def is_open(*names: str) -> bool:
        known.update(names)
        return bool(opened.intersection([*names, "*"]))

    start = 0
    for one in about.inputs if about.observation_keys[1:] and not settings.observation_keys else ():
        for index, cell in enumerate(np.ndindex(*one.shape)):
            feature = features[start + index]
            if NUMBERED.fullmatch(feature.name):
                feature.label = f"{one.name}[{','.join(map(str, cell))}]" if cell else one.name
            elif not feature.name.startswith(one.name):
                continue  # the user's own name says more than the input's
            voters[start + index] = feature.label or feature.name if is_open(one.name) else one.name
        start += math.prod(one.shape)
    for grid in filter(_is_tiled, grids_of(about.inputs)):
        if not (slots or is_open(grid.name)):
            _tile(grid, features, voters)
    for column, slot in enumerate(slots):
        feature = features[column]
        if is_numbered := NUMBERED.fullmatch(feature.name):
            feature.label = slot.element + f"[t-{slot.age}]" * (slot.age > 0)
        alone = slot.element if is_numbered else feature.name
        voters[column] = alone if is_open(slot.term, slot.title) else slot.title
    if unknown := opened - known:
        groups = listing(sorted(known - {"*"}), 24) or "none"
        raise InvalidInputError(
            f"there is no group {min(unknown)[:80]!r} to open; there are {groups}"
        )

    own = _users_groups(features, settings.groups)
    others = {voter for column, voter in enumerate(voters) if column not in own}
    if clash := others.intersection(own.values()):
        raise InvalidInputError(f"group {min(clash)!r} has the name of a feature outside it")
    concepts: dict[str, int] = {}
    for column, feature in enumerate(features):
        feature.concept = concepts.setdefault(own.get(column, voters[column]), len(concepts))
    if len(concepts) > MAX_VOTERS:
        raise LimitError(
            f"{len(concepts):,} features would vote, and the limit is {MAX_VOTERS:,}: "
            "put some together with --group"
        )
    check_names([*concepts, *(feature.label for feature in features if feature.label)])
    return list(concepts)


def describe_voters(model: Model) -> str:
    """Empty if each of a few features, or of named ones, has a vote."""
    values, count = len(model.imported.features), len(model.concepts)
    if count == values:
        is_unreadable = count > MOST_UNNAMED and all(map(NUMBERED.fullmatch, model.concepts))
        advice = "--terms or --group can name them, and make them vote together"
        return f"Its {values:,} values have only numbers: {advice}." * is_unreadable
    kinds = Counter(TILE.sub("", voter) for voter in model.concepts)
    names = [f"{tiles} tiles of {name}" if tiles > 1 else name for name, tiles in kinds.items()]
    shown = "; ".join(names if len(names) <= 8 else [*names[:6], "…", names[-1]])
    return f"Its {values:,} values cast {count:,} votes: {shown}. --open GROUP splits one."


def check_names(names: Sequence[str]) -> Sequence[str]:
    for name in names:
        if not (name.strip() and name.isprintable() and len(name) <= MAX_TEXT):
            raise InvalidInputError(
                f"{name[:80]!r} is not a name: one line of up to {MAX_TEXT} letters"
            )
    return names


def _is_tiled(grid: GridInput) -> bool:
    """An input of two axes may as well be a history, or a table of things."""
    height, width, channels = grid.columns.shape
    size = grid.columns.size
    return channels > 1 or size > MAX_VOTERS or (height == width and size > SMALL_TABLE)


def _tile(grid: GridInput, features: Sequence[PolicyFeature], voters: list[str]) -> None:
    height, width, channels = grid.columns.shape
    side = math.ceil(max(height, width) / TILES)
    for top in range(0, height, side):
        for left in range(0, width, side):
            tile = grid.columns[top : top + side, left : left + side]
            rows, columns = _span("row", top, len(tile)), _span("column", left, tile.shape[1])
            for column in tile.ravel().tolist():
                voters[column] = f"{grid.name} at {rows}, {columns}"
    # A few states do not show all that one cell can hold, so a channel's cells share a range.
    for channel in range(channels):
        cells = [features[column] for column in grid.columns[..., channel].ravel().tolist()]
        low, high = min(cell.low for cell in cells), max(cell.high for cell in cells)
        for cell in cells:
            cell.low, cell.high = low, high


def _span(word: str, first: int, count: int) -> str:
    return f"{word}s {first}-{first + count - 1}" if count > 1 else f"{word} {first}"


def _users_groups(
    features: Sequence[PolicyFeature], groups: Sequence[FeatureGroup]
) -> dict[int, str]:
    """By column."""
    if sum(len(group.features) for group in groups) > MAX_GROUP_PATTERNS:
        raise LimitError(f"groups can list {MAX_GROUP_PATTERNS:,} names at most: use a *")
    names = [(feature.name, feature.label or feature.name) for feature in features]
    group_of: dict[int, str] = {}
    for group in groups:
        check_names([group.name])
        for pattern in group.features:
            head, star, tail = pattern.partition("*")
            matches = re.compile(re.escape(head) + ".*" * len(star) + re.escape(tail)).fullmatch
            members = [column for column, both in enumerate(names) if any(map(matches, both))]
            if not members:
                raise InvalidInputError(f"group {group.name!r}: no feature matches {pattern!r}")
            for column in members:
                if group_of.setdefault(column, group.name) != group.name:
                    raise InvalidInputError(f"{names[column][0]!r} is in two groups")
    return group_of
