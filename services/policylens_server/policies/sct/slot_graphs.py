"""The two parts of a `sparse` graph that run on any number of slots. docs/models.md lists them.

`find` takes the kept patches of one frame, and gives what decisions need of its objects. `decide`
takes that for each frame of a history. The exporter names the tensors where they begin and end.
"""

import re
from typing import NamedTuple

import onnx.utils

SLOTS = "slots"  # the name of the axis
FIND_INPUTS = ("slot_tokens", "slot_concepts", "slot_places")
FOUND = "found/{field}"  # an output of `find`
READ = "frame{frame}/{field}"  # an input of `decide`; frame 0 is the oldest
SLOT_OUTPUTS = ("attention", "votes", "centres", "motions", "shares")
DECIDE_OUTPUTS = ("logits", "bias", "concept_votes", "value", *SLOT_OUTPUTS)


class SlotGraphs(NamedTuple):
    find: onnx.ModelProto  # its first output is the gates
    decide: onnx.ModelProto
    reads: list[tuple[int, int]]  # for each input of `decide`: a frame, and an output of `find`
    # If whole objects vote, the most of them. The slots of `decide` are then theirs, and the second
    # output of `find` is the slot of each patch's object.
    objects: int = 0


def extract_parts(graph: onnx.ModelProto) -> SlotGraphs | None:
    """None if the file is older than the names."""
    pattern = READ.format(frame=r"(\d+)", field=r"(\w+)")
    names = [name for node in graph.graph.node for name in node.output]
    matches = [match for name in names if (match := re.fullmatch(pattern, name))]
    if not matches:
        return None
    read = [match[2] for match in matches]
    by_object = "owner" in read
    fields = list(dict.fromkeys(["gate", "owner", *read] if by_object else ["gate", *read]))
    whole = onnx.utils.Extractor(graph)
    find = whole.extract_model(list(FIND_INPUTS), [FOUND.format(field=field) for field in fields])
    decide = whole.extract_model([match[0] for match in matches], list(DECIDE_OUTPUTS))
    reads = [(int(match[1]), fields.index(match[2])) for match in matches]
    objects = row_shape(find.graph.output[fields.index("object_area")])[0] if by_object else 0
    return SlotGraphs(find, decide, reads, int(objects))


def row_shape(tensor: onnx.ValueInfoProto) -> list[int | str]:
    """Without the batch's axis. No other axis varies but that of the slots."""
    return [axis.dim_value or SLOTS for axis in tensor.type.tensor_type.shape.dim[1:]]
