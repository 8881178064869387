"""Several games in one trace, and the frames behind its rows."""

import csv
import json
import re

import pytest

from policylens import PolicyLensError
from policylens.episodes import frames_at, played_by, record_episodes, write_report


@pytest.fixture(scope="module")
def recording(client, tmp_path_factory):
    trace = tmp_path_factory.mktemp("played") / "trace.csv"
    model = client.get_model("assault@2")
    return record_episodes(client, model, trace, episodes=3, max_steps=40, seed=5)


def rows_of(trace):
    return list(csv.DictReader(trace.read_text().splitlines()))


def test_each_game_is_cut_short_and_only_the_first_is_kept_whole(recording):
    rows = rows_of(recording.trace)
    assert [n for n, row in enumerate(rows) if row["truncated"] == "1"] == [39, 79, 119]
    assert [row["episode"] for row in rows[::40]] == ["0", "1", "2"] and rows[0]["lives"] == "4"
    assert recording.lengths == [40] * 3 and len(recording.first_episode) == 40


def test_the_frames_of_a_row_give_its_decision_again(client, recording):
    rows, model = rows_of(recording.trace), played_by(recording.trace)
    found = dict(frames_at(client, recording.trace, [119, 0, 70, 80]))
    assert list(found) == [0, 70, 80, 119] and model == "models/assault@2"
    for row, frames in found.items():
        again = client.explain(model, frames, first=True, features=True)
        assert again.features == {name: float(rows[row][name]) for name in again.features}
        assert again.value == pytest.approx(float(rows[row]["value"]), abs=1e-3)
    with pytest.raises(PolicyLensError, match="has no row 120"):
        list(frames_at(client, recording.trace, [120]))
    assert played_by(recording.trace.with_name("other.csv")) is None


def test_the_graph_has_frames_from_every_game(client, recording):
    report = write_report(client, recording, recording.trace.parent)
    assert "The first of 3 games" in report.read_text()
    page = report.with_name("graph.html").read_text()
    pictures = json.loads(re.search(r'id="pictures"[^>]*>(.*?)</script>', page)[1])
    assert {int(row) // 40 for row in pictures} == {0, 1, 2}


def test_states_without_lives_can_still_be_located_and_compared(client, recording, tmp_path):
    rows, bare = rows_of(recording.trace), tmp_path / "bare.csv"
    with bare.open("w", newline="") as file:
        names = [name for name in rows[0] if name != "lives"]
        writer = csv.DictWriter(file, names, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    summary = client.summarize(recording.trace, nodes=3)
    assert client.locate(summary, bare) == client.locate(summary, recording.trace)
    assert client.compare(recording.trace, bare).difference == 0
