"""Keeps the names in a user's graph apart from ours."""

import onnx
import onnx.compose


def prefixed(model: onnx.ModelProto, prefix: str) -> onnx.ModelProto:
    """A copy, with `prefix` before each name in its graph."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    # ONNX renames a branch before it has noted the weights, which the branch may read.
    weights = {tensor.name: prefix + tensor.name for tensor in model.graph.initializer}
    onnx.compose.add_prefix_graph(copy.graph, prefix, inplace=True, name_map=weights)
    return copy
