import json
import re

import pytest
from harness import Command


def test_a_summary_file_places_states_with_another_store(tmp_path, drive, spec):
    alone = Command(tmp_path, POLICYLENS_STORE=str(tmp_path / "first"))
    outputs = [f"--out=graph.{kind}" for kind in ("json", "svg", "png", "html")]
    result = alone.run("summarize", drive(), "--predicates", spec, "--nodes", 3, *outputs)
    assert result.returncode == 0, result.stderr
    assert "the light is red" in result.stdout
    assert "Never true in this trace: 'the light is blue'" in result.stdout
    assert "wrote graph.png" in result.stderr
    assert "warning" not in result.stderr.lower()
    assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")
    summary = json.loads((tmp_path / "graph.json").read_text())
    assert [node["id"] for node in summary["nodes"]] == [0, 1, 2]
    assert all(node["label"] and node["critical"] is False for node in summary["nodes"])
    assert sum(edge["count"] for edge in summary["edges"]) == 400

    elsewhere = Command(tmp_path, POLICYLENS_STORE=str(tmp_path / "second"))
    header, *rows = elsewhere("locate", "graph.json", drive("new.csv", seed=1)).splitlines()
    taken = [row.split(",")[-1] for row in (tmp_path / "new.csv").read_text().splitlines()[1:]]
    assert header == "node,action"
    assert [row.split(",")[1] for row in rows] == taken


def test_a_starter_spec_can_be_stored_and_used_by_name(command, drive):
    trace = command("traces", "upload", drive(), "--column", "features=speed, light").strip()
    command("predicates", trace, "--out", "starter.yaml")
    name = command("specs", "upload", "starter.yaml").strip()
    summary = json.loads(command("summarize", trace, "--predicates", name, "--json"))
    assert "light is red" in [node["label"] for node in summary["nodes"]]
    assert summary["name"] in command("summaries", "list")
    assert "exists" in command.fails("predicates", trace, "--out", "starter.yaml")


def test_check_names_dead_predicates_and_uncovered_steps(command, drive, spec):
    lines = command("predicates", drive(), "--check", spec).splitlines()
    assert [line for line in lines if "never true" in line and "blue" in line]
    assert [line for line in lines if line.startswith("speed") and "uncovered: episode 0" in line]


def test_a_part_that_the_actions_lack_is_refused_in_a_line(command, drive):
    assert "no part 'firing'" in command.fails("summarize", drive(), "--part", "firing")


def test_compare_speaks_in_the_specs_words(command, drive, spec):
    a, b = drive("a.csv", steps=1000), drive("b.csv", seed=1, limit=100, steps=1000)
    printed = command("compare", a, b, "--predicates", spec, "--failed", "length > 0")
    heading, differences = printed.split("\n\n")[:2]
    assert re.search(r"^B: (\d+) episodes of \d+ steps.*, \1 failed \(100%\)\.$", heading, re.M)
    assert re.sub(r" \(\d+ steps\)", "", differences).splitlines() == [
        "They differ:",
        "  fast, the light is green",
        "    A takes brake (100%) where B takes drive (100%).",
        "    A: brake 100%, drive 0%",
        "    B: brake 0%, drive 100%",
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["summarize", "missing.csv"], "missing.csv: No such file"),
        (["summarize", "drive.csv", "--out", "graph.pdf"], "must end in"),
        (["summarize", "drive.txt", "--out", "./drive.txt"], "would overwrite"),
        (["summarize", "drive.csv", "--column", "reward"], "ROLE=NAME"),
        (["summarize", "drive.csv", "--predicates", "drive.csv"], "predicate spec, line 1"),
        (["locate", "drive.csv", "drive.csv"], "not a summary's JSON"),
    ],
)
def test_a_mistake_gets_one_line(command, drive, arguments, cause):
    drive()
    assert cause in command.fails(*arguments)
