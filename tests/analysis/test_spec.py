import textwrap

import numpy as np
import pytest
from analysis.made_up import corner_trace, make_spec, make_trace

from policylens_server.analysis.caps.suggest_spec import suggest_spec
from policylens_server.analysis.caps.summarize import summarize
from policylens_server.analysis.predicates import check_spec, compile_groups
from policylens_server.analysis.spec import MAX_GROUPS, read_spec, write_spec
from policylens_server.configs.library import config_text, parse_config
from policylens_server.errors import InvalidInputError, LimitError

TEXT = """\
actions: [no, on]
groups:
  - name: place
    predicates:
      - {text: à gauche, when: x < 0}
      - text: 007
        when: x >= 0  # a comment
"""


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("text", "Text").replace("[no, on]", "{1: on, 0: no}").encode(),
    ],
)
def test_reads_every_scalar_as_text(data):
    expected = make_spec({"à gauche": "x < 0", "007": "x >= 0"}, actions={0: "no", 1: "on"})
    expected.groups[0].name = "place"
    assert read_spec(data) == expected
    assert read_spec(write_spec(expected).encode()) == expected


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("à gauche", "left, fast", "line 5: .* not 'fast'; quote text that holds a comma"),
        ("when: x >= 0", "text: again", "line 7: 'text' is given twice"),
        ("when: x >= 0", "when: ! x", "line 7: YAML reads ! as a tag"),
        ("when: x >= 0", "when: !x y", "line 7: YAML reads ! as a tag"),
        (", when: x < 0", "", "line 5: 'when' is missing"),
        ("groups", "predicates", "line 2: expected 'actions', 'features' and 'groups'"),
        ("      - text", "\t- text", "not YAML at line 6"),
        ("007", "À Gauche", "two predicates are called"),
        ("[no, on]", "{left: 0}", "line 1: give each action's number"),
        ("[no, on]", "[" * 3000, "nested too deeply"),
        (TEXT, "# nothing", "empty"),
    ],
)
def test_refuses_with_the_line(old, new, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read_spec(TEXT.replace(old, new).encode())


def config_with(spec):
    head = "environment: {id: ALE/Pong-v5}\nconcepts: [{name: Ball}]\npredicates:\n"
    return parse_config(head + textwrap.indent(spec, "  "))


def test_a_config_holds_a_spec_by_the_same_rules():
    config = config_with(TEXT)
    assert config.predicates == read_spec(TEXT.encode())
    assert parse_config(config_text(config)) == config
    groups = [f"- predicates: [{{text: t{n}, when: x}}]\n" for n in range(MAX_GROUPS + 1)]
    assert len(config_with("groups:\n" + "".join(groups[1:])).predicates.groups) == MAX_GROUPS
    with pytest.raises(InvalidInputError, match="line 5: this list has more than 64"):
        config_with("groups:\n" + "".join(groups))
    with pytest.raises(InvalidInputError, match="line 8: 'when' is missing"):
        config_with(TEXT.replace(", when: x < 0", ""))


def test_aliases_cannot_multiply_a_spec():
    many = "groups: [&g {predicates: [&p {text: a, when: b}" + ", *p" * 500 + "]}" + ", *g" * 60
    with pytest.raises(LimitError):
        read_spec(f"{many}]".encode())


def test_an_error_names_its_predicate():
    with pytest.raises(InvalidInputError, match="predicate 'fast': there is no feature 'speed'"):
        compile_groups(make_spec({"fast": "speed > 1"}), corner_trace().features)


def test_check_finds_what_is_never_true_uncovered_or_covered_twice():
    trace = make_trace({"x": [0, 1, 2, 3, 4, 5]}, [0] * 6, length=3)
    spec = make_spec({"low": "x < 2", "near": "1 <= x < 4", "huge": "x > 9"})
    (group,) = check_spec(spec, trace).groups
    assert [p.step_count for p in group.predicates] == [2, 3, 0]
    assert (group.uncovered_count, group.overlap_count) == (2, 1)
    assert [(s.episode, s.step, s.state[0]) for s in group.uncovered_steps] == [
        (1, 1, 4),
        (1, 2, 5),
    ]


def test_the_starter_spec_covers_each_step_once_and_loses_nothing():
    rng = np.random.default_rng(0)
    x, suit = rng.normal(size=600), rng.choice(["it's", 'a "b"', "c"], 600)
    columns = {"x y": x, "x_y": x, "class": suit, "flag": x > 1, "still": x * 0}
    trace = make_trace(columns, (x > 0.3) + (suit == "c") * 2)
    spec = read_spec(write_spec(suggest_spec(trace)).encode())
    groups = check_spec(spec, trace).groups
    assert len(groups) == 4
    assert all(not g.uncovered_count and not g.overlap_count for g in groups)
    assert summarize(trace, spec).fidelity.labels > 0.99
