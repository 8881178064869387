import pytest

from policylens_server.errors import InvalidInputError
from policylens_server.traces.read import Columns, read_trace


@pytest.fixture
def read(tmp_path):
    """Read a path, or text as `trace.csv`, with keywords as the column mapping."""

    def read(source, name="trace.csv", **mapping):
        if isinstance(source, str | bytes):
            path = tmp_path / "upload"  # the service's copy has no extension
            path.write_bytes(source.encode() if isinstance(source, str) else source)
            return read_trace(path, name, Columns(**mapping))
        return read_trace(source, source.name, Columns(**mapping))

    return read


@pytest.fixture
def refusal(read):
    """The message with which `read` refuses the same arguments."""

    def refusal(*arguments, kind=InvalidInputError, **mapping):
        with pytest.raises(kind) as caught:
            read(*arguments, **mapping)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal
