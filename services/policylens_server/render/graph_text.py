"""A graph as a plain-text account, as Mermaid and as GraphML."""

import re
import textwrap

from policylens.v1 import summary_pb2 as pb
from policylens_common.display import percent
from policylens_common.graphs import to_networkx
from policylens_server.render.graph_view import METHODS, GraphView, printable

EXITS_TOLD = 3


def to_text(summary: pb.Summary) -> str:
    view = GraphView(summary)
    lines = [
        *filter(None, [view.warning()]),
        f"{view.title}: {view.extent()}, by {METHODS.get(summary.method, 'an unknown method')}",
        *textwrap.wrap(
            f"{view.verdict().removeprefix(view.warning()).lstrip()} "
            f"Going by the labels alone gets {percent(summary.fidelity.labels)}; "
            f"a label is true of {percent(view.label_truth())} of its node's steps, on average.",
            width=100,
        ),
    ]
    if len(summary.parts) > 1:
        shares = [f"{name} {percent(share)}" for name, share, _, _ in view.errors()]
        lines += _wrapped("Variance explained: ", shares)
    if cycle := view.cycle():
        lines.append(f"The agent usually goes round: nodes {' → '.join(map(str, cycle))}.")
    for node in view.nodes:
        facts = [f"{percent(node.step_count / view.steps)} of steps"]
        if node.start_probability:
            facts.append(f"{percent(node.start_probability)} of episodes start here")
        if node.critical:
            facts.append("critical")
        does = (f"{view.actions[s.action]} ({percent(s.share)})" for s in node.action_shares[:3])
        exits = (
            f"{view.short_name(arrow.target)} ({percent(arrow.share)})"
            for arrow in view.exits(node)[:EXITS_TOLD]
        )
        ends = ", ".join(
            f"{view.outcomes[s.outcome]} ({percent(s.share)})" for s in node.outcome_shares
        )
        if node.HasField("expected_return"):
            ends += f"; reward to come {node.expected_return:.3g}"
        lines += [
            "",
            f"Node {node.id}: {printable(node.label)}  [{'; '.join(facts)}]",
            *([] if summary.parts else [f"  does:        {', '.join(does)}"]),
            *_wrapped("  typically:   ", view.amounts(node)),
            f"  then:        {', '.join(exits)}",
            f"  in the end:  {ends}",
        ]
    if summary.notes:
        lines += ["", *(f"Note: {printable(note)}" for note in summary.notes)]
    return "\n".join(lines) + "\n"


def _wrapped(heading: str, items: list[str]) -> list[str]:
    """Lines that break only between items."""
    text = ", ".join(item.replace(" ", "\0") for item in items)
    indent = " " * len(heading)
    lines = textwrap.wrap(
        text,
        100,
        initial_indent=heading,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]


def to_mermaid(summary: pb.Summary) -> str:
    view = GraphView(summary)
    lines = [*(f"%% {line}" for line in view.legend()), 'start(["Start"])']
    for node in view.nodes:
        words = [*view.clauses(node), *(caption for _, caption in view.main_actions(node))]
        words += ["CRITICAL"] * node.critical
        outline = ",stroke:#b8330a,stroke-width:3px" if node.critical else ""
        lines.append(f'n{node.id}("{"<br/>".join(map(_mermaid, words))}")')
        lines.append(f"style n{node.id} fill:{view.node_colour(node)},color:#1c2330{outline}")
    for outcome, label in view.outcomes.items():
        lines.append(f'{view.ids[outcome]}(["{_mermaid(label)}"])')
    for arrow in view.drawn:
        caption = _mermaid(view.caption(arrow))
        lines.append(f'{view.ids[arrow.source]} -->|"{caption}"| {view.ids[arrow.target]}')
    return "flowchart TD\n" + "".join(f"  {line}\n" for line in lines)


def _mermaid(text: str) -> str:
    """Anything that Mermaid, or the Markdown and HTML within it, might act on is an entity."""
    escaped = re.sub(r"[^\w ,.·]|_", lambda match: f"#{ord(match[0])};", text)
    return re.sub(r"#(37|40|41|45);(?!#)", lambda match: chr(int(match[1])), escaped) or " "


def to_graphml(summary: pb.Summary) -> str:
    import networkx  # slow to load

    graph = to_networkx(summary)
    for attributes in (*graph.nodes.values(), *graph.edges.values()):
        attributes.update({k: printable(v) for k, v in attributes.items() if isinstance(v, str)})
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', *networkx.generate_graphml(graph)]
    return "\n".join(lines) + "\n"
