"""Files that crash, hang or flood their parser are refused, and this process lives on."""

import tempfile

import h5py
import pyarrow as pa
import pyarrow.parquet as pq

from policylens_server.errors import LimitError
from policylens_server.traces import limits
from policylens_server.traces.read import read_states
from policylens_server.traces.trace import Feature


def test_mappings_results_and_refusals_cross_the_process(read, refusal, tmp_path):
    path = tmp_path / "trace.parquet"
    pq.write_table(pa.table({"é": [7, 5], "move": ["up", "down"]}), path)
    trace = read(path, action="move", categorical=("é",))
    assert trace.features == (Feature("é", ("5", "7")),)
    assert (trace.states.tolist(), trace.actions.tolist()) == ([[1], [0]], [1, 0])
    assert read_states(path, path.name, [Feature("move", ("up",))]).tolist() == [[0], [-1]]
    assert refusal(path).startswith("trace.parquet: there is no action column")


def test_a_parquet_footer_that_aborts_its_parser(refusal, tmp_path):
    path = tmp_path / "trace.parquet"
    pq.write_table(pa.table({"x": [1], "action": [0]}), path)
    optional, required = b"\x25\x02\x18\x01x", b"\x25\x00\x18\x01x"
    assert optional in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(optional, required))
    assert refusal(path).startswith("trace.parquet: it ")


def test_an_hdf5_heap_that_its_parser_never_leaves(refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "cpu_seconds", lambda size: 2)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with h5py.File(path := tmp_path / "trace.h5", "w") as file:
        file.update(sky=["sun"], action=[0])
    data = bytearray(path.read_bytes())
    first_object = data.index(b"GCOL") + 16
    data[first_object : first_object + 16] = bytes(16)  # free space, of length zero
    path.write_bytes(data)
    assert refusal(path).startswith("trace.h5: it ")
    assert list(tmp_path.iterdir()) == [path]


def test_a_small_file_that_fills_the_memory(read, refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_READER_BYTES", 300 * 1024**2)
    with h5py.File(path := tmp_path / "trace.h5", "w") as file:
        file.update(x=[1], action=[0])
    assert len(read(path).actions) == 1
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (5 * 10**6, 20), "f8")
        file.create_dataset("action", (5 * 10**6,), "i1")
    assert "bytes of memory" in refusal(path, kind=LimitError)
