"""Results draw themselves, with no network, and users' text stays text."""

import html
import json
import re

import numpy as np
import pandas
import pytest
from browsers import launched
from footage import footage
from harness import refused
from policies import linear

NAME = '<img src=x onerror="alert(1)">'


def words(drawn):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", drawn)).split())


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pandas.DataFrame({NAME: [0.0, 2] * 200, "other": [0.0, 0, 4, 4] * 100})
    table["action"] = (table.other > table[NAME]).astype(int)
    return table.assign(episode=np.arange(400) // 10, reward=rng.normal(size=400))


@pytest.fixture(scope="module")
def results(client, table, tmp_path_factory):
    policy = linear(tmp_path_factory.mktemp("policy") / "p.onnx", np.eye(2))
    states = table.iloc[:32, :2]
    client.import_policy(
        policy, "choice", states=states, outputs="logits", action_names=["a", NAME]
    )
    client.import_policy(policy, "amounts", states=states, outputs="amounts")
    named = table.assign(action=np.where(table[NAME], NAME, "a"))
    return [
        *(
            client.explain(model, table.iloc[2], reasons=reasons)
            for model in ("choice", "amounts")
            for reasons in (False, True)
        ),
        client.explain_rows("choice", states),
        client.reliance("choice"),
        client.summarize(named),
        client.compare(named, named.assign(action="a")),
        client.diagnose(table, title=NAME),
    ]


def test_every_result_draws_and_saves_itself(results, tmp_path):
    for result in results:
        result.save(tmp_path / "page.html")
        for drawn in (result._repr_html_(), (tmp_path / "page.html").read_text()):
            assert "onerror" in drawn and "<img src=x" not in drawn
            assert not re.search(r"(src|href)=\W*(http|//)", html.unescape(drawn))
        with refused("INVALID_ARGUMENT", "must end in .*html"):
            result.save(tmp_path / "page.doc")
    results[5].save(tmp_path / "reliance.json")
    assert json.loads((tmp_path / "reliance.json").read_text())["decisions"] == 32


def test_the_votes_that_are_drawn_by_hand(client, table, results):
    # The features' means are 1 and 2, and this state is (0, 4).
    assert words(results[0]._repr_html_()) == (
        f"{NAME} rather than a for a for {NAME} other +2.00 {NAME} +1.00 bias +1.00"
    )
    assert "other = 4 +2.00" in words(
        client.explain("choice", table.iloc[2], features=True)._repr_html_()
    )
    for amounts in results[2:4]:
        assert words(amounts._repr_html_()).endswith("average +1.00 +2.00 now +0.00 +4.00")
    assert words(client.explain("choice", [0, 4], fields=["action_name"])._repr_html_()) == NAME


def test_a_frame_is_drawn_with_its_overlay(client, tmp_path):
    explanation = client.explain("pong", footage()[:3], overlay=True)
    assert "data:image/png" in explanation._repr_html_()
    explanation.save(tmp_path / "votes.png")
    assert (tmp_path / "votes.png").read_bytes().startswith(b"\x89PNG")
    assert "Ball" in client.explain("pong", footage()[:3])._repr_html_()


@pytest.mark.ci
def test_a_page_works_in_its_frame_and_leaves_the_notebook_alone(results, tmp_path):
    (tmp_path / "cell.html").write_text("".join(result._repr_html_() for result in results))
    with launched("chromium") as browser:
        browser.resize("laptop")
        browser.open(tmp_path / "cell.html")
        assert browser.run("return [document.images.length, document.styleSheets.length]") == [0, 0]
        with browser.inside("iframe[title=Summary]"):
            browser.click("g[role=button]")
            assert browser.find("g[aria-pressed=true]")
        assert browser.trouble == []
