"""The console, in Chromium and Firefox, on a laptop and on a phone."""

import pytest
from harness import eventually
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select
from web.driving import ORCHARD, QUICK_ORCHARD, answered, ask, drop, leaving, only, value

from policylens.v1.training_pb2 import TrainingPlan
from policylens_cli.play import SAMPLES

pytestmark = pytest.mark.ci


def test_models_have_their_scores_and_curves(page):
    assert "token" not in page.driver.current_url
    assert "mean of 100 games" in page.find(".model", "pong").text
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


def test_an_object_is_hidden_with_a_click(page):
    page.click("[aria-label='Watch pong']")
    eventually(lambda: page.all("#objects [title*=Ball]"))
    page.press(Keys.SPACE)
    page.find("#play", "Play")
    while not page.all("#objects [title*=Ball]"):  # it may have just gone out of play
        page.click("#forward")
    assert page.on_screen(".screen") and page.on_screen("#actual .votes")
    page.click("#objects [title*=Ball]")
    page.find("#verdict", "Without the Ball, its first choice would")
    assert page.find("#answer tbody tr", "Ball").text.split() == ["Ball", "0.0"]
    page.check_layout()

    step = int(page.text("#count").split()[1])
    page.press(Keys.LEFT)
    page.find("#count", f"step {step - 1} ")
    assert not page.all("#answer")


@only("chromium-phone", "firefox-laptop")
def test_odd_columns_are_mended_and_a_findings_moment_is_opened(page, client, tmp_path):
    _, *rows = (SAMPLES / "taxi-flawed.csv").read_text().splitlines()
    (odd := tmp_path / f"{page.size}.csv").write_text(
        "\n".join([f"row,col,passenger,{page.size},move,pay,over,late", *rows])
    )
    before = client.list_traces()
    drop(page, odd)
    assert page.text(".error").endswith("there is no action column: mark one as the action")
    assert client.list_traces() == before
    page.check_layout()
    Select(page.find("[name=role-4]")).select_by_visible_text("the action")
    with leaving(page):
        page.click("button", "Store it")

    with page.inside("iframe"):  # a drop on a report is taken too
        drop(page, "taxi.yaml")
    eventually(lambda: "passenger aboard" in value(page, "predicates"))
    page.run("window.confirm = () => (document.title = 'asked') && false")
    ask(page, "Suggest some")
    eventually(lambda: page.driver.title == "asked")
    assert "passenger aboard" in value(page, "predicates")

    assert "reward: none" in page.text(".tools")
    page.click(".tools a", "Change")
    for column, role in [(5, "the reward"), (6, "a true end"), (7, "a time limit")]:
        Select(page.find(f"[name=role-{column}]")).select_by_visible_text(role)
    with leaving(page):
        page.click("button", "Read it again")
    page.check_layout()
    page.fill("[name=predicates]", "actions: [south, north, east, west, pick up, drop off]")
    with leaving(page):
        page.fill("[name=failed]", "truncated" + Keys.ENTER)

    with page.inside("iframe"):
        row = page.find("[data-moment]").get_attribute("data-moment")
        page.click("[data-moment] button")
    (step,) = [
        s
        for s in client.read_steps(client.list_traces()[-1].name, int(row)).steps
        if s.row == int(row)
    ]
    page.find("h1", f"Episode {step.episode}, step {step.step}")
    page.find("#count", f"step {step.step}")
    page.press(Keys.RIGHT)
    page.find("#steps [aria-selected=true]", f"as at {step.step} north")
    page.check_layout()


@only("chromium-laptop", "firefox-phone")
def test_an_imported_policy_is_stepped_through_and_shows_what_it_relies_on(page, client):
    client.upload_trace(SAMPLES / "lunarlander-dqn.csv")
    client.upload_trace(SAMPLES / "cartpole-dqn.csv")
    page.click(".starts a", "Import")
    page.fill("[name=policy]", SAMPLES / "lunarlander-ppo.onnx")
    page.click("#import .primary")
    assert page.text(".field:has([name=states]) + .error") == "choose a file"
    page.check_layout()
    drop(page, "cartpole-ppo.csv", on="[name=states]")
    page.click("#import .primary")
    page.find(".field:has([name=states]) + .error", "the trace has 4 features")
    drop(page, "lunarlander-ppo.csv", "lunarlander.yaml")
    eventually(lambda: value(page, "predicates").endswith("lunarlander.yaml"))
    page.fill("[name=name]", "My Lander" + Keys.ENTER)
    page.find(".field:has([name=name]) + .error", "such as my-lander")
    page.fill("[name=name]", "my-lander" + Keys.ENTER)

    page.find("#understood p")
    page.check_layout()
    offered = [option.text for option in Select(page.find("[action$=episode] select")).options]
    assert offered[0] == "lunarlander-ppo.csv" and all("lunarlander" in text for text in offered)
    page.fill("[name=row]", "40" + Keys.ENTER)
    with page.inside("iframe"):
        page.find("#count", "row 40")
    eventually(lambda: page.run("return document.activeElement.tagName") == "IFRAME")
    page.press(Keys.RIGHT)
    with page.inside("iframe"):
        page.find("#count", "row 41")
    assert page.on_screen("#save")
    page.click(".framed a", "my-lander")
    page.click("button", "See what it relies on")
    with page.inside("iframe"):
        page.find("table", "y_velocity")


@only("firefox-laptop")
def test_a_robots_policy_votes_by_its_terms_and_one_can_be_opened(page, client):
    page.click(".starts a", "Import")
    page.click("summary", "groups")
    files = {"policy": "policy.onnx", "states": "simulation.csv", "terms": "deploy.yaml"}
    for field, file in files.items():
        page.fill(f"[name={field}]", SAMPLES / "arm" / file)
    page.fill("[name=name]", "arm")
    page.fill("[name=open]", "legs" + Keys.ENTER)
    page.find(".field:has([name=open]) + .error", "there is no group 'legs'")
    page.fill("[name=open]", "joint positions" + Keys.ENTER)
    assert "--" not in page.text("#understood")
    assert {"elbow_angle", "joint velocities"} <= {*client.get_model("arm").concepts}


@only("chromium-phone", "firefox-laptop")
def test_found_concepts_are_edited_and_trained_on_in_a_job_that_stops_and_resumes(
    page, store, tmp_path, monkeypatch
):
    monkeypatch.setenv("POLICYLENS_ENV_PACKAGES", str(ORCHARD))
    page.click("nav a", "Train")
    page.fill("[name=game]", "Orchid-v0")
    page.click("button", "Start training at once")
    refusal = page.text(".field:has([name=game]) + .error")
    assert "such as Orchard-v0" in refusal and "--" not in refusal
    (config := tmp_path / "a.yaml").write_text(QUICK_ORCHARD)
    drop(page, config)
    eventually(lambda: value(page, "config_file"))
    page.click("button", "Look over")
    page.click(".waiting button", "Cancel")
    eventually(lambda: not page.all("[aria-busy]"))
    assert not page.all(".error")
    page.click("button", "Look over")

    page.fill("[name^=name-][value='yellow player']", "<b>Basket")
    Select(page.find("[aria-label$='with grey mover']")).select_by_visible_text("Drop")
    page.check_layout()
    page.click("button", "Apply changes")
    page.find(".warning", "no concept covers a grey mover")
    merged = Select(page.find("[aria-label$='with red mover']"))
    merged.select_by_visible_text("Merge into <b>Basket")
    page.fill("[name=name]", "pong" + Keys.ENTER)
    page.find(".field:has([name=name]) + .error", "pick another name")
    page.fill("[name=name]", "picker" + Keys.ENTER)

    page.find(".figures", "policy loss")
    first = page.text("progress + p")
    eventually(lambda: page.text("progress + p") != first)
    page.check_layout()
    page.click("button", "Cancel")
    page.find(".badge", "cancelled")
    job = page.driver.current_url.rpartition("/")[2]
    with leaving(page):
        page.click("button", "Resume")
    page.find(".curves", "Entropy")
    page.click("nav a", "Jobs")
    page.find(".jobs progress")
    page.check_layout()
    assert "Resumed: see that job" in page.text(f"[id$='{job}']")
    entry = page.find(".jobs li:has(progress)").get_attribute("id")
    page.run("arguments[0].focus()", page.find(".jobs button", "Cancel"))
    page.press(Keys.ENTER)
    eventually(lambda: not page.all(".badge.running"))
    assert page.run("return document.activeElement.closest('li').id") == entry
    (request,) = store.glob(f"jobs/{job}/*/request")
    assert TrainingPlan.FromString(request.read_bytes()).model.concepts == ["<b>Basket"]
