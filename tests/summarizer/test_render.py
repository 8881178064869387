import io
import re
import shutil
import xml.etree.ElementTree as ET

import networkx
import numpy as np
import pytest
from caps.made_up import corner_trace, make_spec, make_trace
from PIL import Image

from policylens.v1.summarizer_pb2 import RenderSummaryRequest as Request
from policylens_server.caps.summarize import SummaryOptions, summarize
from policylens_server.errors import InvalidInputError
from policylens_server.render.graph_picture import inline_svg
from policylens_server.render.graph_view import START, GraphView, percent
from policylens_server.summarizer.formats import render

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD = [
    "<script>",
    '"];',
    "=1+1",
    "</script><img src=x onerror=alert(1)>",
    "\\N & &lt;",
    "{{7*7}}",
]


def png(colour):
    buffer = io.BytesIO()
    Image.new("RGB", (16, 21), colour).save(buffer, "PNG")
    return buffer.getvalue()


def svg_text(svg):
    return [text.text.replace("\u2060", "") for text in ET.fromstring(svg).iter(f"{SVG}text")]


@pytest.fixture(scope="module")
def summary():
    trace = corner_trace()
    spec = make_spec(actions={1: "wait", 2: "duck", 7: "jump"})
    return summarize(trace, spec, options=SummaryOptions(nodes=3))


@pytest.fixture(scope="module")
def awkward():
    """A node for each awkward name, which is its predicate, its feature and its action."""
    kinds = np.arange(300) % len(AWKWARD)
    trace = make_trace({name: kinds == i for i, name in enumerate(AWKWARD)}, kinds)
    spec = make_spec({name: f"`{name}`" for name in AWKWARD}, actions=dict(enumerate(AWKWARD)))
    summary = summarize(trace, spec)
    summary.display_name = "</title><script>alert(1)</script>\x1b[2J"
    summary.notes.append("<b>note</b>\x00")
    assert {node.label for node in summary.nodes} == set(AWKWARD)
    return summary


def test_the_picture_shows_every_label_and_action(summary):
    words = " ".join(svg_text(render(summary, Request.FORMAT_SVG, {})))
    for text in [*(node.label for node in summary.nodes), "wait · 100%", "Start", "Ends"]:
        assert text in words


def test_the_png_is_drawn_in_the_actions_colours(summary):
    image = Image.open(io.BytesIO(render(summary, Request.FORMAT_PNG, {}))).convert("RGB")
    colours = {"#{:02x}{:02x}{:02x}".format(*rgb) for _, rgb in image.getcolors(2**20)}
    assert {GraphView(summary).colour(action) for action in (1, 2, 7)} <= colours


def test_two_graphs_can_share_a_page(summary):
    first, second = (ET.fromstring(inline_svg(summary, prefix)) for prefix in ("a", "b"))
    ids = [element.get("id") for svg in (first, second) for element in svg.iterfind(".//*[@id]")]
    assert len(ids) == len(set(ids))
    boxes = first.findall(".//*[@class='node a-node']")
    assert sorted(box.get("id") for box in boxes) == ["a-node-0", "a-node-1", "a-node-2"]


def test_rare_arrows_are_hidden_and_counted_but_nothing_is_cut_off():
    # Four pairs of nodes, each mostly passing the agent back and forth.
    x = 2 * np.random.default_rng(0).integers(0, 4, 80).repeat(11) + np.arange(880) % 2
    view = GraphView(summarize(make_trace({"x": x}, x)))
    assert len(view.drawn) <= 20 < len(view.arrows)
    drawn = networkx.DiGraph((arrow.source, arrow.target) for arrow in view.drawn)
    assert networkx.descendants(drawn, START) == {"terminated", *range(8)}
    assert networkx.ancestors(drawn, "terminated") == {START, *range(8)}
    assert f"{len(view.arrows) - len(view.drawn)} rarer arrows" in " ".join(view.legend())


def test_a_share_is_never_rounded_to_never_or_always():
    assert list(map(percent, [0, 0.001, 0.5, 0.999, 1])) == ["0%", "<1%", "50%", ">99%", "100%"]


def test_graphml_holds_every_edge(summary):
    graph = networkx.parse_graphml(render(summary, Request.FORMAT_GRAPHML, {}).decode())
    counts = [count for source, _, count in graph.edges(data="count") if source != "start"]
    assert sorted(counts) == sorted(edge.count for edge in summary.edges)


def test_awkward_names_stay_text_in_svg_and_graphml(awkward):
    words = " ".join(svg_text(render(awkward, Request.FORMAT_SVG, {})))
    assert all(name in words for name in AWKWARD)
    graph = networkx.parse_graphml(render(awkward, Request.FORMAT_GRAPHML, {}).decode())
    assert {label for _, label in graph.nodes(data="label")} == {*AWKWARD, "start", "ends"}


def test_awkward_names_stay_text_in_mermaid_and_the_account(awkward):
    mermaid = render(awkward, Request.FORMAT_MERMAID, {}).decode()
    boxes = re.findall(r'^  n\d\("([^"<>]*)<br/>[^"<>]*"\)$', mermaid, re.M)
    assert {re.sub(r"#(\d+);", lambda m: chr(int(m[1])), box) for box in boxes} == set(AWKWARD)
    account = render(awkward, Request.FORMAT_TEXT, {}).decode()
    assert all(line.isprintable() for line in account.split("\n"))
    assert all(name in account for name in AWKWARD)


def test_a_picture_must_be_a_png(summary):
    with pytest.raises(InvalidInputError, match="row 4 is not a PNG"):
        render(summary, Request.FORMAT_HTML, {4: b"<svg onload=alert(1)>"})


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and fails the test on any script error, dialog or further request."""
    page, trouble, report = browser.new_page(), [], tmp_path / "report.html"
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.dismiss()))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda r: r.url == report.as_uri() or trouble.append(r.url))

    def open_report(summary, pictures):
        report.write_bytes(render(summary, Request.FORMAT_HTML, pictures))
        page.goto(report.as_uri())
        return page

    yield open_report
    page.close()
    assert not trouble


@pytest.mark.ci
def test_clicking_a_node_shows_its_rule_steps_and_frames(show, summary):
    node = summary.nodes[2]
    page = show(summary, {step.row: png("red") for step in node.typical_steps})
    panel = page.locator("article:visible")
    assert panel.locator("img").count() == 0
    page.click("#size3-node-2")
    assert panel.locator("h2").inner_text() == node.label
    assert panel.locator("code").inner_text() == node.rule
    assert f"{node.typical_steps[0].state[0]:.4g}" in panel.locator("table").inner_text()
    widths = "images => Promise.all(images.map(i => i.decode().then(() => i.naturalWidth)))"
    assert panel.locator("img").evaluate_all(widths) == [16, 16, 16]
    page.press("#size3-node-1", "Enter")
    assert panel.locator("h2").inner_text() == summary.nodes[1].label


@pytest.mark.ci
def test_the_slider_changes_the_size(show, summary):
    page = show(summary, {})
    assert page.locator("g[role=button]:visible").count() == 3
    page.press("#size", "ArrowLeft")
    assert page.locator("g[role=button]:visible").count() == 2
    assert page.inner_text("output").startswith("2 nodes")
    assert page.get_attribute(".mark.current", "data-nodes") == "2"


@pytest.mark.ci
def test_awkward_names_stay_text_in_the_report(show, awkward):
    page = show(awkward, {})
    assert page.locator("script").count() == 2
    assert page.locator("img").count() == 0
    assert page.inner_text("h1").startswith("</title><script>")
    for node in awkward.nodes:
        page.click(f"#size6-node-{node.id}")
        assert page.inner_text("article:visible h2") == node.label
