"""Turns a form's changes to concepts, which hold all at once, into the server's edits in order."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from policylens.v1.training_pb2 import ConceptEdit
from policylens_web.refusals import FieldError

KEEP, DROP = "keep", "drop"


class Change(NamedTuple):
    old: str
    new: str
    fate: str  # KEEP, DROP, or the number of the concept to merge into


def concept_edits(changes: Sequence[Change], old_anchor: str, anchor: str) -> list[ConceptEdit]:
    """The anchors are old names. A refusal blames the field `name-N`, `fate-N` or `anchor`."""
    edits, hosts = [], {one.old: _host(changes, index) for index, one in enumerate(changes)}
    if anchor and anchor not in hosts:
        raise FieldError("anchor", "choose one of the concepts")
    if anchor and hosts[anchor] not in ("", old_anchor):
        edits.append(ConceptEdit(concept=hosts[anchor], make_anchor=True))
    edits += [ConceptEdit(concept=c, merge_into=h) for c, h in hosts.items() if h not in ("", c)]
    edits += [ConceptEdit(concept=concept, drop=True) for concept, h in hosts.items() if not h]
    _check_names(changes)
    # By way of spare names, so that two concepts can swap theirs.
    renamed = {
        secrets.token_hex(8): one for one in changes if one.fate == KEEP and one.new != one.old
    }
    edits += [ConceptEdit(concept=one.old, rename=spare) for spare, one in renamed.items()]
    return edits + [ConceptEdit(concept=spare, rename=one.new) for spare, one in renamed.items()]


def _host(changes: Sequence[Change], index: int) -> str:
    """The concept in which this one ends up, at the end of any chain. Empty if it is dropped."""
    field, chain = f"fate-{index}", [changes[index]]
    while (fate := chain[-1].fate) not in (KEEP, DROP):
        if fate not in map(str, range(len(changes))):
            raise FieldError(field, "choose what to do with it")
        if changes[int(fate)] in chain:
            raise FieldError(field, "these merges go round in a circle: keep one of the concepts")
        chain.append(changes[int(fate)])
    if fate == DROP and len(chain) > 1:
        raise FieldError(field, f"{chain[-1].old} is to be dropped: keep it, or drop this too")
    return chain[-1].old if fate == KEEP else ""


def _check_names(changes: Sequence[Change]) -> None:
    kept = {index: one for index, one in enumerate(changes) if one.fate == KEEP}
    if not kept:
        raise FieldError("fate-0", "keep at least one concept")
    for index, one in kept.items():
        if not one.new:
            raise FieldError(f"name-{index}", "give it a name")
        if one.new != one.old and sum(other.new == one.new for other in kept.values()) > 1:
            raise FieldError(
                f"name-{index}", f"another is called {one.new} too: rename one, or merge them"
            )
