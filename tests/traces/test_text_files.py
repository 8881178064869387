"""CSV, TSV and JSON Lines as people really save them."""

import gzip

import pytest

from policylens_server.errors import LimitError

CLEAN = "x,y,action\n0.5,-1250.5,1\n2,0.125,0\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# " + CLEAN.replace(",", " "),
        "Run 7, state and action,\n\n" + CLEAN,
        CLEAN.replace("\n", "\n\n,,\n  \n# a comment\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("action", "Action").replace("-", "−"),
        '"x","y","action"\n"0,5","-1250,5","1"\n"2","0,125","0"\n',
        ",x,y,action\n0,0.5,-1250.5,1.0\n1,2,1.25E-1,0.0\n",
        "Unnamed: 0,x,y,action\n0,+0.5,-1250.5,1\n1,2,.125,0\n",
    ],
)
def test_each_way_to_save_a_table_gives_the_same_trace(read, text):
    trace = read(text)
    assert [feature.name for feature in trace.features] == ["x", "y"]
    assert trace.states.tolist() == [[0.5, -1250.5], [2, 0.125]]
    assert trace.actions.tolist() == [1, 0]


def test_lists_in_cells_as_python_prints_them(read):
    trace = read('obs,action\n"[np.float32(0.5), np.int64(2)]",[go]\n"(-1, True)",[turn left]\n')
    assert trace.states.tolist() == [[0.5, 2], [-1, 1]]
    assert [action.name for action in trace.action_table] == ["[go]", "[turn left]"]


def test_gzip(read):
    assert read(gzip.compress(CLEAN.encode()), "TRACE.CSV.GZ").actions.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A title\n\nx,action\n1,0\n\n# note\n,\nnan,0\n", "row 8, column 'x'"),
        ("x,action\n" + "1.000000000,0\n\n" * 100_000 + "?,0\n", "row 200002, column 'x'"),
        ("\nx,action\n1,0\n\n1,5,0\n", "row 5 has 3 cell(s), but the header in row 2 has 2"),
        ("x;action\n1,234;0\n", "'1,234' is not a number"),
        ("x;y;action\n1.234;0,5;0\n", "column 'x' has points in its numbers"),
        ("x,,action\n1,2,0\n", "column 2 has cells but no name"),
        ('x,action,info\n1,0,"a\n2,1,b\n', "row 2: a quotation mark is opened and not closed"),
        ("obs,action\n[1 2],0\n[1 2 3],0\n", "has a list of 3 at row 3, but of 2 at row 2"),
        ("obs,action\n[1 ... 9],0\n", "'obs' holds lists that were printed with ... for"),
        ("x,action,reward\n1,0,(1)\n", "'(1)' is not a number"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"x,action\n" + b"a,0\n" * 60 + b"caf\xe9,0\n", "not UTF-8"),
        ("\n\n", "it is empty"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_csv_is_refused_at_the_row_that_the_user_sees(refusal, text, message):
    assert message in refusal(text)


def test_json_lines_with_lists_and_objects(read):
    trace = read(
        '{"obs": {"at": [1, 2], "sky": "sun"}, "action": 1, "probs": [0, 1], "info": {"a": [[]]}}\n'
        "\n"
        '{"action": 0, "probs": [0.5, 0.5], "obs": {"sky": "rain", "at": ["3", 4.5]}, "hp": 3}\n',
        "trace.jsonl",
    )
    assert [feature.name for feature in trace.features] == ["at_0", "at_1", "sky"]
    assert trace.states.tolist() == [[1, 2, 1], [3, 4.5, 0]]
    assert trace.probabilities.tolist() == [[0, 1], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('{"x": NaN, "action": 0}', "line 10001, column 'x': the cell is empty or NaN"),
        ('{"action": 0}', "line 10001, column 'x': the cell is empty or NaN"),
        ('{"x": "far", "action": 0}', "line 10001, column 'x': 'far' is not a number"),
        ('{"x": [1], "action": 0}', "line 10001, column 'x': the cell is empty or NaN"),
        ('{"x": 1, "action": 0,}', "line 10001: trailing comma"),
        ("[1, 0]", "line 10001: each line must be one JSON object"),
    ],
)
def test_bad_json_lines_are_refused_by_line(refusal, last, message):
    assert message in refusal('{"x": 1, "action": 0}\n\n' * 5000 + last, "trace.jsonl")


def test_limits_of_text(refusal):
    wide = "action," + ",".join(f"x{i}" for i in range(2000))
    assert "2,000 columns" in refusal(wide, kind=LimitError)
    assert "200 characters" in refusal("x" * 201 + ",action\n1,0", kind=LimitError)
    assert "row 1 is longer" in refusal("x" * 2**21, kind=LimitError)
    unclosed = 'x,action\n1,0\n"' + "1,0\n" * 10**6
    assert "a row after row 2 is over" in refusal(unclosed, kind=LimitError)
    assert "line 1 is over" in refusal(" " * 2**21, "trace.jsonl", kind=LimitError)
    deep = '{"x": ' + "[" * 20 + "1" + "]" * 20 + "}"
    assert "nested more than 8" in refusal(deep, "trace.jsonl", kind=LimitError)
    sparse = "".join(f'{{"x{i}": 1}}\n' for i in range(2001))
    assert "2,000 columns" in refusal(sparse, "trace.jsonl", kind=LimitError)
