"""Reads an ONNX file, together with any weights that it keeps in files beside it."""

from pathlib import Path

from policylens_common.errors import invalid

PICKLES = (".zip", ".pt", ".pth", ".pkl", ".pickle")
NAMES_A_FILE = b"\n\x08location\x12"  # as protobuf writes that key of a tensor's `external_data`


def read_onnx(path: Path) -> bytes:
    if path.suffix.lower() in PICKLES:
        raise invalid(
            f"{path} is a pickle, which could run code when read. Load it yourself, and give the "
            "model to `client.import_policy`; or export it to ONNX"
        )
    if not (graph := path.read_bytes()):
        raise invalid(f"{path} is empty")
    return _with_weights(graph, path) if NAMES_A_FILE in graph else graph


def _with_weights(graph: bytes, path: Path) -> bytes:
    """Only from the model's own folder: a stranger's file could name any of the user's."""
    from google.protobuf.message import DecodeError

    try:
        import onnx
    except ImportError:
        raise invalid(
            f'{path} keeps its weights in another file: pip install "policylens[export]"'
        ) from None
    try:
        model = onnx.load_from_string(graph)
    except DecodeError:
        raise invalid(f"{path} is not an ONNX model") from None
    folder = path.parent.resolve()
    constants = [attribute.t for node in model.graph.node for attribute in node.attribute]
    for tensor in [*model.graph.initializer, *constants]:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        name = next((one.value for one in tensor.external_data if one.key == "location"), "")
        if not name.isprintable() or not (folder / name).resolve().is_relative_to(folder):
            raise invalid(f"{path} keeps weights in {name[:200]!r}, which is outside its folder")
        try:
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        except (OSError, ValueError, onnx.checker.ValidationError):
            raise invalid(
                f"{path} keeps weights in {name[:200]!r}, which is missing, cut short or a link: "
                "put that file beside it"
            ) from None
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return bytes(model.SerializeToString())
