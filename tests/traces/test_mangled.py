"""However a file is damaged, it gives a sound trace or a refusal of one line."""

import io
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policylens_server.errors import RefusedError
from policylens_server.traces import limits
from policylens_server.traces.direct import format_of
from policylens_server.traces.read import read_trace
from policylens_server.traces.trace import Ending

seeded = settings(derandomize=True, database=None, deadline=None)

ARRAYS = {
    "episode": [0, 0, 1],
    "step": [0, 1, 0],
    "obs": [[0.5, 1], [2, 3], [4, 5]],
    "sky": ["sun", "rain", "sun"],
    "action": [0, 1, 1],
    "probs": [[0.5, 0.5], [0, 1], [0.25, 0.75]],
    "done": [False, True, False],
}


def sound_file(name):
    file = io.BytesIO()
    if name == "a.csv":
        pd.DataFrame(ARRAYS).to_csv(file)
    elif name == "a.jsonl":
        pd.DataFrame(ARRAYS).to_json(file, orient="records", lines=True)
    elif name == "a.parquet":
        pd.DataFrame(ARRAYS).to_parquet(file, compression=None, store_schema=False)
    elif name == "a.npz":
        np.savez(file, **ARRAYS)
    elif name == "a.h5":
        with h5py.File(file, "w") as hdf5:
            hdf5.update(ARRAYS)
    else:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("data/main_data.hdf5", sound_file("a.h5"))
    return file.getvalue()


def read_or_refuse(path, name):
    try:
        trace = read_trace(path, name)
    except RefusedError as error:
        assert str(error).isprintable()
        return
    steps = len(trace.actions)
    assert trace.states.shape == (steps, len(trace.features))
    assert 0 <= trace.actions.min() <= trace.actions.max() < len(trace.action_table)
    assert len(trace.endings) == steps and trace.endings[-1] != Ending.CONTINUES
    for array in (trace.states, trace.rewards, trace.values, trace.probabilities, trace.q_values):
        assert array is None or (len(array) == steps and np.isfinite(array).all())
    for scores in (trace.probabilities, trace.q_values):
        assert scores is None or scores.shape[1] == len(trace.action_table)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.npz", "a.h5", "a.zip"])
def test_mangled_bytes(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "cpu_seconds", lambda size: 3)
    sound, path = sound_file(name), tmp_path / name
    path.write_bytes(sound)
    assert len(read_trace(path, name).actions) == 3
    junk = st.binary(min_size=1, max_size=4) | st.sampled_from([b",", b'"', b"\n", b"-", b"e9"])
    edit = st.tuples(
        st.integers(0, len(sound)), junk, st.sampled_from(["over"] * 6 + ["in", "cut"])
    )

    @settings(seeded, max_examples=4 if format_of(name).fragile else 100)  # a process each
    @given(st.lists(edit, min_size=1, max_size=3))
    def check(edits):
        data = bytearray(sound)
        for at, new, how in edits:
            data[at : {"over": at + len(new), "in": at, "cut": None}[how]] = new
        path.write_bytes(data)
        read_or_refuse(path, name)

    check()


NAMES = (
    "y obs obs.a episode env step reward value done terminated prob_0 prob_1 q_0 q_a action_name"
)
CELLS = ["0", "1", "1", "-1", "0.5", "1e99", "1e-320", "a", "True", "", "[1 2]", "[]", "'=1"]


def test_arbitrary_tables(tmp_path):
    @settings(seeded, max_examples=200)
    @given(st.data())
    def check(data):
        action = data.draw(st.sampled_from([["action"], ["action_0", "action_1"]]))
        names = ["x", *action, *data.draw(st.lists(st.sampled_from(NAMES.split()), max_size=3))]
        choices = [
            data.draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=2)) for _ in names
        ]
        rows = data.draw(st.lists(st.tuples(*map(st.sampled_from, choices)), max_size=5))
        (tmp_path / "a.csv").write_text("\n".join(map(",".join, [names, *rows])))
        read_or_refuse(tmp_path / "a.csv", "a.csv")

    check()
