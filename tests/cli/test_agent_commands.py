"""The commands for agents, as a user runs them."""

import csv
import io
import json

import av
import numpy as np
import pytest
from footage import footage, png, rally
from harness import Command
from PIL import Image
from pytest import approx

pytestmark = pytest.mark.ci


@pytest.fixture
def frames(tmp_path):
    for name, frame in zip(["a.png", "b.png"], rally(), strict=True):
        (tmp_path / name).write_bytes(png(frame))
    return "a.png", "b.png", "--first"


def test_explain_prints_what_the_sdk_gives(command, client, frames, tmp_path):
    expected = client.explain("pong", rally(), first=True, reasons=True)
    assert command("explain", "pong", *frames).startswith(expected.sentence)
    printed = json.loads(command("explain", "pong", *frames, "--json", "--out", "overlay.png"))
    assert printed["action"] == expected.action
    assert (np.array(printed["votes"]) == expected.votes).all()
    assert Image.open(tmp_path / "overlay.png").size == (820, 630)
    assert "Ball  " not in command("explain", "pong", *frames, "--hide", "Ball")


def test_bad_input_is_one_line_that_names_the_cause(command, frames, tmp_path):
    (tmp_path / "cut.png").write_bytes(png(footage()[0])[:80])
    assert "cut.png: not a PNG, or a corrupt one" in command.fails(
        "explain", "pong", "a.png", "cut.png", "--first"
    )
    assert "but got 1: give more, add --first" in command.fails("explain", "pong", "a.png")
    assert "lost.png: No such file" in command.fails("explain", "pong", "lost.png")
    assert "no model 'pung'" in command.fails("evaluate", "pung")
    assert "unknown environment 'chess'" in command.fails("train", "chess")
    gone = f"unix:{tmp_path}/gone"
    assert "cannot reach" in command.fails("models", "list", "--server", gone)


def test_evaluate_reports_whole_games(command):
    result = json.loads(command("evaluate", "pong", "--episodes", "2", "--seed", "7", "--json"))
    assert len(result["scores"]) == 2 and all(5 < score <= 21 for score in result["scores"])
    assert (result["mean"], result["std"]) == approx(
        (np.mean(result["scores"]), np.std(result["scores"]))
    )


def test_frames_are_varied_and_never_overwritten(command, tmp_path):
    command("frames", "carnival", "--out", "frames", "--count", "5")
    saved = [np.asarray(Image.open(path)) for path in (tmp_path / "frames").iterdir()]
    assert len({frame.tobytes() for frame in saved}) == 5 and saved[0].shape == (214, 160, 3)
    assert "holds frames already" in command.fails("frames", "pong", "--out", "frames")


def test_a_download_keeps_each_file_that_it_replaces(command, tmp_path):
    for mine in ("first", "second"):
        (tmp_path / "config.yaml").write_text(mine)
        command("models", "download", "pong", "--file", "config.yaml")
    kept = [(tmp_path / f"config.yaml.{suffix}").read_text() for suffix in ("bak", "bak2")]
    assert kept == ["first", "second"] and "Ball" in (tmp_path / "config.yaml").read_text()


def test_a_curve_is_plotted_and_read_by_tensorboard(command, client, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    last = list(csv.DictReader(io.StringIO(client.curve("pong").decode())))[-1]
    assert command("curve", "pong").splitlines()[-1].split()[0] == f"{int(last['steps']):,}"
    command("curve", "pong", "--out", "curve.svg", "--tensorboard", "runs")
    assert (tmp_path / "curve.svg").read_text().count("<polyline") == 4
    event = EventAccumulator(str(tmp_path / "runs")).Reload().Scalars("return")[-1]
    assert (event.step, event.value) == approx((int(last["steps"]), float(last["return"])))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The folder that the demo wrote, with no server running."""
    folder = tmp_path_factory.mktemp("demo")
    assert Command(folder)("demo", "--out", "out") == f"{folder / 'out' / 'report.html'}\n"
    return folder / "out"


def test_the_demo_has_a_frame_of_video_and_a_row_of_trace_for_each_step(demo):
    rows = list(csv.DictReader((demo / "trace.csv").read_text().splitlines()))
    with av.open(demo / "episode.mp4") as video:
        assert video.streams.video[0].frames == len(rows)
    assert sum(float(row["reward"]) for row in rows) >= 10 and rows[-1]["terminated"] == "1"
    graph = json.loads((demo / "graph.json").read_text())
    labels = [node["label"] for node in graph["nodes"]]
    assert len(set(labels)) == len(labels) > 2 and any("ball" in label for label in labels)
    assert graph["fidelity"]["graph"] > graph["fidelity"]["commonestAction"]
    assert "MountainCar" in (demo / "report.html").read_text()
    assert "it is falling fast (y_velocity -0.981)" in (demo / "lander.html").read_text()
    assert "<code>y_velocity</code> look swapped" in (demo / "miswired.html").read_text()
