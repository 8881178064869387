"""Files in the shapes that other libraries and people's own loggers give them."""

import errno
import gzip
import json
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest

from policylens_server.errors import UnavailableError
from policylens_server.traces import isolated
from policylens_server.traces.formats import delimited, packed
from policylens_server.traces.read import read_states
from policylens_server.traces.trace import Feature, masked

LENGTHS = [35, 25] * 3  # the long episodes meet a time limit
STEPS, ENDS = sum(LENGTHS), np.cumsum(LENGTHS) - 1
RANDOM = np.random.default_rng(0)
WALKS = [RANDOM.normal(size=(n + 1, 2)).cumsum(0).astype(np.float32) for n in LENGTHS]
OBS, NEXT = np.vstack([w[:-1] for w in WALKS]), np.vstack([w[1:] for w in WALKS])
ACTIONS = RANDOM.integers(0, 2, STEPS)
TERMINALS, LAST = np.isin(range(STEPS), ENDS[1::2]), np.isin(range(STEPS), ENDS)


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(isolated, "convert", isolated.convert_here)


def check(trace):
    assert trace.states.tolist() == OBS.tolist()
    assert trace.actions.tolist() == ACTIONS.tolist()
    assert np.flatnonzero(trace.endings).tolist() == ENDS.tolist()
    assert trace.endings[ENDS].tolist() == [2, 1] * 3


def csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def names(trace):
    return [feature.name for feature in trace.features]


def hdf5(folder, **arrays):
    with h5py.File(folder / "trace.h5", "w") as file:
        file.update(arrays)
    return folder / "trace.h5"


X, LATER = OBS[:, 0], NEXT[:, 0]
ROOMS = np.array(["hall", "den", "yard"])[RANDOM.integers(0, 3, STEPS + 1)]


@pytest.mark.parametrize(
    "columns",
    [
        {"s": X, "action": ACTIONS, "sp": LATER},
        {"s": X, "sp": LATER, "action": ACTIONS},
        {"action": ACTIONS, "sp": LATER, "s": X},
        {"s": X, "action": ACTIONS, "sp": np.where(LAST, np.nan, LATER)},
        {"s": ROOMS[:-1], "action": ACTIONS, "sp": [*ROOMS[1:-1], "out"]},
        {"s": ROOMS[:-1] == "den", "action": ACTIONS, "sp": ROOMS[1:] == "den"},
    ],
)
def test_a_next_state_is_told_by_its_values(read, columns):
    trace = read(csv(**columns))
    assert names(trace) == ["s"]
    assert "next state, and not used unless named in `features`: 'sp'" in trace.notes[0]


def test_a_next_state_can_be_asked_for_and_shows_where_episodes_end(read):
    text = csv(s=X, action=ACTIONS, sp=LATER)
    assert np.flatnonzero(read(text).endings).tolist() == ENDS.tolist()
    assert names(read(text, features=("s", "sp"))) == ["s", "sp"]
    assert names(read(text, feature_names=("a", "b"))) == ["a", "b"]
    assert names(read(text, feature_names=("a",))) == ["a"]


CELL = np.arange(STEPS) % 3
RARE = RANDOM.random((2, STEPS)) < 0.02


@pytest.mark.parametrize(
    "state",
    [
        {"prev_x": X, "x": LATER},
        {"obs": np.column_stack([X, LATER]).tolist()},
        {"door": CELL == 0, "hall": CELL == 1, "yard": CELL == 2},
        {"hit": RARE[0] * 5, "fell": RARE[1] * 5},
        {"x": X, "copy": X},
    ],
)
def test_a_history_or_a_coincidence_is_no_next_state(read, state):
    trace = read(csv(**state, action=ACTIONS))
    assert trace.states.shape[1] == max(len(state), 2)
    assert np.count_nonzero(trace.endings) == 1 and len(trace.notes) == 1


def test_columns_that_may_be_either_are_kept_with_a_note(read):
    trace = read(csv(x1=X, x2=LATER, action=ACTIONS))
    assert names(trace) == ["x1", "x2"] and "next value: 'x2'" in trace.notes[0]
    stairs = np.arange(STEPS)
    assert names(read(csv(row=stairs // 2, col=(stairs + 1) // 2, action=0))) == ["row", "col"]


def test_d4rl_time_limits_that_only_the_next_observations_show(read, tmp_path):
    arrays = {"observations": OBS, "next_observations": NEXT.astype(float), "actions": ACTIONS}
    check(read(hdf5(tmp_path, **arrays, terminals=TERMINALS)))


@pytest.mark.parametrize("mark", ["timeouts", "episode"])
def test_a_terminal_flag_that_stays_on_at_the_goal(read, mark):
    episode, step = np.divmod(range(40), 10)
    marks = {"timeouts": step == 9, "episode": episode}
    at_goal = (step > 5) & (episode % 2 == 0)
    trace = read(csv(x=step, action=0, terminals=at_goal, **{mark: marks[mark]}))
    assert np.flatnonzero(trace.endings).tolist() == [9, 19, 29, 39]
    assert trace.endings[9::10].tolist() == [1, 2, 1, 2]
    assert "stays on" in trace.notes[0]


@pytest.mark.parametrize(
    ("lengths", "endings"),
    [([100, 30, 100], [2, 1, 2]), ([100, 30, 50], [1, 1, 1]), ([13, 13, 13], [1, 1, 1])],
)
def test_done_at_a_time_limit_is_no_true_end(read, lengths, endings):
    steps = np.concatenate([np.arange(length)[::-1] for length in lengths])
    trace = read(csv(x=steps, action=0, done=steps == 0))
    assert trace.endings[steps == 0].tolist() == endings


def test_true_episodes_of_one_step_stay(read):
    terminals, timeouts = [1, 1, 1, 0, 0, 1, 1, 1], [0, 0, 0, 0, 1, 0, 0, 0]
    trace = read(csv(x=range(8), action=0, terminals=terminals, timeouts=timeouts))
    assert trace.endings.tolist() == [1, 1, 1, 0, 2, 1, 1, 1]
    assert "only one step" in trace.notes[0]


@pytest.mark.parametrize(
    "arrays",
    [
        {"obs": np.zeros((30, 40)), "actions": np.zeros((30, 40))},
        {"obs": np.zeros((300, 21)), "actions": np.zeros((300, 20))},
        {"obs": np.zeros((30, 41, 2)), "actions": RANDOM.random((30, 40))},
        {"x": np.zeros((30, 40)), "actions": np.zeros((30, 40)), "rewards": np.zeros(30)},
    ],
)
def test_stacked_episodes_are_refused(refusal, tmp_path, arrays):
    np.savez(path := tmp_path / "trace.npz", **arrays)
    assert "episodes or environments were stacked" in refusal(path)


def test_an_action_of_as_many_parts_as_the_state_is_read(read, tmp_path):
    path = tmp_path / "trace.npz"
    np.savez(path, obs=np.zeros((50, 8)), actions=np.zeros((50, 8)), rewards=np.zeros(50))
    assert len(read(path).actions) == 50
    np.savez(path, obs=np.zeros((50, 4)), actions=np.zeros((50, 4)))
    assert "4 environments side by side" in " ".join(read(path).notes)


@pytest.mark.parametrize("mask", ["-1e8", "-inf", "-3.4028235e38"])
def test_masked_q_values(read, refusal, mask):
    trace = read(f"x,action,q_0,q_1,q_2\n0,0,2,-900,{mask}\n1,2,1,1,3")
    assert masked(trace.q_values).tolist() == [[False, False, True], [False] * 3]
    assert trace.values.tolist() == [2, 3]
    assert "row 2, column 'q_0': the number is inf" in refusal("x,action,q_0,q_1\n0,0,-inf,1")


def test_d3rlpy_1(read, tmp_path):
    arrays = {"observations": OBS, "actions": ACTIONS, "discrete_action": True, "version": "1.0"}
    check(read(hdf5(tmp_path, **arrays, terminals=TERMINALS * 1.0, episode_terminals=LAST * 1.0)))


@pytest.mark.parametrize("tuples", [False, True])
def test_d3rlpy_2(read, tmp_path, tuples):
    arrays = {"columns": ["observations", "actions", "terminated"], "num_episodes": 6}
    for i, (walk, actions) in enumerate(zip(WALKS, np.split(ACTIONS, ENDS + 1), strict=False)):
        parts = {"_0": walk[:-1, :1], "_1": walk[:-1, 1:]} if tuples else {"": walk[:-1]}
        arrays |= {f"observations_{i}{suffix}": part for suffix, part in parts.items()}
        arrays |= {f"actions_{i}": actions[:, None], f"terminated_{i}": i % 2 == 1}
    check(read(hdf5(tmp_path, **arrays)))


def test_imitation_rollouts_whose_infos_are_never_opened(read, refusal, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    arrays = {"obs": np.vstack(WALKS), "acts": ACTIONS, "terminal": [False, True] * 3}
    np.savez(path := tmp_path / "a.npz", **arrays, indices=ENDS[:-1] + 1, infos=[Trap()] * STEPS)
    check(read(path))
    assert "'infos' holds pickled" in refusal(path, features=("infos",))
    assert not (tmp_path / "ran").exists()
    np.savez(path, **arrays, indices=[9, 8, 7, 6, 5])
    assert "do not cut 180 steps" in refusal(path)


def rllib_batch(rows, **more):
    episode = np.repeat(range(6), LENGTHS)
    columns = {"eps_id": episode, "obs": OBS, "actions": ACTIONS, "terminateds": TERMINALS}
    return {"type": "SampleBatch", **{k: v[rows].tolist() for k, v in columns.items()}, **more}


def test_rllib_batches(read, refusal):
    def lines(*batches):
        return "\n".join(map(json.dumps, batches)), "output.json"

    first, second = rllib_batch(slice(50), new_obs="packed" * 200_000), rllib_batch(slice(50, None))
    check(read(*lines(first, second)))
    several = {"type": "MultiAgentBatch", "policy_batches": {"p": rllib_batch(slice(None))}}
    check(read(*lines(several)))
    several["policy_batches"]["q"] = first
    assert "policies 'p', 'q'" in refusal(*lines(several))
    assert "line 2: the observations are compressed" in refusal(*lines(first, second | {"obs": ""}))


@pytest.mark.parametrize("indent", [None, 2])
def test_one_array_of_records(read, indent):
    rows = zip(OBS.tolist(), ACTIONS.tolist(), TERMINALS.tolist(), LAST.tolist(), strict=True)
    keys, long = ("obs", "action", "terminated", "done"), {"info": "],[{" * 4000}
    records = [dict(zip(keys, row, strict=True)) | long for row in rows]
    check(read("\ufeff" + json.dumps(records, indent=indent) + "\n", "trace.json"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[]", "it has no steps"),
        ('[{"x": 1, "action": 0}, {"x": 1, "ac', "record 2 is cut short"),
        ('[{"x": 1, "action": 0}', "record 2 is cut short"),
        ('[{"x": 1, "action": 0}] [{"x": 1, "action": 0}]', "must be one array"),
        ("[[1, 0]]", "record 1 "),
        ('[{"x": "\\ud800", "action": 0}]', "record 1 "),
        ('[{"x": 1, "action": 0}, {"x": null, "action": 0}]', "record 2, column 'x'"),
    ],
)
def test_a_bad_array_of_records(refusal, text, message):
    assert message in refusal(text, "trace.json")


@pytest.mark.parametrize(
    "words", [["3c4d5e", "7f0e9d", "ab12cd"], ["1st", "2nd"], ["4x4", "8x8"], ["1_left", "2_up"]]
)
def test_words_may_start_with_digits(read, words):
    assert read(csv(x=words, action=0)).features == (Feature("x", tuple(words)),)


@pytest.mark.parametrize(
    "words",
    [
        *(["5kg", "7kg"], ["1.5 s", "20 ms"], ["$5", "$6"], ["2024-05-01T10:00Z"]),
        *(["1,234", "none"], ["2024-05", "2024-06"], ["0.5", "1-2"], ["1e-5", "oops"]),
    ],
)
def test_numbers_in_disguise_are_no_categories(refusal, words):
    assert "is not a number" in refusal(csv(x=words, action=0))


@pytest.mark.parametrize(
    "ranges",
    [
        ["under 18", "18-24", "25-34"],
        ["<18", "18–24", "25 to 34", "65+"],
        ["(0, 10]", "(10, 20]", "[20, inf)"],
        ["0", "1", "2", "3+"],
        ["0-5 kg", "5-10 kg", ">= 10 kg"],
        ["$10-$20", "10%-20%", "-5--1", "0.5-1.5"],
    ],
)
def test_ranges_are_categories(read, ranges):
    assert read(csv(x=ranges, action=0)).features == (Feature("x", tuple(sorted(ranges))),)


def test_both_spellings_of_an_accent_are_one(read, tmp_path):
    one, two = "\u00e9", "e\u0301"
    text = f"caf{two},action,q_{one}t{one},q_b\nth{one},{two}t{two},1,2\nth{two},{one}t{one},1,2"
    trace = read(text, features=(f"caf{one}",))
    assert trace.features == (Feature(f"caf{one}", (f"th{one}",)),)
    assert [action.name for action in trace.action_table] == [f"{one}t{one}", "b"]
    stored_before = [Feature(f"caf{two}", ("eau", f"th{two}"))]
    assert read_states(tmp_path / "upload", "a.csv", stored_before).tolist() == [[1], [1]]


def test_our_own_faults_are_not_blamed_on_the_file(read, refusal, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(packed, "tempfile", SimpleNamespace(TemporaryDirectory=full))
    assert "no room on its disk" in refusal(gzip.compress(b"x"), "a.csv.gz", kind=UnavailableError)
    monkeypatch.setattr(delimited, "_numbers", lambda text: int("a bug"))
    with pytest.raises(ValueError, match="a bug"):
        read("x,action\n1,0")
