import io
import re
import xml.etree.ElementTree as ET

import networkx
import numpy as np
import pytest
from analysis.made_up import AWKWARD, awkward_summary, corner_trace, make_spec, make_trace
from PIL import Image

from policylens.v1.summarizer_pb2 import RenderSummaryRequest as Request
from policylens_common.display import percent
from policylens_server.analysis.caps.summarize import SummaryOptions, summarize
from policylens_server.errors import InvalidInputError
from policylens_server.render.graph_picture import inline_svg
from policylens_server.render.graph_view import START, GraphView
from policylens_server.summarizer.formats import render

SVG = "{http://www.w3.org/2000/svg}"


def svg_text(svg):
    return [text.text.replace("\u2060", "") for text in ET.fromstring(svg).iter(f"{SVG}text")]


@pytest.fixture(scope="module")
def summary():
    trace = corner_trace()
    spec = make_spec(actions={1: "wait", 2: "duck", 7: "jump"})
    return summarize(trace, spec, options=SummaryOptions(nodes=3))


@pytest.fixture(scope="module")
def awkward():
    return awkward_summary()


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


def test_the_usual_way_on_takes_the_first_of_each_nodes_exits():
    # Round 0, 1, 2 nine times, and only then out through 3. The likeliest path goes straight out.
    x = np.array(([0, 1, 2] * 9 + [0, 3]) * 10)
    view = GraphView(summarize(make_trace({"x": x}, x, endings=(x == 3).astype(int))))
    a, b, c, out = (next(n for n in view.nodes if n.action == action) for action in range(4))
    assert a.likeliest_path == [a.id, out.id]
    assert view.usual_way(a) == [a.id, b.id, c.id, a.id]
    assert view.usual_way(out) == [out.id, "terminated"]


def test_a_nodes_typical_steps_are_unlike_each_other():
    x = np.random.default_rng(0).uniform(0, 1, 2000)
    for node in summarize(make_trace({"x": x}, (x > 0.5).astype(int))).nodes:
        middle, *others = (step.state[0] % 0.5 for step in node.typical_steps)
        assert [middle, *sorted(others)] == pytest.approx([0.25, 0.125, 0.375], abs=0.03)
