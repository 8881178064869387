"""What every exported graph has in common. docs/models.md describes it."""

from policylens_server.explain.objects import Decision

METADATA = "policylens"  # the key of the Model, as JSON
SPLITTING = ("sparse", "unguided")  # architectures whose graphs split at `tokens`


def split(graph: bytes) -> tuple[bytes, bytes]:
    """The `encode` and `decide` halves."""
    import onnx.utils  # slow to import

    whole = onnx.utils.Extractor(onnx.load_from_string(graph))
    encode = whole.extract_model(["patches", "patch_places"], ["tokens"])
    decide = whole.extract_model(["tokens"], list(Decision._fields))
    return encode.SerializeToString(), decide.SerializeToString()
