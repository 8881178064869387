"""What columns mean. CSV stands in for every format here, since all take the same path."""

import numpy as np
import pytest

from policylens_server.errors import (
    CorruptDataError,
    InvalidInputError,
    LimitError,
    PreconditionError,
)
from policylens_server.traces import stored
from policylens_server.traces.align import align
from policylens_server.traces.read import read_states
from policylens_server.traces.trace import Action, Ending, Feature

GOES_ON, TERMINATED, TRUNCATED = Ending


def names(items):
    return [item.name for item in items]


def table(header, *columns):
    rows = (",".join(map(str, row)) for row in zip(*columns, strict=True))
    return "\n".join([header, *rows])


def test_every_column_reaches_its_place(read):
    trace = read(
        "episode,step,x,y,action,reward,value,prob_1,prob_0,prob_2,terminated,truncated\n"
        "0,0,0.5,7,1,-1,3,0.75,0.25,0,0,0\n"
        "0,1,1.5,8,0,2,4,0,1,0,1,0\n"
        "1,0,2.5,9,1,0,5,0.5,0,0.5,0,1\n"
    )
    assert trace.features == (Feature("x"), Feature("y"))
    assert trace.states.tolist() == [[0.5, 7], [1.5, 8], [2.5, 9]]
    assert trace.action_table == (Action(0, "0"), Action(1, "1"), Action(2, "2"))
    assert trace.actions.tolist() == [1, 0, 1]
    assert trace.rewards.tolist() == [-1, 2, 0]
    assert trace.values.tolist() == [3, 4, 5]
    assert trace.probabilities.tolist() == [[0.25, 0.75, 0], [1, 0, 0], [0, 0.5, 0.5]]
    assert trace.endings.tolist() == [GOES_ON, TERMINATED, TRUNCATED]
    assert trace.notes == ()


def test_features_and_an_action_are_enough(read):
    trace = read("x,action\n1,5\n2,-1\n3,5\n")
    assert trace.action_table == (Action(-1, "-1"), Action(5, "5"))
    assert trace.actions.tolist() == [1, 0, 1]
    assert trace.endings.tolist() == [GOES_ON, GOES_ON, TRUNCATED]
    assert trace.rewards is trace.values is trace.probabilities is trace.q_values is None
    assert "one episode" in trace.notes[0]


def test_q_values_give_the_value(read):
    assert read("x,action,q_0,q_1\n1,0,3,2\n2,1,-5,-4\n").values.tolist() == [3, -4]


def test_what_follows_from_the_action_is_not_a_feature(read):
    trace = read(
        "x,next_piece,t,action,step,next_x,log_prob,prob,return,episode,episode_id,index\n"
        "1,2,3,0,0,4,5,6,7,0,8,9\n"
    )
    assert names(trace.features) == ["x", "next_piece", "t"]
    assert "'next_x', 'log_prob', 'prob', 'return', 'episode_id', 'index'" in trace.notes[0]


def test_columns_can_be_mapped(read):
    text = "run,a,b,value,move,action,gain,over,cut,p.0,p.1\n7,1,2,3,1,0,9,1,0,0,1\n"
    roles = {"episode": "run", "action": "move", "reward": "gain", "probabilities": "p"}
    roles |= {"terminated": "over", "truncated": "cut"}
    trace = read(text, ignore=("a",), **roles)
    assert (names(trace.features), trace.values.tolist()) == (["b"], [3])
    assert (trace.actions.tolist(), trace.rewards.tolist()) == ([1], [9])
    assert (trace.endings.tolist(), trace.probabilities.tolist()) == ([TERMINATED], [[0, 1]])
    trace = read(text, features=("value", "A"), feature_names=("card", "first"), **roles)
    assert (names(trace.features), trace.states.tolist()) == (["card", "first"], [[3, 1]])
    assert trace.values is None


def test_categories_and_named_actions(read):
    text = "sky,room,wet,action,q_wait,q_turn_left,q_jump\n"
    text += "sun,10,True,Turn left,1,2,3\nrain,9,FALSE,wait,6,5,4"
    trace = read(text, categorical=("room",))
    assert trace.features == (
        Feature("sky", ("rain", "sun")),
        Feature("room", ("9", "10")),
        Feature("wet"),
    )
    assert trace.states.tolist() == [[1, 1, 1], [0, 0, 0]]
    assert names(trace.action_table) == ["wait", "Turn left", "jump"]
    assert trace.actions.tolist() == [1, 0]
    assert trace.q_values.tolist() == [[1, 2, 3], [6, 5, 4]]


def test_an_action_of_several_parts(read):
    trace = read("x,action_0,action_1\n1,2,0\n2,0,1\n3,2,0\n")
    assert (names(trace.action_table), trace.actions.tolist()) == (["(0, 1)", "(2, 0)"], [1, 0, 1])


def test_continuous_actions_fall_into_named_ranges(read):
    torque = np.linspace(-1.5, 1.5, 101)  # its 1st and 99th centiles are ±1.47
    trace = read(table("x,action", torque, torque))
    assert names(trace.action_table) == [
        "action below -0.49",
        "action -0.49 to 0.49",
        "action 0.49 or more",
    ]
    assert np.bincount(trace.actions).tolist() == [34, 33, 34]
    assert "cutting action at -0.49 and 0.49" in " ".join(trace.notes)
    halves = read(table("x,action", torque, torque), action_ranges=2)
    assert names(halves.action_table) == ["action below 0", "action 0 or more"]


def test_amounts_are_cut_where_the_steps_are(read):
    torque = [*np.linspace(-0.15, 0.15, 90), -2, -2, -2, 2, 2, 2]
    trace = read(table("x,action", torque, torque))
    assert trace.action_ranges.cuts == ((-0.05, 0.05),)
    at_the_limit = [*[-2] * 60, *np.linspace(0, 1, 40)]
    trace = read(table("x,action", at_the_limit, at_the_limit))
    assert np.bincount(trace.actions).tolist() == [60, 20, 20]


def test_only_the_liveliest_parts_of_a_wide_action_are_cut(read):
    parts = np.random.default_rng(0).uniform(-1, 1, (5, 200)) * [[1], [9], [2], [8], [7]]
    trace = read(table("x,action_0,action_1,action_2,action_3,action_4", range(200), *parts))
    assert len(trace.action_table) == 27
    assert "not cut: 'action_0', 'action_2'" in " ".join(trace.notes)
    step = np.argmax((parts[1] < -4) & (abs(parts[3]) < 2) & (parts[4] > 4))
    first, second, third = trace.action_table[trace.actions[step]].name.split(", ")
    assert first.startswith("action_1 below") and " to " in second and third.endswith("or more")


def test_a_few_fractions_are_a_choice(read):
    trace = read(table("x,action", range(9), [0.5, -0.5, 0] * 3))
    assert names(trace.action_table) == ["-0.5", "0", "0.5"]


@pytest.mark.parametrize(
    ("header", "columns", "order", "endings"),
    [
        ("episode", [["b", "b", "a", "a"]], [0, 1, 2, 3], "-U-U"),
        ("episode,terminated", [[0, 1, 0, 1], [0, 0, 1, 0]], [0, 2, 1, 3], "-T-U"),
        ("env,done", [[0, 1, 0, 1], [1, 0, 0, 1]], [0, 2, 1, 3], "TU-T"),
        ("env,episode", [[0, 1, 0, 1], [0, 0, 0, 1]], [0, 2, 1, 3], "-UUU"),
        ("episode,step", [[0, 1, 0, 1], [1, 1, 0, 0]], [2, 0, 3, 1], "-U-U"),  # sorted by hand
        ("episode,step", [[0, 0, 0, 0], [0, 1, 0, 1]], [0, 1, 2, 3], "-U-U"),  # two files joined
        ("step", [[0, 0, 1, 0]], [0, 1, 2, 3], "U-UU"),
        ("step", [[0, 1, 5, 6]], [0, 1, 2, 3], "-U-U"),  # rows filtered out
        ("step", [[0, 4, 8, 12]], [0, 1, 2, 3], "---U"),  # counting frames
        ("terminals,timeouts", [[0, 1, 0, 1], [1, 0, 0, 1]], [0, 1, 2, 3], "UT-T"),
        ("done,truncated", [[1, 1, 0, 0], [0, 1, 0, 0]], [0, 1, 2, 3], "TU-U"),
        ("done,terminated", [["yes", "Yes", "no", "no"], [0, 1, 0, 0]], [0, 1, 2, 3], "UT-U"),
        ("episode_starts", [[1, 0, 0, 1]], [0, 1, 2, 3], "--UU"),
        ("eps_id", [[2**60, 2**60, 2**60 + 1, 2**60 + 1]], [0, 1, 2, 3], "-U-U"),
    ],
)
def test_no_transition_crosses_the_end_of_an_episode(read, header, columns, order, endings):
    rows = range(4)
    trace = read(table(f"x,action,reward,{header}", rows, rows, rows, *columns))
    assert trace.states[:, 0].tolist() == trace.actions.tolist() == trace.rewards.tolist() == order
    assert "".join("-TU"[ending] for ending in trace.endings) == endings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2", "there is no action column; the columns are 'x', 'y'"),
        ("action,reward\n1,2", "no column left to describe the state"),
        ("x,action\n", "trace.csv: it has no steps"),
        ("x,x,action\n1,2,0", "2 columns are named 'x'"),
        ("x,action\n1,0\nnan,0", "row 3, column 'x': the cell is empty or NaN"),
        ("x,action\n1,0\n,0", "row 3, column 'x': the cell is empty or NaN"),
        ("x,action\n-inf,0", "row 2, column 'x': the number is infinite"),
        ("x,action\n1e300,0", "row 2, column 'x': 1e+300 is beyond the limit"),
        ("x,action\n1,0\noops,0", "row 3, column 'x': 'oops' is not a number"),
        ("x,action\n12%,0\n14%,0", "row 2, column 'x': '12%' is not a number"),
        ("x,action\ntensor(0.5),0", "row 2, column 'x': 'tensor(0.5)' is not a number"),
        ("x,action\nsun,0\nN/A,0", "row 3, column 'x': 'N/A' marks a missing value"),
        ("x,action\n1,left\n2,left\n3,Left", "row 4, column 'action': 'Left' is written in more"),
        ("x,action\n1,a b\n2,a\xa0b\n3,a b", "row 3, column 'action'"),
        ("x,action\n1,0\n2,left", "row 3, column 'action': 'left' is not a number"),
        ("x,action,done\n1,0,2", "row 2, column 'done': 2 is neither true (1) nor false (0)"),
        ("x,action,t\n1,0,0.5", "row 2, column 't': 0.5 is not a whole number"),
        ("x,action,step\n1,0,0\n1,0,0\n1,0,1\n1,0,1", "row 5, column 'step': step 1 comes twice"),
        ("x,action,prob_0,prob_1\n1,0,.5,.5\n1,2,.5,.5", "row 3: action '2' has no column"),
        ("x,action,prob_0,prob_1\n1,0,-2.3,-0.1", "row 2: the probabilities"),
        ("x,action,prob_rain,prob_snow\n1,0,.5,.5", "cannot tell which action"),
        ("x,action,action_name\n1,0,a\n1,0,b", "row 3, column 'action_name'"),
        ("x,action,dones,is_last\n1,0,0,0", "more than one column could be the done"),
    ],
)
def test_a_bad_table_is_refused_by_cause_and_place(refusal, text, message):
    assert message in refusal(text)


def test_a_bad_mapping_is_refused(refusal):
    assert "no column 'gain' (given as `reward`)" in refusal("x,action\n1,0", reward="gain")
    assert "2 names for 1 features" in refusal("x,action\n1,0", feature_names=("a", "b"))
    assert "from 2 to 32" in refusal("x,action\n1,0", action_ranges=1)


def test_too_many_actions_or_categories_say_what_to_do(refusal):
    rows = range(300)
    assert "action_ranges" in refusal(table("x,action", rows, rows), kind=LimitError)
    words = [f"id{row}" for row in rows]
    assert "`ignore`" in refusal(table("x,action", words, [0] * 300), kind=LimitError)


def test_states_are_matched_by_name(tmp_path):
    features = [Feature("top speed"), Feature("sky", ("rain", "sun")), Feature("room", ("9", "A"))]
    path = tmp_path / "states"
    path.write_text("note,Sky,room,Top_Speed\n,sun,9.0,1.5\n\nodd,fog,7,2\n")
    assert read_states(path, "s.csv", features).tolist() == [[1.5, 1, 0], [2, -1, -1]]
    with pytest.raises(InvalidInputError, match=r"s\.csv: there is no column 'y'"):
        read_states(path, "s.csv", [Feature("y")])


def test_a_second_trace_takes_the_terms_of_the_first(read):
    first = read("x,sky,action\n1,rain,left\n2,sun,right\n")
    second = align(read("sky,x,action\nsun,5,right\nfog,6,jump\n"), first)
    assert second.states.tolist() == [[5, 1], [6, -1]]
    assert names(second.action_table) == ["left", "right", "jump"]
    assert second.actions.tolist() == [1, 2]
    with pytest.raises(InvalidInputError, match="no feature 'sky'"):
        align(read("x,action\n1,left\n"), first)

    named = read("x,action,action_name\n1,0,left\n1,2,right\n")
    second = align(read("x,action\n1,2\n1,1\n"), named)
    assert [second.action_table[i] for i in second.actions] == [Action(2, "right"), Action(1, "1")]


def test_a_second_trace_takes_the_ranges_of_the_first(read):
    wide, narrow = np.linspace(-1.5, 1.5, 101), np.linspace(0.5, 0.9, 101)
    first, second = (read(table("x,action", a, a)) for a in (wide, narrow))
    assert set(second.actions) == {0, 1, 2}
    assert set(align(second, first).actions) == {2}


@pytest.mark.parametrize(
    "text", ["é,action,q_0,q_1,reward\nsun,0,1,2,3\nrain,1,4,5,6", "x,action\n1,.1\n2,.2\n3,.7"]
)
def test_a_stored_trace_comes_back_the_same(read, text):
    trace = read(text)
    np.testing.assert_equal(vars(stored.from_bytes(stored.to_bytes(trace))), vars(trace))


def test_a_damaged_or_later_stored_trace_is_refused(read, monkeypatch):
    trace = read("x,action\n1,0")
    with pytest.raises(CorruptDataError):
        stored.from_bytes(stored.to_bytes(trace)[:-30])
    with monkeypatch.context() as patch:
        patch.setattr(stored, "FORMAT_VERSION", 2)
        later = stored.to_bytes(trace)
    with pytest.raises(PreconditionError, match="format 2"):
        stored.from_bytes(later)
