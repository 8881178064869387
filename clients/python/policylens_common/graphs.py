"""Reads a summary's message: its typical rows, and its graph for networkx."""

from typing import Any

from policylens.v1 import summary_pb2


def to_networkx(summary: summary_pb2.Summary) -> Any:
    """A `MultiDiGraph` with every edge. Nodes are ids; "start" and the outcomes are nodes too."""
    import networkx  # optional in the client, and slow to load

    names = {action.number: action.name for action in summary.actions}
    graph = networkx.MultiDiGraph()
    graph.add_node("start", kind="start", label="start")
    for node in summary.nodes:
        known = [
            name for name in ("value", "expected_return", "criticality") if node.HasField(name)
        ]
        graph.add_node(
            node.id,
            kind="state",
            label=node.label,
            rule=node.rule,
            steps=node.step_count,
            action=node.action,
            action_name=action_in_words(summary, node),
            critical=node.critical,
            **{name: getattr(node, name) for name in known},
        )
        if chance := node.start_probability:
            count = round(chance * summary.episode_count)
            graph.add_edge("start", node.id, f"start-{node.id}", count=count, probability=chance)
    for outcome in summary.outcomes:
        graph.add_node(outcome.id, kind="outcome", label=outcome.label)
    for index, edge in enumerate(summary.edges):
        graph.add_edge(
            edge.source,
            edge.outcome if edge.HasField("outcome") else edge.target,
            f"edge-{index}",  # GraphML wants a key that is unique in the whole graph
            action=edge.action,
            action_name=names[edge.action],
            count=edge.count,
            probability=edge.probability,
        )
    return graph


def action_in_words(summary: summary_pb2.Summary, node: summary_pb2.GraphNode) -> str:
    """The node's commonest action, or its typical amounts."""
    pairs = zip(summary.parts, node.amounts, strict=False)
    amounts = ", ".join(f"{part.name} {x:.3g} {part.unit}".strip() for part, x in pairs)
    return amounts or next((one.name for one in summary.actions if one.number == node.action), "")


def typical_rows(summary: summary_pb2.Summary) -> list[int]:
    """The trace's rows, in order, that stand for the nodes of the graph at any of its sizes."""
    nodes = [*summary.nodes, *(node for size in summary.sizes for node in size.nodes)]
    return sorted({step.row for node in nodes for step in node.typical_steps})
