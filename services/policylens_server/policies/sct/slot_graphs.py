"""Cuts the `decide` half of a `sparse` graph in two, and frees its number of slots.

As exported, it scans every patch of every frame of a history, and finds each frame's objects in
all K slots. Once it is cut, `find` takes the kept patches of one frame, and `decide` takes what was
found in each. Both take any number of slots. The files of every release can be cut like this.
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from policylens.v1.models_pb2 import Model
from policylens_server.models.contract import Floats, grid_of
from policylens_server.policies.sct.graph import Graph, port

OF_SLOTS = ("attention", "votes", "centres", "motions", "shares")
DECIDED = ("logits", "concept_votes", "value", *OF_SLOTS)
SLOTS = "slots"


class SlotGraphs(NamedTuple):
    find: bytes  # from the slots' tokens, concepts and places to the parts, of which gates is first
    decide: bytes  # from parts to DECIDED
    parts: list[list[int | str]]  # the shape of each, for one frame
    reads: list[tuple[int, int]]  # each input of `decide`: its frame in the history, and its part
    bias: Floats


def cut(decide: bytes, model: Model) -> SlotGraphs:
    """It raises if the graph is not laid out as our export does it."""
    graph, concepts = Graph(decide), len(model.concepts)
    (ranked,) = graph.of_kind("TopK")
    tokens, strongest = (node.output[0] for node in graph.of_kind("GatherElements"))
    # A history's frames lie in turn along the batch, and a stride picks out those of one age.
    strides = [
        node
        for node in graph.of_kind("Slice")
        if list(map(graph.constant, node.input[3:])) == [[0], [model.history]]
    ]
    parts = list(dict.fromkeys([graph.makers["gates"].input[0], *(s.input[0] for s in strides)]))
    reads = [(graph.constant(node.input[1])[0], parts.index(node.input[0])) for node in strides]
    bias = np.array(graph.constant(graph.makers["bias"].input[0]), np.float32)
    _free_slots(graph, model)
    _sum_votes_by_product(graph, concepts, len(model.actions))

    whole_numbers = (port(n, SLOTS, kind=TensorProto.INT64) for n in (strongest, ranked.output[1]))
    find = graph.between([port(tokens, SLOTS, 4 + concepts), *whole_numbers], parts)
    shapes: list[list[int | str]] = [
        [size.dim_value or SLOTS for size in output.type.tensor_type.shape.dim[1:]]
        for output in find.graph.output
    ]
    inputs = [port(s.output[0], *shapes[part]) for s, (_, part) in zip(strides, reads, strict=True)]
    rest = graph.between(inputs, DECIDED)
    return SlotGraphs(find.SerializeToString(), rest.SerializeToString(), shapes, reads, bias)


def _free_slots(graph: Graph, model: Model) -> None:
    """Wherever a shape has the batch's size or K, takes it from `shares`, which is [n, slots]."""
    slots = graph.add("Shape", "shares", start=1)
    tokens_each = graph.add_constant([model.history * grid_of(model).size])
    for node in graph.of_kind("Shape"):
        if node.input[0] == "tokens":
            graph.add(
                "Mul", graph.add("Shape", "shares", end=1), tokens_each, output=node.output[0]
            )
    for node in graph.of_kind("Reshape", "Expand"):
        if shape := graph.constant(node.input[1]):
            sizes = [graph.add_constant([size]) for size in shape]
        else:
            sizes = list(graph.makers[node.input[1]].input)
        if len(sizes) > 2 and graph.constant(sizes[1]) == [model.keep]:
            node.input[1] = graph.add("Concat", sizes[0], slots, *sizes[2:], axis=0)


def _sum_votes_by_product(graph: Graph, concepts: int, actions: int) -> None:
    """ONNX Runtime is slow to sum over a short axis in the middle, and quick to multiply."""
    flat = graph.add("Reshape", graph.makers["votes"].input[0], graph.add_constant([0, 0, -1]))
    summing = np.tile(np.eye(actions, dtype=np.float32), (concepts, 1))
    graph.add("MatMul", flat, graph.add_constant(summing), output="votes")
