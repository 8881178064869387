"""What no uploaded or imported graph may hold."""

from collections.abc import Collection, Iterator

import onnx
from google.protobuf.message import DecodeError, Message

from policylens_server.errors import InvalidInputError

SUBGRAPHS = ("If", "Scan")  # an imported policy may have these, which always end


def parse_graph(graph: bytes, allowed: Collection[str] = ()) -> onnx.ModelProto:
    """Refuses weights in other files, and operators that hold graphs, unless they are `allowed`."""
    try:
        parsed = onnx.load_from_string(graph)
    except DecodeError:
        parsed = onnx.ModelProto()
    if not parsed.graph.output:
        raise InvalidInputError("the file is not an ONNX model")
    for part in _parts(parsed):
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            raise InvalidInputError(
                "the model refers to other files: its weights must be inside it"
            )
        if (
            isinstance(part, onnx.NodeProto)
            and part.op_type not in allowed
            and any(one.HasField("g") or one.graphs for one in part.attribute)
        ):
            raise InvalidInputError(
                f"the model has a {part.op_type}: such loops and branches are not served"
            )
    return parsed


def _parts(message: Message) -> Iterator[Message]:
    """Every message inside it, at any depth."""
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield inner
                yield from _parts(inner)
