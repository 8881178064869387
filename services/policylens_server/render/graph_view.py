"""What every picture and account of a graph shows: its words, colours and main arrows."""

import base64
import bisect
import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from policylens.v1 import summary_pb2 as pb
from policylens_common.display import percent
from policylens_server.analysis.amounts import amount_in_words, with_unit
from policylens_server.analysis.caps.fidelity import beats_guessing
from policylens_server.errors import InvalidInputError

# Tints of Okabe and Ito's colours. Nothing is told by colour alone.
COLOURS = ("#9ad2f2", "#f5c566", "#7fd4bb", "#e6b3d1", "#f6ef8e", "#f0a878", "#8fb0e0")
OTHER_COLOUR = "#d9dde3"
AMOUNT_COLOURS = ("#6fb9e8", "#bfe0f5", OTHER_COLOUR, "#f9dfa6", "#f0b545")  # from low to high
PARTS_IN_A_BOX, FEW_PARTS = 4, 3
COMMON_EXIT = 0.2  # of a node's departures
Target = int | str  # a node or an outcome
START = -1  # the source of an episode's first arrow
METHODS = {pb.SUMMARY_METHOD_CLTREE: "cltree", pb.SUMMARY_METHOD_POLICY_TREE: "policy-tree"}
SOURCES = {
    pb.FIDELITY_SOURCE_HOLDOUT_TRACE: "a second trace",
    pb.FIDELITY_SOURCE_EPISODES: "episodes set aside",
    pb.FIDELITY_SOURCE_STRETCHES: "stretches set aside",
}


@dataclass(frozen=True)
class Arrow:
    """All the edges from one node to another, or to an outcome."""

    source: int
    target: Target
    count: int
    share: float  # of the steps that leave the source
    action: int  # the commonest on the way


class GraphView:
    def __init__(self, summary: pb.Summary, size: pb.GraphSize | None = None) -> None:
        self.summary = summary
        graph = summary if size is None else size
        self.nodes, self.edges = graph.nodes, graph.edges
        self.fidelity = summary.fidelity.graph if size is None else size.fidelity
        self.steps = sum(node.step_count for node in self.nodes)
        self.actions = {action.number: printable(action.name) for action in summary.actions}
        # A summary from before 0.3.0 is of ranges, and names the parts only with their errors.
        errors = summary.fidelity.amount_errors
        self.parts = list(summary.parts) or [pb.ActionPart(name=error.name) for error in errors]
        self.outcomes = {outcome.id: printable(outcome.label) for outcome in summary.outcomes}
        episodes = max(1, summary.episode_count)
        self.arrows = [
            Arrow(START, node.id, max(1, round(chance * episodes)), chance, node.action)
            for node in self.nodes
            if 0 < (chance := node.start_probability) <= 1
        ] + _arrows(list(self.edges))
        # Identifiers that are safe in DOT and Mermaid.
        self.ids: dict[Target, str] = {START: "start", **{n.id: f"n{n.id}" for n in self.nodes}}
        self.ids |= {outcome: f"end{index}" for index, outcome in enumerate(self.outcomes)}
        self.drawn = _main_arrows(self.arrows)

        # From the whole summary, so that an action keeps its colour at every size.
        every_node = itertools.chain(summary.nodes, *(other.nodes for other in summary.sizes))
        leading = {node.action for node in every_node}
        order = list(self.actions) if len(self.actions) <= len(COLOURS) else sorted(leading)
        self._colours = dict(zip(order, COLOURS, strict=False))

    @property
    def title(self) -> str:
        title, part = self.summary.display_name or "Policy graph", self.summary.action_part
        return printable(f"{title} ({part} only)" if part else title)

    def colour(self, action: int) -> str:
        return self._colours.get(action, OTHER_COLOUR)

    def node_colour(self, node: pb.GraphNode) -> str:
        """That of its action, or of how far from usual its most unusual amount is."""
        if not self.summary.parts:
            return self.colour(node.action)
        return _amount_colour(max(self._departures(node), key=abs))

    def clauses(self, node: pb.GraphNode) -> list[str]:
        return [printable(clause) for clause in node.clauses or [node.label]]

    def main_actions(self, node: pb.GraphNode) -> list[tuple[str, str]]:
        """The colour and words of the node's action and any close rival, as in "push left · 93%".

        For amounts, those of the few parts that depart most from the usual.
        """
        if self.summary.parts:
            departures, words = self._departures(node), self.amounts(node)
            ranked = sorted(range(len(words)), key=lambda part: -abs(departures[part]))
            return [(_amount_colour(departures[i]), words[i]) for i in ranked[:PARTS_IN_A_BOX]]
        shown = [*node.action_shares[:1], *(s for s in node.action_shares[1:2] if s.share >= 0.25)]
        return [
            (self.colour(s.action), f"{self.actions[s.action]} · {percent(s.share)}") for s in shown
        ]

    def _departures(self, node: pb.GraphNode) -> list[float]:
        """Of each part from its median, in standard deviations."""
        pairs = zip(self.summary.parts, node.amounts, strict=True)
        return [(amount - part.median) / (part.spread or 1) for part, amount in pairs]

    def caption(self, arrow: Arrow) -> str:
        """The action is named only where it is not the one in the box."""
        unnamed = arrow.source == START or self.summary.parts
        if unnamed or arrow.action == self.nodes[arrow.source].action:
            return percent(arrow.share)
        return f"{percent(arrow.share)} ({self.actions[arrow.action]})"

    def exits(self, node: pb.GraphNode) -> list[Arrow]:
        return [arrow for arrow in self.arrows if arrow.source == node.id]

    def usual_way(self, node: pb.GraphNode) -> list[Target]:
        """The commonest exit of each node in turn, until the way ends or comes round again."""
        way: list[Target] = [node.id]
        while isinstance(last := way[-1], int) and last not in way[:-1]:
            if not (exits := self.exits(self.nodes[last])):
                break
            way.append(exits[0].target)
        return way

    def cycle(self) -> list[int]:
        """The usual way on from the busiest node, if episodes go round it again and again."""
        way = self.usual_way(max(self.nodes, key=lambda node: node.step_count))
        loop = [node for node in way[way.index(way[-1]) :] if isinstance(node, int)]
        if len(loop) <= 3:
            return []
        laps = statistics.median(self.exits(self.nodes[node])[0].count for node in loop)
        return loop if laps > 2 * self.summary.episode_count else []

    def stay(self, node: pb.GraphNode) -> float:
        """The mean length of a visit, in steps."""
        return node.step_count / max(1, sum(arrow.count for arrow in self.exits(node)))

    def full_name(self, target: Target) -> str:
        if isinstance(target, str):
            return self.outcomes[target]
        return f"{target}: {printable(self.nodes[target].label)}"

    def short_name(self, target: Target) -> str:
        return self.outcomes[target] if isinstance(target, str) else f"node {target}"

    def state(self, step: pb.TraceStep) -> list[str]:
        return state_in_words(self.summary.features, step)

    def extent(self) -> str:
        steps, episodes = self.summary.step_count, self.summary.episode_count
        model = f" of {printable(self.summary.model)}" if self.summary.model else ""
        return f"{steps:,} steps in {episodes:,} episode{'s' * (episodes != 1)}{model}"

    def warning(self) -> str:
        """What must be said before anything else, if the graph tells nothing."""
        fidelity = pb.Fidelity()
        fidelity.CopyFrom(self.summary.fidelity)
        fidelity.graph = self.fidelity
        if beats_guessing(fidelity) or fidelity.commonest_action == 1:
            return ""
        usual = "median" if self.summary.parts else "commonest action"
        return f"This graph predicts no better than always guessing the {usual}."

    def score(self) -> str:
        """Its fidelity, in a few words."""
        what = "the variance of actions" if self.summary.parts else "actions"
        return f"{percent(self.fidelity)} of {what}"

    def verdict(self) -> str:
        fidelity, share = self.summary.fidelity, percent(self.fidelity)
        source = SOURCES.get(fidelity.source, "other steps")
        if parts := len(self.summary.parts):
            whole = f"the agent's {parts} amounts" if parts > 1 else "the agent's action"
            score = f"The graph explains {share} of the variance of {whole}, on {source}."
        else:
            score = (
                f"The graph predicts {share} of the agent's actions on {source}; always guessing "
                f"the commonest action gets {percent(fidelity.commonest_action)}."
            )
        errors = self.errors() if len(self.nodes) == len(self.summary.nodes) else []
        misses = [
            f"It misses {name} by {graph} on average; "
            f"always guessing the median misses by {median}."
            for name, _, graph, median in errors
            if len(errors) <= FEW_PARTS
        ]
        return " ".join(filter(None, [self.warning(), score, *misses]))

    def errors(self) -> list[tuple[str, float, str, str]]:
        """By part: its name, the variance explained, and the mean errors of graph and median."""
        return [
            (
                printable(part.name),
                error.explained,
                printable(with_unit(f"{error.graph:.3g}", part.unit)),
                printable(with_unit(f"{error.median:.3g}", part.unit)),
            )
            for part, error in zip(self.parts, self.summary.fidelity.amount_errors, strict=False)
        ]

    def amounts(self, node: pb.GraphNode) -> list[str]:
        """Of a continuous action, as in "torque about -1.8 Nm"."""
        pairs = zip(self.parts, node.amounts, strict=False)
        return [f"{printable(part.name)} about {self.amount(part, x)}" for part, x in pairs]

    def amount(self, part: pb.ActionPart, amount: float) -> str:
        return printable(amount_in_words(amount, part))

    def legend(self) -> list[str]:
        lines = [
            "A box is a kind of situation, with what the agent does there. "
            "Arrows show where it goes when it leaves."
        ]
        if len(self.summary.parts) > PARTS_IN_A_BOX:
            lines.append(
                f"A box lists the {PARTS_IN_A_BOX} amounts that depart most from the usual."
            )
        if self.summary.parts:
            lines.append("Blue amounts are lower than usual, and orange ones higher.")
        if cycle := self.cycle():
            lines.append(f"The agent usually goes round: {' → '.join(map(str, cycle))}.")
        if hidden := len(self.arrows) - len(self.drawn):
            share = 1 - sum(a.count for a in self.drawn) / sum(a.count for a in self.arrows)
            rare = "1 rarer arrow" if hidden == 1 else f"{hidden} rarer arrows"
            lines.append(f"Not drawn: {rare}, {percent(share)} of all moves.")
        if any(node.critical for node in self.nodes):
            gap = self.summary.criticality_measure == pb.CRITICALITY_MEASURE_Q_GAP
            why = "thinks its choice matters most" if gap else "is surest of its choice"
            lines.append(f"Critical: where the agent {why}.")
        return lines

    def label_truth(self) -> float:
        return sum(node.label_truth for node in self.nodes) / len(self.nodes)


def _amount_colour(departure: float) -> str:
    return AMOUNT_COLOURS[bisect.bisect([-1, -0.3, 0.3, 1], departure)]


def png_in_base64(png: bytes, row: int) -> str:
    """A picture that a client has sent for a row of the trace."""
    if not png.startswith(b"\x89PNG\r\n\x1a\n"):
        raise InvalidInputError(f"the picture for row {row} is not a PNG")
    return base64.b64encode(png).decode()


def state_in_words(features: Sequence[pb.StateFeature], step: pb.TraceStep) -> list[str]:
    return [
        printable(f.categories[int(x)]) if 0 <= x < len(f.categories) else f"{x:.4g}"
        for f, x in zip(features, step.state, strict=False)
    ]


def printable(text: str) -> str:
    """Control characters would break XML, a terminal or a line of Mermaid."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\ufffe\uffff]", " ", text)


def _arrows(edges: list[pb.GraphEdge]) -> list[Arrow]:
    moves: dict[tuple[int, Target], Counter[int]] = defaultdict(Counter)
    leaving: Counter[int] = Counter()
    for edge in edges:
        target = edge.outcome if edge.HasField("outcome") else edge.target
        if target != edge.source:
            moves[edge.source, target][edge.action] += edge.count
            leaving[edge.source] += edge.count
    arrows = [
        Arrow(source, target, by.total(), by.total() / leaving[source], by.most_common(1)[0][0])
        for (source, target), by in moves.items()
    ]
    return sorted(arrows, key=lambda arrow: (arrow.source, -arrow.count))


def _main_arrows(arrows: list[Arrow]) -> list[Arrow]:
    """The arrows to draw: enough to reach every node from the start, and an end from every node;
    each node's busiest exit; and then other common arrows, while there is room.
    """
    busiest = sorted(arrows, key=lambda arrow: -arrow.count)
    ways_out = {arrow.source: arrow for arrow in reversed(busiest)}
    ends = {arrow.target for arrow in arrows if isinstance(arrow.target, str)}
    forwards = [(arrow.source, arrow.target, arrow) for arrow in busiest]
    drawn = {*ways_out.values(), *_spanning({START}, forwards)}
    backwards = sorted(busiest, key=lambda arrow: arrow not in drawn)
    drawn.update(_spanning({*ends}, [(a.target, a.source, a) for a in backwards]))
    room = 3 * len({a.target for a in arrows}) // 2 + 2 - len(drawn)
    drawn.update([a for a in busiest if a.share >= COMMON_EXIT and a not in drawn][: max(room, 0)])
    return [arrow for arrow in arrows if arrow in drawn]


def _spanning(
    reached: set[Target], links: Sequence[tuple[Target, Target, Arrow]]
) -> Iterator[Arrow]:
    """Takes the first link to somewhere new, for as long as there is one."""
    while link := next((x for x in links if x[0] in reached and x[1] not in reached), None):
        reached.add(link[1])
        yield link[2]
