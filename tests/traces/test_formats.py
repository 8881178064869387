"""Files as pandas, pyarrow, NumPy, h5py and Minari write them."""

import gzip
import pickle
import shutil
import subprocess
import sys
import zipfile

import gymnasium as gym
import h5py
import minari
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from minari.data_collector import EpisodeBuffer

from policylens_server.errors import LimitError
from policylens_server.traces import direct, isolated, limits
from policylens_server.traces.read import read_states
from policylens_server.traces.trace import Feature

pytestmark = pytest.mark.usefixtures("in_this_process")

STATES = np.array([[0.5, -1], [1.5, 2], [2.5, 30], [3.5, 4], [4.5, 5]], np.float32)
ACTIONS = [1, 0, 2, 2, 0]
REWARDS = [0.0, 1.0, -1.0, 0.5, 2.0]
TERMINATED = np.array([0, 1, 0, 0, 0], bool)
TRUNCATED = np.array([0, 0, 0, 1, 0], bool)
REST = {"action": ACTIONS, "reward": REWARDS, "terminated": TERMINATED, "truncated": TRUNCATED}

PANDAS_WRITERS = {
    "trace.csv": pd.DataFrame.to_csv,
    "trace.csv.gz": pd.DataFrame.to_csv,
    "trace.tsv": lambda frame, path: frame.to_csv(path, sep="\t"),
    "trace.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=2),
    "trace.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


@pytest.fixture
def in_this_process(monkeypatch):
    """A child process for each of these files is slow; test_isolated.py covers that way in."""
    monkeypatch.setattr(isolated, "convert", isolated.convert_here)
    monkeypatch.setattr(isolated, "read_states", direct.read_states)


def check(trace, names):
    assert [feature.name for feature in trace.features] == names
    assert trace.states.tolist() == STATES.tolist()
    assert [trace.action_table[action].number for action in trace.actions] == ACTIONS
    assert trace.rewards.tolist() == REWARDS
    assert trace.endings.tolist() == [0, 1, 0, 2, 2]


@pytest.mark.parametrize("name", PANDAS_WRITERS)
@pytest.mark.parametrize(
    ("states", "names"),
    [
        ({"x": STATES[:, 0], "y": STATES[:, 1]}, ["x", "y"]),
        ({"observation": list(STATES)}, ["obs_0", "obs_1"]),
        ({"state": STATES.tolist()}, ["obs_0", "obs_1"]),
        ({"ball": [tuple(state) for state in STATES.tolist()]}, ["ball_0", "ball_1"]),
    ],
)
def test_pandas(read, tmp_path, name, states, names):
    path = tmp_path / name
    PANDAS_WRITERS[name](pd.DataFrame(states | REST, index=[9, 3, 4, 8, 1]), path)
    trace = read(path)
    check(trace, names)
    assert read_states(path, name, trace.features[::-1]).tolist() == STATES[:, ::-1].tolist()


def test_parquet_structs_tensors_and_categories(read, refusal, tmp_path):
    path = tmp_path / "trace.parquet"
    pq.write_table(pa.table({"obs": [{"x": x, "y": y} for x, y in STATES.tolist()]} | REST), path)
    check(read(path), ["x", "y"])
    check(read(path, features=("x", "obs.y")), ["x", "y"])
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(STATES)
    pq.write_table(pa.table({"obs": tensors} | REST), path)
    check(read(path), ["obs_0", "obs_1"])

    sky = pd.Categorical(["sun", "rain", "sun"], categories=["sun", "fog", "rain"])
    frame = pd.DataFrame({"sky": sky, "action": ["b", "a", "a"], "when": pd.Timestamp(0)})
    frame.to_parquet(path, row_group_size=2)
    assert "column 'when' holds 'timestamp" in refusal(path, features=("sky", "when"))
    trace = read(path, ignore=("when",))
    assert trace.features == (Feature("sky", ("rain", "sun")),)
    assert (trace.states.tolist(), trace.actions.tolist()) == ([[1], [0], [1]], [1, 0, 0])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, None], "index 1, column 'x': the cell is empty"),
        ([True, None], "index 1, column 'x': the cell is empty"),
        (["a", None], "index 1, column 'x': the cell is empty"),
        ([[1, 2], [3, None]], "index 1, column 'x_1': the cell is empty"),
        ([[1, 2], None], "has a list of 0 at index 1"),
        ([{"a": 1}, None], "index 1, column 'x.a': the cell is empty"),
    ],
)
def test_parquet_nulls(refusal, tmp_path, cells, message):
    pq.write_table(pa.table({"x": cells, "action": [0, 1]}), path := tmp_path / "trace.parquet")
    assert message in refusal(path)


def test_npz(read, tmp_path):
    path = tmp_path / "trace.npz"
    names = {"feature_names": ["x", "value"], "action_names": ["left", "stay", "right"]}
    extras = {"next_observations": STATES, "seed": 3, "losses": np.zeros(2)}
    np.savez_compressed(path, observations=np.asfortranarray(STATES), **names, **extras, **REST)
    check(trace := read(path), ["x", "value"])
    assert [action.name for action in trace.action_table] == ["left", "stay", "right"]
    assert read(path, features=("value",)).states.tolist() == STATES[:, 1:].tolist()

    np.savez(path, obs=STATES.astype(">f8"), **{k: np.array(v)[:, None] for k, v in REST.items()})
    check(read(path), ["obs_0", "obs_1"])
    np.savez(path, pd.DataFrame({"x": STATES[:, 0], "y": STATES[:, 1]} | REST).to_records())
    check(read(path), ["x", "y"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"obs": np.zeros((6, 2))}, "'obs' has 6 rows, but there are 5 steps"),
        ({"obs": STATES, "rewards": np.zeros(4)}, "'rewards' has 4 rows"),
        ({"obs": STATES, "rewards": np.zeros((5, 3))}, "the reward must be one value a step"),
        ({"obs": np.zeros((5, 4, 2)), "actions": np.zeros((5, 4))}, "environments were stacked"),
        ({"obs": np.zeros((5, 84, 84), np.uint8)}, "not pixels"),
        ({"obs": STATES, "feature_names": ["x"]}, "1 feature_names for 2 values"),
        ({"obs": STATES, "action_names": ["a", "b"]}, "none for action 2"),
        ({"obs": np.where(STATES == 30, np.nan, STATES)}, "index 2, column 'obs_1'"),
        ({"obs": STATES.astype(complex)}, "neither numbers nor text"),
    ],
)
def test_bad_arrays(refusal, tmp_path, arrays, message):
    np.savez(path := tmp_path / "trace.npz", **{"actions": ACTIONS} | arrays)
    assert message in refusal(path)


def test_pickles_are_refused_and_never_run(refusal, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    np.savez(path := tmp_path / "trace.npz", obs=np.array([Trap()]), actions=[0])
    assert "'obs' holds pickled Python objects" in refusal(path)
    assert "np.savez" in refusal(pickle.dumps(Trap()), "trace.pkl")
    assert "cannot be read as NPZ" in refusal(pickle.dumps(Trap()), "trace.npz")
    assert not (tmp_path / "ran").exists()


def test_d4rl(read, tmp_path):
    with h5py.File(path := tmp_path / "trace.hdf5", "w") as file:
        file.create_dataset("observations", data=STATES, compression="gzip")
        file.update(actions=ACTIONS, rewards=REWARDS, terminals=TERMINATED, timeouts=TRUNCATED)
        file.update(
            {"next_observations": STATES, "infos/qpos": STATES, "infos/goal": list("ababé")}
        )
        file.update({"metadata/algorithm": "SAC", "metadata/policy/fc0/weight": np.zeros((3, 2))})
    check(read(path), ["obs_0", "obs_1"])
    assert read(path, features=("infos.goal",)).features[0].categories == ("a", "b", "é")


@pytest.mark.parametrize("way", ["external link", "soft link", "raw file", "virtual"])
def test_hdf5_cannot_reach_other_files(refusal, tmp_path, way):
    other = str(tmp_path / "other.h5")
    with h5py.File(other, "w") as file:
        file["secret"] = STATES
    with h5py.File(path := tmp_path / "trace.h5", "w") as file:
        file["actions"] = ACTIONS
        if way == "external link":
            file["obs"] = h5py.ExternalLink(other, "secret")
        elif way == "soft link":
            file["obs"] = h5py.SoftLink("/group/link")
            file["group/link"] = h5py.ExternalLink(other, "secret")
        elif way == "raw file":
            file.create_dataset("obs", (5, 2), "u1", external=[(other, 0, 10)])
        else:
            layout = h5py.VirtualLayout((5, 2), "f4")
            layout[:] = h5py.VirtualSource(other, "secret", (5, 2))
            file.create_virtual_dataset("obs", layout)
    assert "'obs' is a link to data held elsewhere" in refusal(path)


def test_bombs_are_refused_from_what_they_declare(refusal, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "trace.npz", "w") as archive:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
        with archive.open("actions.npy", "w") as file:
            np.lib.format.write_array_header_1_0(file, header)
    assert "10,000,000 steps" in refusal(path, kind=LimitError)

    with h5py.File(path := tmp_path / "trace.h5", "w") as file:
        file.create_dataset("actions", (10**6,), "i1")
        file.create_dataset("obs", (10**6, 1000), "f8", compression="gzip")
    assert "150,000,000 cells" in refusal(path, kind=LimitError)
    with h5py.File(path, "w") as file:
        file.create_dataset("actions", (5,), "i1", maxshape=(None,), chunks=(3 * 10**9,))
    assert "bytes once unpacked" in refusal(path, kind=LimitError)
    with h5py.File(path, "w") as file:
        file["loop"] = file["/"]
    assert "nested more than 8" in refusal(path, kind=LimitError)

    pq.write_table(pa.table({"action": pa.nulls(10**7 + 1)}), path := tmp_path / "trace.parquet")
    assert "10,000,000 steps" in refusal(path, kind=LimitError)


def test_bombs_are_refused_as_they_unpack(refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100_000)
    assert "once unpacked" in refusal(gzip.compress(bytes(10**6)), "a.csv.gz", kind=LimitError)
    np.savez_compressed(path := tmp_path / "trace.npz", actions=np.zeros(10**5))
    assert "once unpacked" in refusal(path, kind=LimitError)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("actions.npy", b"")
    assert "not compressed as NumPy" in refusal(path)
    with zipfile.ZipFile(path := tmp_path / "set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/main_data.hdf5", bytes(10**6))
    assert "once unpacked" in refusal(path, kind=LimitError)


def minari_folder(tmp_path, monkeypatch, data_format, space, observe):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [
        EpisodeBuffer(
            observations=observe(np.vstack([STATES[rows], np.float32([[99, 99]])])),
            actions=ACTIONS[rows],
            rewards=REWARDS[rows],
            terminations=list(TERMINATED[rows]),
            truncations=list(TRUNCATED[rows]),
            infos={"lives": np.ones(len(ACTIONS[rows]) + 1)},
        )
        for rows in [slice(0, 2), slice(2, 4), slice(4, 5)]
    ]
    spaces = {"observation_space": space, "action_space": gym.spaces.Discrete(3)}
    minari.create_dataset_from_buffers("agent-v0", episodes, data_format=data_format, **spaces)
    return tmp_path / "agent-v0"


def zipped(folder):
    return folder.with_name(shutil.make_archive(folder, "zip", folder).rpartition("/")[2])


ONE = gym.spaces.Box(-99, 99, (1,))


@pytest.mark.filterwarnings("ignore::UserWarning")  # Minari asks for an author and so on
@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize(
    ("space", "observe", "names"),
    [
        (gym.spaces.Box(-99, 99, (2,)), lambda s: s, ["obs_0", "obs_1"]),
        (gym.spaces.Tuple([ONE, ONE]), lambda s: (s[:, :1], s[:, 1:]), ["obs_0_0", "obs_1_0"]),
        (gym.spaces.Dict(x=ONE, y=ONE), lambda s: {"x": s[:, :1], "y": s[:, 1:]}, ["x_0", "y_0"]),
    ],
)
def test_minari(read, tmp_path, monkeypatch, data_format, space, observe, names):
    folder = minari_folder(tmp_path, monkeypatch, data_format, space, observe)
    check(read(zipped(folder)), names)
    if data_format == "hdf5":
        check(read(folder / "data" / "main_data.hdf5"), names)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_bad_minari_cell_is_named_by_episode(refusal, tmp_path, monkeypatch, data_format):
    space, spoil = gym.spaces.Box(-99, 99, (2,)), lambda s: np.where(s == 4, np.inf, s)
    folder = minari_folder(tmp_path, monkeypatch, data_format, space, spoil)
    assert "episode 1, step 1, column 'obs_1'" in refusal(zipped(folder))


def test_minari_episodes_keep_their_order_past_ten(read, tmp_path):
    with h5py.File(path := tmp_path / "main_data.hdf5", "w") as file:
        for i in range(12):
            file.update({f"episode_{i}/observations": [[i], [-1]], f"episode_{i}/actions": [0]})
    assert read(path).states[:, 0].tolist() == list(range(12))


def test_other_zips_are_refused(refusal, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "set.zip", "w") as archive:
        archive.writestr("trace.csv", "x,action\n1,0")
    assert "must be a Minari data set" in refusal(path)


@pytest.mark.parametrize("name", ["trace.csv", "trace.parquet"])
def test_reading_imports_only_what_the_format_needs(tmp_path, name):
    frame = pd.DataFrame({"obs": list(STATES), "sky": list("ababa"), "info": [1, 2, 3, 4, None]})
    PANDAS_WRITERS[name](frame.assign(**REST), tmp_path / name)
    program = (
        "import pathlib, sys; from policylens_server.traces.direct import *;"
        f"read_trace(pathlib.Path({name!r}), {name!r}, Columns()); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    slow = {"pandas", "h5py", "pyarrow.parquet"} & set(modules.split())
    assert slow == ({"pyarrow.parquet"} if name == "trace.parquet" else set())
