"""One part of an action that has several, such as the moving in UP+FIRE."""

import re
from dataclasses import replace

from policylens.v1.summary_pb2 import PredicateSpec
from policylens_server.analysis.amounts import notes_but_ranges, split_unit
from policylens_server.analysis.predicates import merge_actions, with_names
from policylens_server.errors import InvalidInputError
from policylens_server.traces import ranges
from policylens_server.traces.table import listing, plain, quote
from policylens_server.traces.trace import ActionRanges, Trace

_ATARI = re.compile(r"(UP|DOWN)?(RIGHT|LEFT)?(FIRE)?")
_FIRING = re.compile(r"(fire|shoot)\b", re.IGNORECASE)
_IDLE = re.compile(r"noop|stay|wait", re.IGNORECASE)


def prepared(trace: Trace, spec: PredicateSpec, part: str) -> Trace:
    """The trace in the spec's words, and with only this `part` of its actions, if one is given."""
    columns = [plain(name) for name in trace.action_ranges.names] if trace.action_ranges else []
    if part and plain(part) in columns:  # the spec may call that column something else
        part = str(columns.index(plain(part)))
    return _one_part(with_names(trace, spec), part)


def _one_part(trace: Trace, part: str) -> Trace:
    if not part:
        return trace
    names = [action.name for action in trace.action_table]
    if trace.action_ranges:
        return _one_amount(trace, trace.action_ranges, part)
    if all(name.startswith("(") and name.endswith(")") for name in names):
        tuples = [name[1:-1].split(", ") for name in names]
        index = _position(part, [f"action_{n}" for n in range(min(map(len, tuples)))])
        return merge_actions(trace, [f"part {index} is {values[index]}" for values in tuples])

    words = [_words(name) for name in names]
    known = list(dict.fromkeys(word for own in words for word in own))
    firing = [word for word in known if _FIRING.match(word)]
    moving = [word for word in known if word not in firing and not _IDLE.fullmatch(word)]
    asked = [plain(word) for word in part.split(",")]
    if asked == ["firing"] and firing:
        chosen, neither = firing, "no fire"
    elif asked == ["moving"] and firing:
        chosen, neither = moving, "no move"
    elif set(asked) <= set(map(plain, known)):
        chosen = [word for word in known if plain(word) in asked]
        neither = f"not {' or '.join(chosen)}"
    else:
        usual = "moving, firing, or " * bool(firing)
        raise InvalidInputError(
            f"the actions have no part {quote(part)}; give {usual}some of {listing(known)}, "
            "with commas between"
        )
    kept = ["+".join(word for word in own if word in chosen) or neither for own in words]
    return merge_actions(trace, kept)


def _words(name: str) -> list[str]:
    if atari := _ATARI.fullmatch(name):
        return [word for word in atari.groups() if word]
    return [word.strip() for word in name.split("+")]


def _position(part: str, names: list[str]) -> int:
    for index, name in enumerate(names):
        if plain(part) in (plain(name), plain(split_unit(name)[0]), str(index)):
            return index
    raise InvalidInputError(f"the actions have no part {quote(part)}; they have {listing(names)}")


def _one_amount(trace: Trace, whole: ActionRanges, part: str) -> Trace:
    """A part that was left uncut, to keep the actions few, is cut now."""
    assert trace.continuous_actions is not None
    index = _position(part, list(whole.names))
    names, values = (whole.names[index],), trace.continuous_actions[:, [index]]
    cut = ActionRanges(names, (whole.cuts[index],))
    if not whole.cuts[index]:
        cut = ranges.choose_ranges(names, values, ranges.DEFAULT_RANGES)
    return ranges.with_amounts(replace(trace, notes=notes_but_ranges(trace)), cut, values)
