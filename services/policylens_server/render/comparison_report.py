"""A comparison as plain text, and as one HTML page that needs no network."""

import itertools
import re
import textwrap
from collections import Counter

from policylens.v1.summary_pb2 import AgentResults, Comparison, RegionVisits
from policylens.v1.summary_pb2 import ComparedRegion as Region
from policylens_common.display import percent
from policylens_server.analysis.amounts import amount_in_words
from policylens_server.analysis.compare.sentences import shares_by_action
from policylens_server.render.graph_view import COLOURS, OTHER_COLOUR, printable
from policylens_server.render.pages import render_template

HEADINGS = {
    Region.VERDICT_DIFFERENT: "They differ",
    Region.VERDICT_PARTLY_DIFFERENT: "They differ in parts of",
    Region.VERDICT_ALIKE: "They act alike",
    Region.VERDICT_UNSHARED: "Too few like states to tell",
}
ACTIONS_SHOWN, LEAST_SHARE = 4, 0.1


class ComparisonView:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self.title = printable(comparison.display_name) or "Comparison"
        self.actions = {action.number: printable(action.name) for action in comparison.actions}
        self.colours = dict(zip(self.actions, COLOURS, strict=False))
        self.agents = [
            ("A", printable(comparison.first), comparison.first_results),
            ("B", printable(comparison.second), comparison.second_results),
        ]

    def sections(self) -> list[tuple[str, list[Region]]]:
        groups = itertools.groupby(self.comparison.regions, lambda region: region.verdict)
        sections = []
        for verdict, grouped in groups:
            regions, heading = list(grouped), HEADINGS[verdict]
            if verdict == Region.VERDICT_ALIKE and any(r.differing_count for r in regions):
                heading += " in over 99% of"
            sections.append((heading, regions))
        return sections

    def results(self, results: AgentResults) -> str:
        episodes, count = results.episode_count, results.failure_count
        facts = [f"{episodes:,} episode{'s' * (episodes != 1)} of {results.mean_length:,.0f} steps"]
        if results.HasField("mean_return"):
            facts.append(f"mean return {results.mean_return:,.5g}")
        if results.HasField("failure_rate") and self.comparison.failures_within_episodes:
            rate = 1000 * count / (episodes * results.mean_length)
            facts.append(f"{count:,} failure{'s' * (count != 1)} ({rate:.2g} in 1,000 steps)")
        elif results.HasField("failure_rate"):
            facts.append(f"{count:,} failed ({fine_percent(results.failure_rate)})")
        return ", ".join(facts)

    def return_change(self) -> str:
        if not self.comparison.HasField("return_change"):
            return ""
        change, environment = self.comparison.return_change, printable(self.comparison.environment)
        where = f"On the same seeds of {environment}, B" if environment else "B"
        if not (change.low or change.high):
            return f"{where} earns the same as A."
        amount = (
            f"{abs(change.mean):,.3g}" if abs(change.mean) < 1000 else f"{abs(change.mean):,.0f}"
        )
        chance = ", which may be chance" if change.low <= 0 <= change.high else ""
        return (
            f"{where} earns {amount} {'more' if change.mean > 0 else 'less'} than A in an episode"
            f"{chance} (95% interval: {change.low:+,.4g} to {change.high:+,.4g})."
        )

    def difference(self) -> str:
        comparison = self.comparison
        if not comparison.HasField("difference"):
            return "They meet too few like states for their actions to be compared."
        share = fine_percent(comparison.difference)
        if states := comparison.state_count:
            return f"Run on the same {states:,} states, they act differently in {share}."
        return f"They act differently at {share} of the steps in states that both visit."

    def gate(self) -> str:
        """Whether the condition to fail on holds, with the figures that it names."""
        comparison = self.comparison
        if not comparison.fail_if:
            return ""
        named = sorted({*re.findall(r"\w+", comparison.fail_if)} & {*comparison.figures})
        figures = ", ".join(f"{name} is {comparison.figures[name]:.4g}" for name in named)
        outcome = "FAILS, since {} holds" if comparison.fails else "PASSES, since {} does not hold"
        return f"B {outcome.format(f'`{printable(comparison.fail_if)}`')}: {figures}."

    def choices(self, region: Region, visits: RegionVisits) -> list[tuple[str, float, str]]:
        """The name, share and colour of the region's common actions, in one order for both."""
        first, second = (Counter(shares_by_action(side)) for side in (region.first, region.second))
        common = {action for action, _ in (first | second).most_common(ACTIONS_SHOWN)}
        own = shares_by_action(visits)
        return [
            (name, own.get(action, 0), self.colours.get(action, OTHER_COLOUR))
            for action, name in self.actions.items()
            if action in common and (first | second)[action] >= min(LEAST_SHARE, *_tops(region))
        ]

    def amounts(self, region: Region, visits: RegionVisits) -> list[tuple[str, str]]:
        """The name and amount of the parts that differ, or else of the first few."""
        parts = [gap.part for gap in region.gaps] or range(len(visits.amounts))
        return [
            (printable(part.name), printable(amount_in_words(visits.amounts[index], part)))
            for index in parts[:ACTIONS_SHOWN]
            if (part := self.comparison.parts[index])
        ]

    def visits(self, region: Region, visits: RegionVisits) -> str:
        if not visits.step_count:
            return "never here"
        facts = [f"{name} {share:.0%}" for name, share, _ in self.choices(region, visits)]
        facts += [f"{name} {amount}" for name, amount in self.amounts(region, visits)]
        steps = f"{visits.step_count:,} steps"
        if self.comparison.state_count:
            return ", ".join(facts)
        return f"{', '.join(facts)} ({steps})" if facts else steps


def _tops(region: Region) -> list[float]:
    """Each agent's largest share, so that its commonest action is shown however rare it is."""
    return [
        side.action_shares[0].share for side in (region.first, region.second) if side.action_shares
    ]


def fine_percent(share: float) -> str:
    """A small share is not rounded to nothing."""
    return f"{100 * share:.2g}%" if share < 0.0995 else percent(share)


def comparison_text(comparison: Comparison) -> str:
    view = ComparisonView(comparison)

    def wrapped(text: str, indent: str = "") -> str:
        return textwrap.fill(printable(text), 100, initial_indent=indent, subsequent_indent=indent)

    lines = [f"A is {view.agents[0][1]} and B is {view.agents[1][1]}."]
    lines += [f"{x}: {view.results(own)}." for x, _, own in view.agents if own.episode_count]
    facts = comparison.failure_definition, view.return_change(), view.difference()
    lines += map(wrapped, filter(None, [*facts, *comparison.notes]))
    for heading, regions in view.sections():
        lines += ["", f"{heading}:"]
        for region in regions:
            lines.append(f"  {printable(region.label)}")
            if region.verdict != Region.VERDICT_ALIKE or region.differing_count:
                lines.append(wrapped(region.sentence, "    "))
            in_sentence = comparison.state_count and comparison.parts
            if region.verdict != Region.VERDICT_ALIKE and not in_sentence:
                lines.append(f"    A: {view.visits(region, region.first)}")
                lines.append(f"    B: {view.visits(region, region.second)}")
    if gate := view.gate():
        lines += ["", wrapped(gate)]
    return "\n".join(lines) + "\n"


def comparison_page(comparison: Comparison) -> str:
    view = ComparisonView(comparison)
    return render_template("comparison.html", comparison=comparison, view=view, share=fine_percent)
