"""What is said of a policy that gives amounts."""

import base64
import json
import re
import zlib

import numpy as np
import pytest
from policies import linear, write_policy, write_trace
from pytest import approx

# With 32 states, all of them stand in for a hidden feature. Prices have a mean of 100.
MARKET = [[price, charge] for price in (60, 80, 120, 140) for charge in (20, 40, 60, 100)] * 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("policies")


@pytest.fixture(scope="module")
def battery(client, folder):
    """It buys below a price of 100 and sells above it, but buys no more than it has room for."""
    text = """(float[n,2] x) => (float[n,1] y) {
        left = Sub(hundred, x) y = ReduceMin(left, second)}"""
    policy = write_policy(folder / "battery.onnx", text, hundred=100.0, second=[1])
    power = np.min(100 - np.array(MARKET), 1) + 0.001
    trace = write_trace(folder / "market.csv", MARKET, ["price", "soc"], power)
    spec = b"{actions: [power (kW)], features: {soc: charge (%)}}"
    settings = {"outputs": "amounts", "predicates": spec}
    return client.import_policy(policy, "battery", states=trace, **settings)


@pytest.fixture(scope="module")
def arm(client, folder):
    """Each of five joints follows its own sensor, the first on a far larger scale."""
    states = np.random.default_rng(0).permuted(np.tile([[-1.0], [1]], (16, 5)), axis=0)
    weights = np.diag([100, 1, 1, 1, 1])
    rows = np.hstack([states, states @ weights + 0.001])
    names = [f"s{joint}" for joint in range(5)] + [f"action_{joint}" for joint in range(5)]
    np.savetxt(folder / "arm.csv", rows, delimiter=",", header=",".join(names), comments="")
    settings = {"outputs": "amounts", "action_names": ["base", "hip", "knee", "ankle", "toe"]}
    policy = linear(folder / "arm.onnx", weights)
    return client.import_policy(policy, "arm", states=folder / "arm.csv", **settings)


@pytest.mark.parametrize(
    ("state", "sentence"),
    [
        # The average is -3.75. Hiding the charge gives 30, and hiding the price -15.
        (
            [60, 100],
            "power 0 kW, near its average of -3.75 kW although price is low (60), "
            "because charge is high (100%)",
        ),
        (
            [60, 20],
            "power 40 kW rather than its average of -3.75 kW, mostly because price is low (60)",
        ),
        (
            [20, 88],
            "power 12 kW rather than its average of -3.75 kW, mostly because price is low (20), "
            "although charge is high (88%)",
        ),
    ],
)
def test_a_sentence_has_units_and_names_a_large_vote_against(client, battery, state, sentence):
    assert client.explain("battery", state, reasons=True).sentence == sentence


def test_the_smallest_change_moves_an_amount_by_half_its_spread(client, battery):
    e = client.explain("battery", [60, 100], reasons=True, smallest_change=True)
    change, spread = e.smallest_change, np.min(100 - np.array(MARKET), 1).std()
    assert e.reasons.spread == approx(spread)
    # Half of the spread is 14.7, and charges are whole numbers.
    assert (change.feature, change.amount, change.new_amount) == ("soc", 0, 15)
    assert change.sentence == "It would set power to 15 kW, not 0 kW, if charge were 85%, not 100%"


def test_the_part_that_departs_most_for_its_spread_leads(client, arm):
    reasons = client.explain("arm", [0.5, 0.1, -3, 0, 1], reasons=True).reasons
    assert reasons.sentence == "knee -3 rather than its average of 0, mostly because s2 is low (-3)"
    assert [part.spread for part in reasons.parts] == approx([100, 1, 1, 1, 1])


def test_the_command_and_its_page_lead_with_three_parts_and_show_all(command, arm, tmp_path):
    write_trace(tmp_path / "now.csv", [[0.5, 0.1, -3, 0, 1]] * 2, [f"s{n}" for n in range(5)])
    printed = command("explain", "arm", "now.csv", "--row", 0, "--out", "page.html")
    assert re.findall(r"(\w+) \S+ rather than", printed) == ["knee", "toe", "base"]
    assert re.search(r"\nhip +0.1 +0 +\+0.1 sd +s1 \+0.1\n", printed)
    assert "VOTE on knee" in printed and "It would set" in printed

    packed = re.search(r'data-steps="([^"]+)"', (tmp_path / "page.html").read_text())[1]
    grid = json.loads(zlib.decompress(base64.b64decode(packed)))[0]["grid"]
    assert grid["parts"] == list(arm.actions)
    assert grid["rows"][0] == ["s0", [50, 0, 0, 0, 0], [0.5, 0, 0, 0, 0]]
    assert grid["rows"][-1][2] == [0.5, 0.1, -3, 0, 1]
