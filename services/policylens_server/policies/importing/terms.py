"""The terms of a robot's observation and its joints, from a deploy.yaml or the file's metadata."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import yaml

from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.traces.table import listing

MAX_BYTES = 256 * 1024
JOINTS, ACTIONS = -1, -2  # sizes that depend on the robot
# The usual terms of Isaac Lab and mjlab: what a sentence calls each, and its size.
KNOWN = {
    r"(base|imu)_lin(ear)?_vel(ocity)?": ("linear velocity", 3),
    r"(base|imu)_ang(ular)?_vel(ocity)?": ("angular velocity", 3),
    r"projected_gravity": ("the direction of gravity", 3),
    r"velocity_commands?|twist": ("the command", 3),
    r"(generated_)?commands?": ("the command", 0),
    r"(joint|dof)_pos(_rel)?": ("joint positions", JOINTS),
    r"(joint|dof)_vel(_rel)?": ("joint velocities", JOINTS),
    r"(last_|prev_)?actions?": ("the last action", ACTIONS),
    r"height_scan": ("the height scan", 0),
}


class Term(NamedTuple):
    name: str
    size: int = 0  # at one step; 0 if it is not stated
    history: int = 1


class Slot(NamedTuple):
    """One value of the observation."""

    term: str
    title: str  # the term's, in plain words
    element: str  # `joint_vel[left_knee]`
    age: int  # in steps


@dataclass(frozen=True)
class Terms:
    terms: tuple[Term, ...] = ()
    joints: tuple[str, ...] = ()
    moved: tuple[str, ...] = ()  # the joint of each amount
    by_step: bool = False  # a history holds whole observations, not one term after another

    def lay_out(self, values: int, amounts: int) -> list[Slot]:
        """A history runs from the oldest step to the newest."""
        terms = self._sized(values, amounts)
        titles = [_known(term.name)[0] for term in terms]
        slots = []
        for term, title in zip(terms, titles, strict=True):
            title = title if titles.count(title) == 1 else term.name
            names = {JOINTS: self.joints, ACTIONS: self.moved}.get(_known(term.name)[1], ())
            parts = names if len(names) == term.size else range(term.size)
            elements = [f"{term.name}[{part}]" if term.size > 1 else term.name for part in parts]
            for age in reversed(range(term.history)):
                slots += [Slot(term.name, title, element, age) for element in elements]
        return sorted(slots, key=lambda slot: -slot.age) if self.by_step else slots

    def _sized(self, values: int, amounts: int) -> list[Term]:
        """One term whose size is not known takes what the others leave."""
        if len(self.terms) == values:
            return [Term(term.name, 1) for term in self.terms]
        counts = {JOINTS: len(self.joints) or amounts, ACTIONS: amounts}
        usual = [_known(term.name)[1] for term in self.terms]
        terms = [
            term._replace(size=term.size or counts.get(size, size))
            for term, size in zip(self.terms, usual, strict=True)
        ]
        total = sum(term.size * term.history for term in terms)
        unsized = [term for term in terms if not term.size]
        if unsized[1:]:
            raise InvalidInputError(f"they give no size for {listing(t.name for t in unsized)}")
        if unsized and total < values and (values - total) % unsized[0].history == 0:
            rest = (values - total) // unsized[0].history
            return [term._replace(size=term.size or rest) for term in terms]
        if unsized or total != values:
            raise InvalidInputError(f"they hold {total:,} values, but the policy takes {values:,}")
        return terms


def in_yaml(data: bytes) -> Terms:
    """As unitree_rl_lab and unitree_rl_mjlab write it, or with only `joints`, as Berkeley's has."""
    if len(data) > MAX_BYTES:
        raise LimitError(f"the terms are over {MAX_BYTES // 1024} KiB, which is the limit")
    try:
        document = yaml.load(data, yaml.BaseLoader)  # it builds only text, whatever the tags say
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise InvalidInputError(f"the terms are not YAML{place}") from None
    top = _mapping(document)
    joints = _texts(top.get("joints") or top.get("joint_names"))
    indices = [_count(index, "action_indices") for index in _texts(top.get("action_indices"))]
    moved = tuple(joints[index] for index in indices if index < len(joints))
    for action in _mapping(top.get("actions")).values():
        moved += tuple(filter(str.isidentifier, _texts(_mapping(action).get("joint_names"))))
    observations = _mapping(top.get("observations"))
    # A policy with several inputs has a group of terms for each.
    is_grouped = any(_is_term(one) for g in observations.values() for one in _mapping(g).values())
    groups = list(map(_mapping, observations.values())) if is_grouped else [observations]
    terms = tuple(
        Term(
            name,
            len(scale) if len(scale := _texts(term.get("scale"))) > 1 else 0,
            _count(term.get("history_length", "1"), f"{name}'s history_length") or 1,
        )
        for group in groups
        for name, term in group.items()
        if isinstance(term, dict)
    )
    by_step = [str(group.get("use_gym_history")).lower() == "true" for group in groups]
    if any(by_step) and groups[1:]:
        raise InvalidInputError("the terms have use_gym_history in one of several groups")
    if not (terms or joints or moved):
        raise InvalidInputError("the terms have neither `observations` nor `joints`")
    return Terms(terms, joints or moved, moved or joints, any(by_step))


def in_metadata(metadata: Mapping[str, str]) -> Terms:
    """As mjlab and BeyondMimic write it: lists with commas between."""

    def listed(*keys: str) -> tuple[str, ...]:
        text = next((metadata[key] for key in keys if metadata.get(key)), "")
        return tuple(item.strip() for item in text.split(",")) if text else ()

    def counts(*keys: str) -> list[int]:
        found = [_count(item, keys[0]) for item in listed(*keys)]
        return found if len(found) == len(names) else [0] * len(names)

    names, joints = listed("observation_names"), listed("joint_names")
    sizes = counts("observation_terms_dim")
    histories = counts("observation_terms_history_length", "observation_history_lengths")
    if listed("command_names") in (("twist",), ("base_velocity",)):
        sizes = [size or 3 * (name == "command") for name, size in zip(names, sizes, strict=True)]
    return Terms(
        tuple(Term(n, s, h or 1) for n, s, h in zip(names, sizes, histories, strict=True)),
        listed("observation_joint_names") or joints,
        listed("action_joint_names", "action_names") or joints,
    )


def merged(given: Terms, own: Terms) -> Terms:
    """A deploy.yaml seldom names the joints, which the file's metadata may."""
    chosen = given if given.terms else own
    return replace(chosen, joints=given.joints or own.joints, moved=given.moved or own.moved)


def _known(name: str) -> tuple[str, int]:
    usual = (about for pattern, about in KNOWN.items() if re.fullmatch(pattern, name))
    return next(usual, (name, 0))


def _is_term(node: Any) -> bool:
    return bool({"scale", "history_length"} & _mapping(node).keys())


def _mapping(node: Any) -> dict[str, Any]:
    return node if isinstance(node, dict) else {}


def _texts(node: Any) -> tuple[str, ...]:
    items: Sequence[Any] = node if isinstance(node, list) else ()
    return tuple(item for item in items if isinstance(item, str))


def _count(text: Any, name: str) -> int:
    if text in ("", "null", "~"):
        return 0
    if not (isinstance(text, str) and re.fullmatch(r"[0-9]{1,6}(\.0*)?", text)):
        raise InvalidInputError(f"in the terms, {name[:80]} is not a whole number")
    return int(float(text))
