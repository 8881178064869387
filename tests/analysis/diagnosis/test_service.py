"""Diagnoses through a real server, of a walker with a planted flaw."""

import csv
import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
from harness import refused

from policylens.replay import replay
from policylens.v1.diagnosis_pb2 import Finding, StepView
from policylens_cli.play import SAMPLES
from policylens_server.analysis.expressions import parse
from policylens_server.analysis.messages import features_of

ICE = "<i>ice"


def walk(path, flawed=True, episodes=120):
    """A walker must jump at x = 4. On ice, in lane 2, it does not, and falls 6 steps later.

    Unless it is `flawed`, the falls are by chance. Gives the rows of the missed jumps.
    """
    rng, rows, missed = np.random.default_rng(0), [], []
    for episode in range(episodes):
        lane, ground = rng.integers(4), rng.choice([ICE, "grass", "sand"])
        falls = lane == 2 and ground == ICE if flawed else rng.random() < 0.1
        for x in range(11 if falls else 14):
            last, slips = x == (10 if falls else 13), flawed and falls and x == 4
            missed += [len(rows)] * int(slips)
            action = "jump" if x == 4 and not slips else "walk"
            wobble = round(rng.normal(0, 0.1) + (flawed and falls) * max(0, x - 7), 2)
            rows.append(
                [episode, x, lane, ground, wobble, action, int(last and not falls), int(last)]
            )
    with path.open("w", newline="") as file:
        header = ["episode", "x", "lane", "ground", "wobble", "action", "reward", "terminated"]
        csv.writer(file).writerows([header, *rows])
    return missed


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    path = tmp_path_factory.mktemp("walk") / "walk.csv"
    return path, walk(path)


@pytest.fixture(scope="module")
def diagnosis(client, walked):
    return client.diagnose(walked[0])


def test_the_cause_comes_first_and_its_words_are_true(diagnosis, walked):
    cause, missed = diagnosis.findings[0], walked[1]
    assert cause.role == Finding.ROLE_LIKELY_CAUSE and cause.first_rows == missed
    assert cause.label == f"x is 4, lane is 2, ground is {ICE} → walk"
    assert cause.account.startswith(
        f"In {len(missed)} of {len(missed)} failed episodes, and 0 of {120 - len(missed)} others, "
        "the agent chose walk"
    )
    assert cause.account.endswith("Failure came about 6 steps later.")
    assert cause.cost == 1 and cause.cost_account.endswith(f": {len(missed)} in all.")
    assert "good episodes chose jump (100%)" in cause.contrast
    holds = parse(cause.rule, features_of(diagnosis.features))
    states = np.array([[m.step.state, m.good_step.state] for m in cause.examples])
    assert holds(states[:, 0]).all() and not holds(states[:, 1]).any()


def test_what_comes_just_before_the_fall_is_no_cause(diagnosis):
    assert all(finding.role != Finding.ROLE_LIKELY_CAUSE for finding in diagnosis.findings[1:])


def test_the_graph_marks_where_the_cause_lies(diagnosis):
    cause = diagnosis.findings[0]
    node = diagnosis.graph.nodes[cause.node]
    assert parse(node.rule, features_of(diagnosis.features))(
        np.array([cause.examples[0].step.state])
    )
    risk = diagnosis.node_risks[cause.node]
    assert risk.failure_likely and (risk.failed_count, risk.good_count) == (cause.failed_count, 0)
    assert sum(risk.failure_likely for risk in diagnosis.node_risks) < len(diagnosis.node_risks) / 2


def test_no_label_has_a_double_negative(client, walked, tmp_path):
    (tmp_path / "words.yaml").write_text(
        "groups: [{predicates: [{text: not at the gap or in the air, when: x != 4}]}]"
    )
    found = client.diagnose(walked[0], predicates=tmp_path / "words.yaml")
    assert found.findings[0].first_rows == walked[1]
    labels = [each.label for each in (*found.findings, *found.graph.nodes)]
    assert not [label for label in labels if re.search(r"not \([^)]*\bnot\b", label)]
    assert found.graph.nodes[found.findings[0].node].label == found.findings[0].situation


def test_episodes_are_judged_against_a_baseline(client, tmp_path):
    rows = [f"{day % 5},{-10 * day},0,{-10 * day - 4 * (day % 5 == 3)},1\n" for day in range(50)]
    (tmp_path / "days.csv").write_text("shift,idle,action,reward,truncated\n" + "".join(rows))
    first = client.diagnose(tmp_path / "days.csv", baseline="idle").findings[0]
    assert (first.label, first.cost) == ("shift is 3", 4)
    with refused("INVALID_ARGUMENT", "the baseline must be among the features"):
        client.start_diagnosis(tmp_path / "days.csv", baseline="idel")


def test_the_page_shows_votes_and_keeps_the_users_text_as_text(diagnosis):
    row = diagnosis.findings[0].examples[0].step.row
    view = StepView(sentence="<b>why", votes={"<u>lane": 1.5})
    page = diagnosis.render("html", {row: view}).decode()
    assert "&lt;b&gt;why" in page and "+1.50" in page and "Finding 1: likely cause" in page
    assert not re.search("<i>|<u>|<b>why|<script", page)
    with refused("INVALID_ARGUMENT", "not a PNG"):
        diagnosis.render("html", {row: StepView(picture=b"GIF89a")})


class Walk:
    """The walker's world, for a replay. Its actions are numbered as the trace's turn out to be."""

    action_space = SimpleNamespace(n=2)

    def __init__(self, jump):
        self.jump = jump

    def reset(self, seed):
        self.state, self.jumped = [0, seed % 4, ICE, 0.0], False
        return self.state, {}

    def step(self, action):
        self.jumped |= self.state[0] == 4 and action == self.jump
        self.state = [self.state[0] + 1, *self.state[1:]]
        ends = self.state[0] == 14
        return self.state, ends and self.jumped, ends, False, {}


def test_a_replay_with_the_good_episodes_action_changes_the_outcome(diagnosis):
    (jump,) = [action.number for action in diagnosis.actions if action.name == "jump"]

    def flawed(state):
        return jump if state[0] == 4 and state[1] != 2 else 1 - jump

    found = replay(diagnosis, Walk(jump), flawed, describe=list, episodes=3)
    assert (found.played, found.returns, found.changed_returns) == (11, [0] * 3, [1] * 3)
    assert "3 did better and 0 worse" in str(found)


def test_failures_by_chance_have_no_finding(client, tmp_path):
    walk(tmp_path / "luck.csv", flawed=False)
    found = client.diagnose(tmp_path / "luck.csv")
    assert found.failed_count > 5 and not found.findings
    assert "Nothing holds up" in found.render("html").decode()


@pytest.mark.parametrize(
    ("rows", "failed", "verdict"),
    [
        ("1,0,1,1\n", "", "Nothing failed"),
        ("1,0,1,1\n" * 3, "terminated", "Everything failed"),
        ("1,0,1,1\n1,0,0,1\n", "return < 1", "Nothing holds up"),
        ("1e99,0,1e99,1\n-1e99,1,0,0\n5,0,-1e99,1\n", "return < 1", "Nothing holds up"),
    ],
)
def test_a_trace_with_too_little_says_so(client, tmp_path, rows, failed, verdict):
    (tmp_path / "few.csv").write_text("x,action,reward,terminated\n" + rows)
    assert client.diagnose(tmp_path / "few.csv", failed=failed).verdict.startswith(verdict)


def test_a_bad_definition_is_refused_at_once_and_nothing_is_kept(client, walked):
    before = len(client.list_traces())
    with refused("INVALID_ARGUMENT", "no feature 'score'"):
        client.start_diagnosis(walked[0], failed="score < 0")
    assert len(client.list_traces()) == before


def test_diagnoses_are_listed_and_deleted(client, diagnosis):
    (listed,) = [each for each in client.list_diagnoses() if each.name == diagnosis.name]
    assert listed.findings[0].label == diagnosis.findings[0].label and not listed.graph.nodes
    name = client.diagnose(diagnosis.trace, failed="length > 99").name
    client.delete_diagnosis(name)
    with refused("NOT_FOUND", "diagnosis"):
        client.get_diagnosis(name)


def test_the_command_prints_json_in_the_users_words(command, walked, tmp_path):
    (tmp_path / "words.yaml").write_text(
        "groups: [{predicates: [{text: at the gap, when: x == 4}]}]"
    )
    arguments = "--failed", "return < 1", "--predicates", "words.yaml", "--out", "report.html"
    first = json.loads(command("diagnose", walked[0], *arguments, "--json"))["findings"][0]
    assert first["firstRows"] == walked[1] and "at the gap" in first["label"]
    assert "at the gap" in (tmp_path / "report.html").read_text()


@pytest.mark.ci
def test_a_pixel_agents_page_has_frames_and_votes(command, tmp_path):
    command("play", "pong@2", "--max-steps", 1400, "--out", ".")
    won = "--failed", "reward > 0"  # it loses too few points to tell why
    found = json.loads(command("diagnose", "trace.csv", *won, "--out", "why.html", "--json"))
    assert "ball" in found["findings"][0]["label"]
    page = (tmp_path / "why.html").read_text()
    assert len(re.findall(r'alt="[^"]+ rather than [^"]+" src="data:image/png', page)) >= 6


@pytest.mark.ci
def test_an_imported_policys_page_has_its_votes(client, command, tmp_path):
    trace = SAMPLES / "lunarlander-ppo.csv"
    client.import_policy(trace.with_suffix(".onnx"), "lander", states=trace)
    command("diagnose", trace, "--failed", "reward < -3", "--model", "lander", "--out", "why.html")
    page = (tmp_path / "why.html").read_text()
    assert "rather than" in page and re.search(r"<span>y_velocity</span><b>[+-]\d", page)
    assert "nobody" in command.fails("diagnose", trace, "--model", "nobody")
