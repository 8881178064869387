"""Renames, merges and drops a config's concepts, for clients that would rather not edit YAML."""

import copy
import re
from collections.abc import Iterable
from typing import Any

from policylens.v1.summary_pb2 import PredicateSpec
from policylens.v1.training_pb2 import ConceptEdit
from policylens_server.concepts.naming import starter_groups
from policylens_server.configs.library import check_config
from policylens_server.configs.schema import GameConfig
from policylens_server.errors import InvalidInputError, LimitError
from policylens_server.explain.features import OF_ANCHOR, OF_OTHERS, feature_stems

MAX_EDITS = 200


def edited(config: GameConfig, edits: Iterable[ConceptEdit]) -> GameConfig:
    for count, edit in enumerate(edits):
        if count == MAX_EDITS:
            raise LimitError(f"there are over {MAX_EDITS} edits, which is the limit")
        config = _with_predicates(config, _changed(config, edit), edit)
    return config


def _changed(config: GameConfig, edit: ConceptEdit) -> GameConfig:
    settings = config.model_dump(exclude_unset=True)
    concept, is_anchor = _named(settings, edit.concept), config.anchor == edit.concept
    if edit.HasField("rename"):
        concept["name"] = successor = edit.rename
    elif edit.HasField("merge_into"):
        if (host := _named(settings, successor := edit.merge_into)) is concept:
            raise InvalidInputError(f"{edit.concept!r} cannot be merged into itself")
        host["rules"] = host.get("rules", []) + concept.get("rules", [])
        settings["concepts"].remove(concept)
    elif edit.drop:
        if len(config.concepts) == 1:
            raise InvalidInputError(f"{edit.concept!r} is the last concept, and a config needs one")
        settings["concepts"].remove(concept)
        successor = ""
    elif edit.make_anchor:
        is_anchor, successor = True, edit.concept
    else:
        raise InvalidInputError(f"the edit of {edit.concept!r} changes nothing")
    if is_anchor and not successor:
        settings.get("network", {}).pop("facing", None)
    return check_config(settings | ({"anchor": successor or None} if is_anchor else {}))


def _named(settings: dict[str, Any], name: str) -> dict[str, Any]:
    concepts: dict[str, dict[str, Any]] = {one["name"]: one for one in settings["concepts"]}
    if name not in concepts:
        raise InvalidInputError(f"{name[:80]!r} is not one of the concepts: {', '.join(concepts)}")
    return concepts[name]


def _with_predicates(before: GameConfig, after: GameConfig, edit: ConceptEdit) -> GameConfig:
    """A starter spec is written afresh. Any other loses only the groups that no longer hold."""
    if before.predicates is None:
        return after
    groups = list(copy.deepcopy(before.predicates).groups)
    if groups == starter_groups(before):
        groups = starter_groups(after)
    else:
        old, new = feature_stems(before.concept_names), feature_stems(after.concept_names)
        if edit.HasField("rename"):
            new[edit.concept] = new[edit.rename]
        else:  # offsets are from the anchor, so a new one outdates them all
            same_anchor = before.anchor == after.anchor
            gone = _features_of([old[edit.concept]] if same_anchor else old.values())
            groups = [g for g in groups if not any(gone.search(p.when) for p in g.predicates)]
        stems = {stem: new[concept] for concept, stem in old.items() if concept in new}
        features = _features_of(stems)
        for predicate in (one for group in groups for one in group.predicates):
            predicate.when = features.sub(lambda m: f"{stems[m[1]]}_{m[2]}", predicate.when)
    predicates = PredicateSpec(actions=before.predicates.actions, groups=groups)
    return after.model_copy(
        update={"predicates": predicates if groups or predicates.actions else None}
    )


def _features_of(stems: Iterable[str]) -> re.Pattern[str]:
    measures = "|".join((*OF_ANCHOR, *OF_OTHERS))
    return re.compile(rf"\b({'|'.join(stems)})_({measures}|level)\b")
