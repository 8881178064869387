"""The console, in Chromium and Firefox, on a laptop and on a phone."""

from pathlib import Path

import pytest
from harness import eventually
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from policylens.v1.training_pb2 import TrainingPlan
from policylens_cli.play import SAMPLES

pytestmark = pytest.mark.ci
ORCHARD = Path(__file__).parents[2] / "examples/orchard.py"
DROP = """const files = new DataTransfer();
for (const [name, text] of arguments[0]) files.items.add(new File([text], name));
const event = Object.assign(new Event("drop", { bubbles: true }), { dataTransfer: files });
document.body.dispatchEvent(event);"""


@pytest.fixture
def page(browser, console):
    browser.open(console)
    return browser


def drop(page, *names):
    page.run(DROP, [(name, (SAMPLES / name).read_text()) for name in names])


def ask(page, button, **fields):
    """Fills in the workbench's form, which a phone folds away."""
    page.find(".tools")
    if not page.all(".tools[open]"):
        page.click(".tools > summary")
    for name, text in fields.items():
        page.run("arguments[0].value = arguments[1]", page.find(f"[name={name}]"), text)
    page.click(".tools button", button)


def answered(page, button, **fields):
    before = page.driver.current_url
    ask(page, button, **fields)
    eventually(lambda: page.driver.current_url != before)
    page.find(".tools")


def test_models_have_their_scores_and_curves(page):
    assert "token" not in page.driver.current_url
    assert "mean of 30 games" in page.find(".model", "pong").text
    eventually(lambda: page.find(".cover[src]").get_property("naturalWidth") == 160)
    page.check_layout()
    page.click(".model h2 a", "pong")
    page.find(".curves", "Return")
    page.check_layout()


def test_a_dropped_trace_is_drawn_reworded_diagnosed_and_compared(page, client):
    other = client.upload_trace(SAMPLES / "mountaincar-dqn.csv")
    drop(page, "mountaincar-ppo.csv", "mountaincar.yaml")
    with page.inside("iframe"):
        page.find(".pane", "rolling")
    page.check_layout()

    words = "groups: [{name: way, predicates: [{text: <b>westward</b>, when: velocity < 0}]}]"
    ask(page, "Draw graph", predicates=words.replace("velocity", "speed"))
    assert "speed" in page.text(".words + .error")
    answered(page, "Draw graph", predicates=words, nodes="2")
    with page.inside("iframe"):
        page.find(".pane", "<b>westward</b>")
        assert len(page.all("g[role=button]")) == 2

    ask(page, "Diagnose", failed="retrun < 0")
    assert "retrun" in page.text(".ask:has([name=failed]) + .error")
    answered(page, "Diagnose", failed="return < -105")
    with page.inside("iframe"):
        page.find("h1", "Why it fails: mountaincar-ppo.csv")

    answered(page, "Compare", other=other.name)
    with page.inside("iframe"):
        page.find("h2", "They differ")
    page.check_layout()
    page.click("nav a", "Traces")
    page.find("#diagnoses", "mountaincar-ppo.csv")
    page.find("#comparisons", "mountaincar-dqn.csv")
    page.check_layout()


def test_an_imported_policy_shows_what_it_relies_on(page):
    page.click(".starts a", "Import")
    page.fill("[name=policy]", SAMPLES / "lunarlander-ppo.onnx")
    page.click("#import .primary")
    assert page.text(".field:has([name=states]) + .error") == "choose a file"
    page.check_layout()
    drop(page, "lunarlander-ppo.csv")
    page.click("#import .primary")
    page.click("button", "See what it relies on")
    with page.inside("iframe"):
        page.find("table", "y_velocity")


def test_an_object_is_hidden_with_a_click(page):
    page.click("[aria-label='Watch pong']")
    eventually(lambda: page.all("#objects [title*=Ball]"))
    page.press(Keys.SPACE)
    page.find("#play", "Play")
    while not page.all("#objects [title*=Ball]"):  # it may have just gone out of play
        page.click("#forward")
    page.click("#objects [title*=Ball]")
    page.find("#verdict", "Without the Ball, its first choice would")
    assert page.find("#answer tbody tr", "Ball").text.split() == ["Ball", "0.0"]
    page.check_layout()

    step = int(page.text("#count").split()[1])
    page.press(Keys.LEFT)
    page.find("#count", f"step {step - 1} ")
    assert not page.all("#answer")


def test_found_concepts_are_edited_and_trained_on_in_a_job_that_stops_and_resumes(
    page, store, tmp_path, monkeypatch
):
    monkeypatch.setenv("POLICYLENS_ENV_PACKAGES", str(ORCHARD))
    page.click("nav a", "Train")
    page.fill("[name=game]", "Orchid-v0")
    page.click("button", "Look over")
    assert "such as Orchard-v0" in page.text(".field:has([name=game]) + .error")
    (tmp_path / "a.yaml").write_text("environment: {id: Orchard-v0}\nguidance: {warm_up: 5}")
    page.fill("[name=config_file]", tmp_path / "a.yaml")
    page.click("button", "Look over")

    page.fill("[name=rename][value='yellow player']", "<b>Basket")
    Select(page.find("[aria-label$='with grey mover']")).select_by_visible_text("Drop")
    page.check_layout()
    page.click("button", "Apply changes")
    page.find(".warning", "no concept covers a grey mover")
    merged = Select(page.find("[aria-label$='with red mover']"))
    merged.select_by_visible_text("Merge into <b>Basket")
    page.click("button", "Start training")

    page.find(".figures", "policy loss")
    first = page.text("progress + p")
    eventually(lambda: page.text("progress + p") != first)
    page.check_layout()
    page.click("button", "Cancel")
    page.find(".badge", "cancelled")
    job = page.driver.current_url
    page.click("button", "Resume")
    eventually(lambda: page.driver.current_url != job)
    page.find(".curves", "Entropy")
    page.click("nav a", "Jobs")
    page.find(".jobs progress")
    page.check_layout()
    page.click(".jobs button", "Cancel")
    eventually(lambda: not page.all(".badge.running"))
    (request,) = store.glob(f"jobs/{job.rpartition('/')[2]}/*/request")
    assert TrainingPlan.FromString(request.read_bytes()).model.concepts == ["<b>Basket"]
