"""`policylens ui` itself: stopped and started again, and in front of a server with keys."""

import pytest
from harness import eventually, serving
from selenium.webdriver import Keys
from web.driving import (
    ORCHARD,
    QUICK_ORCHARD,
    answered,
    drop,
    leaving,
    only,
    open_console,
    ui,
    value,
)

import policylens
from policylens_cli.play import SAMPLES

pytestmark = pytest.mark.ci
WORDS = "# mine\ngroups: [{name: way, predicates: [{text: westward, when: velocity < 0}]}]"


@only("chromium-laptop")
def test_what_was_typed_and_made_outlasts_the_console(browser, tmp_path):
    page, settings = browser, {"store": tmp_path / "store", "env_packages": ORCHARD}
    with ui(**settings) as address:
        for sample in ("mountaincar-dqn", "cartpole-dqn", "mountaincar-ppo"):
            page.open(address.replace("/?", "/traces?"))
            with leaving(page):
                page.click(".samples button", sample)
        other = page.run("return document.querySelector('[name=other] :last-child').value")
        answered(page, "Diagnose", failed="return < -105")
        answered(page, "Compare", other=other)
        answered(page, "Draw graph", predicates=WORDS, nodes="3")
        page.click(".rename summary")
        page.fill("[name=title]", "In my <words>" + Keys.ENTER)
        page.find(".framed b", "In my <words>")

        page.click("nav a", "Train")
        (config := tmp_path / "a.yaml").write_text(QUICK_ORCHARD)
        page.fill("[name=config_file]", config)
        page.click("button", "Look over")
        page.fill("[name=name-0]", "🍎")
        page.fill("[name=name-1]", "🍌")
        page.click("button", "Start training")
        page.find(".figures", "policy loss")

    with ui(**settings) as address:  # on another port, so the browser has kept nothing
        page.open(address.replace("/?", "/traces?"))
        page.click("#traces a", "mountaincar-ppo.csv")
        page.find("#columns")
        page.find("#diagnoses a"), page.find("#comparisons a", "mountaincar-dqn.csv")
        with leaving(page):
            page.click("#summaries a", "In my <words>")
        asked = [value(page, name) for name in ("predicates", "nodes", "failed", "other")]
        assert asked == [WORDS, "3", "return < -105", other]
        with page.inside("iframe"):
            page.run("arguments[0].focus()", page.find("#size"))
            page.press(Keys.HOME, Keys.RIGHT)
        eventually(lambda: value(page, "nodes") == "2")
        page.open(page.find("#save").get_attribute("href").replace("?save", "?report"))
        page.find("#size-text", "2 nodes")

        page.open(address.replace("/?", "/train?"))
        with leaving(page):
            page.click("#found a", "Orchard-v0")
        assert [value(page, "name-0"), value(page, "name-1")] == ["🍎", "🍌"]
        page.click("nav a", "Jobs")
        page.click(".jobs li:has(.running) a", "Orchard-v0")
        page.find(".card", "taken up again")


@only("firefox-laptop")
def test_a_miswired_lander_is_checked(page, client):
    good = SAMPLES / "lunarlander-ppo.csv"
    client.import_policy(good.with_suffix(".onnx"), "wired", states=good, quiet=True)
    page.click("nav a", "Traces")
    with leaving(page):
        page.click(".samples button", "lunarlander-miswired")
    assert client.get_trace(value(page, "good")).display_name == good.name
    answered(page, "Check wiring", model="models/wired@1")
    assert value(page, "model") == "models/wired@1"
    with page.inside("iframe"):
        page.find("body", "obs[2:4] = obs[[3, 2]]")
    page.click(".tools a", "its reports")
    page.find("#checks", "x_velocity and y_velocity look swapped")


@only("firefox-phone")
def test_a_key_has_what_its_scopes_allow(browser, tmp_path):
    keys = {scope: f"{scope}-0123456789abcdef" for scope in ("summarize", "explain", "train")}
    listed = " ".join(f"{key}:{scope}" for scope, key in keys.items())
    with serving(store=tmp_path, api_keys=listed) as server:
        with ui("--server", server.address, api_key=keys["summarize"]) as address:
            browser.open(address)
            browser.find(".models", "Your key does not show models")
            with leaving(browser):
                drop(browser, "taxi-flawed.csv")
            answered(browser, "Diagnose")
            with browser.inside("iframe"):
                browser.click("[data-moment] button")
            browser.find("#steps", "as at")
            browser.click("nav a", "Train")
            browser.find(".error", "this needs an API key with scope")

        def console(scope):
            web = open_console(policylens.Client(server.address, api_key=keys[scope]))[1]
            assert web.get("/?token=secret").status_code == 200
            return web

        trainer, reader = console("train"), console("explain")
        policy = SAMPLES / "lunarlander-ppo.onnx"
        with policy.open("rb") as file, policy.with_suffix(".csv").open("rb") as states:
            files = {"policy": (file, policy.name), "states": (states, "states.csv")}
            model = trainer.post("/import", data={"name": "lander", **files}).json["go"]
        assert trainer.get(model).status_code == reader.get(model).status_code == 200
        assert trainer.get(f"{model}/files/model.onnx").data == policy.read_bytes()
        assert "scope train" in reader.get(f"{model}/files/model.onnx").text
        refusal = reader.post("/train", data={"game": "Pong"}).json
        assert "scope train" in refusal["error"] and not refusal["field"]
