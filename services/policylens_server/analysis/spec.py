"""Predicate specs as YAML. Every scalar is read as text, so `text: no` is the word no."""

import re
from collections.abc import Collection
from typing import Any

import yaml

from policylens.v1.summary_pb2 import PredicateSpec
from policylens_server.analysis.expressions import read
from policylens_server.errors import InvalidInputError, LimitError, naming
from policylens_server.traces.limits import MAX_COLUMNS
from policylens_server.traces.table import composed

MAX_BYTES = 256 * 1024
MAX_GROUPS = 64
MAX_PREDICATES = 512
MAX_TEXT = 200


def read_spec(data: bytes) -> PredicateSpec:
    if len(data) > MAX_BYTES:
        raise LimitError(f"the predicate spec is over {MAX_BYTES // 1024} KiB, which is the limit")
    return spec_in_yaml(data)


def spec_in_yaml(data: bytes | str, key: str = "") -> PredicateSpec:
    """The spec that is the whole document or, as in a training config, is under `key`."""
    try:
        root = yaml.compose(data, yaml.BaseLoader)
        tags = [token for token in yaml.scan(data) if isinstance(token, yaml.TagToken)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InvalidInputError(
            f"the predicate spec is not YAML at line {line}: {error.problem}; "
            "indent with spaces, and quote text that holds any of : , [ ] { } `"
        ) from None
    except yaml.YAMLError:
        raise InvalidInputError("the predicate spec is not text; save it as UTF-8") from None
    except RecursionError:
        raise InvalidInputError("the predicate spec is nested too deeply") from None
    if root is None:
        raise InvalidInputError("the predicate spec is empty")
    if key:
        root = next(value for name, value in root.value if name.value == key)
    span = range(root.start_mark.index, root.end_mark.index)
    if tags := [tag for tag in tags if tag.start_mark.index in span]:
        # `when: ! done` would silently mean `done`.
        raise _refuse(tags[0], "YAML reads ! as a tag; write 'not', or put the text in quotes")

    spec = PredicateSpec()
    top = _fields(root, optional=("name", "actions", "features", "groups"))
    if "features" in top:
        spec.features.update(_features(top["features"]))
    if "actions" in top:
        spec.actions.update(_actions(top["actions"]))
    for item in _items(top["groups"], MAX_GROUPS) if "groups" in top else ():
        fields = _fields(item, required=("predicates",), optional=("name",))
        group = spec.groups.add(name=_text(fields["name"]) if "name" in fields else "")
        for entry in _items(fields["predicates"], MAX_PREDICATES):
            parts = _fields(entry, required=("text", "when"))
            group.predicates.add(text=_text(parts["text"]), when=_text(parts["when"]))
    check_spec_alone(spec)
    return spec


def spec_document(spec: PredicateSpec) -> dict[str, Any]:
    """As plain values, for YAML."""
    groups = [
        {"name": g.name, "predicates": [{"text": p.text, "when": p.when} for p in g.predicates]}
        for g in spec.groups
    ]
    features = {"features": dict(sorted(spec.features.items()))} if spec.features else {}
    return {"actions": dict(sorted(spec.actions.items())), **features, "groups": groups}


def write_spec(spec: PredicateSpec) -> str:
    document = spec_document(spec)
    return yaml.safe_dump(
        document, sort_keys=False, allow_unicode=True, default_flow_style=None, width=200
    )


def check_spec_alone(spec: PredicateSpec) -> None:
    """What can be checked without a trace."""
    predicates = [predicate for group in spec.groups for predicate in group.predicates]
    if len(spec.features) > MAX_COLUMNS:
        raise LimitError(f"a spec may name at most {MAX_COLUMNS:,} features")
    if len(spec.groups) > MAX_GROUPS or max(len(predicates), len(spec.actions)) > MAX_PREDICATES:
        raise LimitError(
            f"a spec may have at most {MAX_GROUPS} groups and {MAX_PREDICATES} predicates"
        )
    names = *spec.actions.values(), *spec.features.values()
    for text in (*(predicate.text for predicate in predicates), *names):
        if not 0 < len(text.strip()) <= MAX_TEXT:
            raise InvalidInputError(
                f"a predicate, action or feature needs a text of 1 to {MAX_TEXT} characters, "
                f"not {text[:40]!r}"
            )
    seen = set()
    for predicate in predicates:
        if predicate.text.casefold() in seen:
            raise InvalidInputError(f"two predicates are called {predicate.text!r}")
        seen.add(predicate.text.casefold())
        with naming(f"predicate {predicate.text!r}"):
            read(predicate.when)


def _refuse(node: yaml.Node | yaml.Token, cause: str) -> InvalidInputError:
    return InvalidInputError(f"the predicate spec, line {node.start_mark.line + 1}: {cause}")


def _fields(
    node: yaml.Node, required: Collection[str] = (), optional: Collection[str] = ()
) -> dict[str, yaml.Node]:
    *others, last = (repr(name) for name in (*required, *optional) if name != "name")
    known = f"{', '.join(others)} and {last}" if others else last
    if not isinstance(node, yaml.MappingNode):
        raise _refuse(node, f"expected {known} here")
    fields = {}
    for key, value in node.value:
        name = _text(key).lower()
        if name not in (*required, *optional):
            hint = "; quote text that holds a comma" if node.flow_style else ""
            raise _refuse(key, f"expected {known}, not {_text(key)[:40]!r}{hint}")
        if name in fields:
            raise _refuse(key, f"{name!r} is given twice; is a '-' missing?")
        fields[name] = value
    for name in required:
        if name not in fields:
            raise _refuse(node, f"{name!r} is missing")
    return fields


def _items(node: yaml.Node, limit: int) -> list[yaml.Node]:
    if not isinstance(node, yaml.SequenceNode):
        raise _refuse(node, "expected a list here")
    if len(node.value) > limit:
        raise _refuse(node, f"this list has more than {limit} items, which is the limit")
    return list(node.value)


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _refuse(node, "expected text here; put it in quotes")
    if len(node.value) > 2000 or re.search("[\ud800-\udfff]", node.value):
        raise _refuse(node, "this text is too long, or is not Unicode")
    return composed(str(node.value).strip())


def _features(node: yaml.Node) -> dict[str, str]:
    if not isinstance(node, yaml.MappingNode):
        raise _refuse(node, "expected lines such as `temp_c: temperature (°C)` here")
    names = {}
    for key, value in node.value:
        if _text(key) in names:
            raise _refuse(key, f"{_text(key)[:40]!r} is given twice")
        names[_text(key)] = _text(value)
    return names


def _actions(node: yaml.Node) -> dict[int, str]:
    if not isinstance(node, yaml.MappingNode):
        return dict(enumerate(map(_text, _items(node, MAX_PREDICATES))))
    names = {}
    for key, value in node.value:
        if not re.fullmatch(r"-?[0-9]{1,9}", _text(key)) or int(_text(key)) in names:
            raise _refuse(key, "give each action's number once, then its name")
        names[int(_text(key))] = _text(value)
    return names
