"""Finds the tensors that score a policy's action, by walking back from its outputs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from policylens_server.errors import InvalidInputError
from policylens_server.policies.importing.graph import LAYOUT, Graph

SWITCHES = "switches"  # one logit for each choice between off and on
KINDS_BY_NAME = {
    "logits": re.compile(r"logit", re.I),
    "q-values": re.compile(r"(^|_)q(s|_?values?)?$", re.I),
    "amounts": re.compile(r"continuous|(^|_)(mus?|means?)$", re.I),
}
VALUE = re.compile(r"(state_|critic_)?(values?|vf|critic)(_estimates?|_preds?|_out)?|v", re.I)
BY_PRODUCT = re.compile(r"std|sigma|log_?p(rob)?s?$|entropy", re.I)
SOFTMAXES = ("Softmax", "LogSoftmax")
Samples = Mapping[str, NDArray[Any]]  # by tensor: its numbers for a blank input


class Head(NamedTuple):
    """A tensor of scores."""

    tensor: str
    kind: str  # empty if neither the graph nor a name tells
    output: str  # the file's, from which it was found
    choice: str = ""  # the tensor that chooses by it, if the file gives only the choice


def heads_of(graph: Graph, output: str) -> list[Head]:
    """An output that joins several choices has a head for each."""
    origins = graph.origins(output)
    heads = [_head(graph, origin, output) for origin in origins]
    if any(head.choice for head in heads):
        return [head._replace(kind=head.kind or "amounts") for head in heads]
    if len(heads) > 1 and all(head.kind for head in heads):
        return heads
    named = next((kind for kind, name in KINDS_BY_NAME.items() if name.search(output)), "")
    return [Head(output, heads[0].kind if len(heads) == 1 and heads[0].kind else named, output)]


def action_heads(graph: Graph, outputs: Sequence[str], samples: Samples) -> list[Head]:
    """Of the first output that can be an action, and of any that add to it. Amounts come first."""
    likely = [name for name in outputs if not (VALUE.fullmatch(name) or BY_PRODUCT.search(name))]
    first, *others = likely or outputs
    if not any(head.kind for head in heads_of(graph, first)):
        first = next((name for name in likely if "action" in name.lower()), first)
    heads = heads_of(graph, first)
    if samples[first].dtype.kind != "f" and not all(head.choice for head in heads):
        raise InvalidInputError(
            f"expected float scores, or a choice that ArgMax or Multinomial makes from them; found "
            f"{first!r}, {samples[first].dtype}: export the scores, not the chosen action"
        )
    for output in others:
        found = heads_of(graph, output)
        is_numbered_alike = output.rstrip("0123456789") == first.rstrip("0123456789") != ""
        is_named = re.search("action|logit", output, re.I) and all(head.kind for head in found)
        has_amounts = any(head.kind == "amounts" for head in heads)
        if is_numbered_alike or (is_named and not (has_amounts and found[0].kind == "amounts")):
            # ML-Agents gives each action twice: as it is drawn, and without the noise.
            roots = {_root(graph, head.tensor)[0] for head in heads}
            heads += [head for head in found if _root(graph, head.tensor)[0] not in roots]
    return sorted(heads, key=lambda head: head.kind != "amounts")


def value_output(graph: Graph, outputs: Sequence[str], heads: Sequence[Head], rows: Samples) -> str:
    """The critic's, or else empty. `rows` has one row of each output."""
    others = [name for name in outputs if all(head.output != name for head in heads)]
    numbers = [name for name in others if np.size(rows[name]) == 1]
    if named := [name for name in numbers if VALUE.fullmatch(name)]:
        return named[0]
    # Stable-Baselines3 gives the action, the value and the action's log-probability, unnamed.
    if len(numbers) == 2 and not any(map(BY_PRODUCT.search, numbers[:1])):
        scores = {origin for head in heads for origin in graph.origins(head.tensor)}
        reads_action = [bool(graph.ancestors(name) & scores) for name in numbers]
        if reads_action == [False, True]:
            return numbers[0]
    return ""


def _head(graph: Graph, origin: str, output: str) -> Head:
    node = graph.maker(origin)
    if node.op_type == "ArgMax":
        root, has_softmax = _root(graph, node.input[0])
        is_drawn = origin.removesuffix("/silenced") in graph.draws
        has_odds = has_softmax or is_drawn or root in graph.outputs
        return Head(root, "logits" if has_odds else "q-values", output, origin)
    if node.op_type == "Round" and (inner := graph.maker(node.input[0])).op_type == "Sigmoid":
        return Head(inner.input[0], SWITCHES, output, origin)
    is_log = node.op_type in ("Log", "LogSoftmax") and _root(graph, origin)[1]
    return Head(origin, "logits" if is_log else "", output)


def _root(graph: Graph, tensor: str) -> tuple[str, bool]:
    """The logits of which `tensor` is the softmax or its log, and whether it is. Else itself."""
    root, has_softmax = tensor, False
    while True:
        node = graph.maker(tensor)
        other = graph.maker(node.input[1]).op_type if node.input[1:] else None
        keeps_order = node.op_type in (*LAYOUT, "Log") or (node.op_type, other) == ("Concat", None)
        if node.op_type in SOFTMAXES or (node.op_type, other) == ("Sub", "ReduceLogSumExp"):
            root, has_softmax = node.input[0], True
        elif has_softmax or not (keeps_order or _adds_epsilon(graph, tensor)):
            return root, has_softmax
        tensor = node.input[0]


def _adds_epsilon(graph: Graph, tensor: str) -> bool:
    """Whether it adds a constant to a softmax, which keeps its logarithm finite."""
    node = graph.maker(tensor)
    if node.op_type != "Add" or graph.maker(node.input[0]).op_type != "Softmax":
        return False
    return graph.maker(node.input[1]).op_type in ("Constant", "")
