"""The reports, in Chromium and Firefox, on a laptop and on a phone."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from analysis.made_up import awkward_summary
from harness import eventually
from selenium.webdriver import Keys
from selenium.webdriver.support.color import Color

from policylens._summary import read_summary
from policylens.episodes import frames_at, record_episodes, write_report
from policylens_cli.play import SAMPLES
from policylens_server.analysis.caps.locate import locate

pytestmark = pytest.mark.ci
LANDER = SAMPLES / "lunarlander-ppo.csv"
STEPS, LOST = 400, 364  # this game loses a point at that step


@pytest.fixture(scope="module")
def pong(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pong")
    trace = folder / "trace.csv"
    played = record_episodes(client, client.get_model("pong@2"), trace, max_steps=STEPS)
    report = shutil.move(write_report(client, played, folder), tmp_path_factory.mktemp("alone"))
    summary = read_summary(folder / "graph.json")
    names = {action.number: action.name for action in summary.actions}
    return SimpleNamespace(
        usual=[names[node.action] for node in summary.nodes],
        report=f"file://{report}",
        graph=folder / "graph.html",
        steps=list(played.first_episode),
        nodes=client.locate(folder / "graph.json", trace).nodes,
        frames={row: frames[-1] for row, frames in frames_at(client, trace, [63, 64, STEPS - 1])},
    )


@pytest.fixture(scope="module")
def lander(client, tmp_path_factory):
    folder, spec = tmp_path_factory.mktemp("lander"), SAMPLES / "lunarlander.yaml"
    client.import_policy(LANDER.with_suffix(".onnx"), "lander", states=LANDER, predicates=spec)
    client.write_episode_page("lander", LANDER, 40, folder / "episode.html")
    report = client.reliance("lander", decisions=100)
    (folder / "reliance.html").write_bytes(client.render_reliance(report))
    client.diagnose(LANDER, failed="reward < -3").save(folder / "diagnosis.html")
    summary = client.summarize(LANDER, predicates=spec, nodes=12)
    summary.save(folder / "graph.html")
    (folder / "awkward.html").write_bytes(client.render_summary(awkward_summary(), "html"))
    return SimpleNamespace(folder=folder, summary=summary.message)


def go_to(browser, step):
    script = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"
    browser.run(script, browser.find("#step"), step)
    browser.find("#count", f"step {step} ")


def test_an_episode_shows_each_exact_frame_with_its_votes_and_node(browser, pong):
    browser.open(pong.report)
    browser.click("#marks")
    read = """const copy = new OffscreenCanvas(160, 210).getContext("2d");
        copy.imageSmoothingEnabled = false;
        copy.drawImage(document.querySelector(".screen canvas"), 0, 0, 160, 210);
        return copy.getImageData(0, 0, 160, 210).data.join()"""
    for step, frame in pong.frames.items():
        go_to(browser, step)
        shown = np.array(browser.run(read).split(","), np.uint8).reshape(210, 160, 4)
        assert (shown[..., :3] == frame).all()
        reasons = pong.steps[step].explanation.reasons
        assert f"{browser.text('.action')} {browser.text('.sentence')}" == reasons.sentence
        votes = [float(cell.text.replace("−", "-")) for cell in browser.all("td.margin")]
        assert votes == pytest.approx([*reasons.concept_margins, reasons.bias_margin], abs=0.06)
        assert browser.find(f"#graph0-node-{pong.nodes[step]}[aria-current]")
        if browser.size == "laptop":
            assert browser.on_screen("g[aria-current]") and browser.on_screen(".jumps p:last-child")
        name = browser.text(".action")
        assert bool(browser.all(".departure")) == (name != pong.usual[pong.nodes[step]])
    point = next(row for row, step in enumerate(pong.steps) if step.reward)
    go_to(browser, point)
    assert browser.text("#count").endswith(f"score 0 → {pong.steps[point].reward:g}")
    browser.check_layout()


def test_an_episode_moves_by_buttons_keys_setbacks_and_nodes(browser, pong):
    browser.open(pong.report)
    browser.click("#setbacks button", "Lost a point")
    browser.find("#remarks", f"Lost a point at step {LOST}.")
    step = int(browser.text("#count").split()[1])
    assert LOST - 15 < step < LOST  # the ball is about to pass the paddle
    browser.click("#forward")
    browser.find("#count", f"step {step + 1} ")
    browser.press(Keys.LEFT, Keys.LEFT)
    browser.find("#count", f"step {step - 1} ")

    node = next(node for node in pong.nodes[step:] if node != pong.nodes[step - 1])
    browser.click(f"#graph0-node-{node}")
    browser.find("#count", f"step {pong.nodes.index(node, step)} ")
    before = browser.text("#count")
    browser.click("#play")
    eventually(lambda: browser.text("#count") != before)


def test_a_node_has_large_frames_and_their_key(browser, pong):
    browser.open(pong.graph)
    browser.click("g[role=button]")
    eventually(lambda: browser.find(".frames .large img").size["height"] > 280)
    assert browser.text("article .key").split() == ["Player", "Ball", "Opponent"]
    assert "episodes end" not in browser.text("aside")  # they all end alike


def test_a_low_node_shows_its_details_and_stays_chosen_at_another_size(browser, lander):
    summary = lander.summary
    browser.open(lander.folder / "graph.html")
    browser.check_layout()
    lowest = max(browser.all("g[role=button]"), key=lambda box: box.location["y"])
    node = summary.nodes[int(lowest.get_attribute("id").rpartition("-")[2])]
    browser.click(f"#{lowest.get_attribute('id')}")
    assert browser.text("article h2") == node.label and browser.text("article code") == node.rule
    assert browser.on_screen("article h2") and browser.on_screen("g[aria-pressed=true]")

    browser.run("arguments[0].focus()", browser.find("#size"))
    browser.press(Keys.LEFT * 4)
    count = int(browser.text("#size-text").split()[0])
    (size,) = [size for size in summary.sizes if size.node_count == count < len(summary.nodes)]
    smaller = type(summary)(features=summary.features, nodes=size.nodes, tree=size.tree)
    (home,), _ = locate(smaller, np.array([node.typical_steps[0].state]))
    assert browser.text("article h2") == size.nodes[home].label
    browser.press(Keys.RIGHT * 4)
    assert browser.text("article h2") == node.label


def test_awkward_names_stay_text_and_the_keyboard_reaches_each(browser, lander):
    browser.open(lander.folder / "awkward.html")
    assert browser.text("h1").startswith("</title><script>") and not browser.all("img")
    for node in awkward_summary().nodes:
        browser.run("arguments[0].focus()", browser.find(f"#size6-node-{node.id}"))
        browser.press(Keys.ENTER)
        assert browser.text("article h2") == node.label
        outline = browser.find(f"#size6-node-{node.id} > path")
        assert outline.value_of_css_property("stroke-width") == "5px"


def test_a_recorded_episode_steps_through_its_rows(browser, lander):
    browser.open(lander.folder / "episode.html")
    browser.find("#sentence", "it is falling fast (y_velocity -0.981)")
    assert len(browser.all("tbody tr")) == 8 + 1
    browser.click("#forward")
    browser.press(Keys.RIGHT)
    browser.find("#count", "row 42")
    browser.check_layout()


def test_every_page_fits_and_follows_the_theme(browser, lander):
    for page, words in [("reliance", "y_velocity"), ("diagnosis", "Where in the policy")]:
        browser.open(lander.folder / f"{page}.html")
        assert words in browser.text("main")
        browser.check_layout()
        paper = browser.find("body").value_of_css_property("background-color")
        assert (Color.from_string(paper).red < 50) == (browser.driver.name == "firefox")
