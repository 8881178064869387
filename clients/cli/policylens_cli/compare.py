"""`policylens compare`."""

from __future__ import annotations

import itertools
import json
from typing import TYPE_CHECKING, Annotated

import typer

from policylens_cli.connect import Server, connect
from policylens_cli.output import Json, as_dict, print_table
from policylens_cli.trace_options import Column, Predicates, parse_columns

if TYPE_CHECKING:
    from policylens.v1.summary_pb2 import AgentResults, Comparison, RegionVisits

app = typer.Typer()
HEADINGS = {  # by ComparedRegion.Verdict
    1: "They differ:",
    2: "They differ in parts of:",
    3: "They act alike:",
    4: "Mostly only one of them goes:",
}


@app.command()
def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="A trace, or a summary made from it.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Another agent's.")],
    predicates: Predicates = None,
    regions: Annotated[int, typer.Option(min=1, max=64, help="At most this many.")] = 10,
    failed: Annotated[
        str, typer.Option(metavar="EXPR", help='What a failure is, such as "return < 0".')
    ] = "",
    column: Column = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Show the states in which the agents of two traces act differently."""
    columns = parse_columns(column)
    with connect(server, "summarizer") as client:
        comparison = client.compare(
            first, second, predicates=predicates, regions=regions, failed=failed, columns=columns
        )
    if as_json:
        print(json.dumps(as_dict(comparison), indent=2))
    else:
        _print_comparison(comparison)


def _percent(share: float) -> str:
    """A small share is not rounded to nothing."""
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"


def _gap(first: RegionVisits, second: RegionVisits) -> float:
    """The share of their actions that two agents do not have in common."""
    shares = {s.action: s.share for s in first.action_shares}
    return 1 - sum(min(s.share, shares.get(s.action, 0)) for s in second.action_shares)


def _results(results: AgentResults, within_episodes: bool) -> str:
    episodes, count = results.episode_count, results.failure_count
    facts = [f"{episodes:,} episode{'s' * (episodes != 1)} of {results.mean_length:,.0f} steps"]
    if results.HasField("mean_return"):
        facts.append(f"mean return {results.mean_return:,.5g}")
    if results.HasField("failure_rate") and within_episodes:
        rate = 1000 * count / (episodes * results.mean_length)
        facts.append(f"{count:,} failure{'s' * (count != 1)} ({rate:.2g} in 1,000 steps)")
    elif results.HasField("failure_rate"):
        facts.append(f"{count:,} failed ({_percent(results.failure_rate)})")
    return ", ".join(facts)


def _print_comparison(comparison: Comparison) -> None:
    names = {action.number: action.name for action in comparison.actions}

    def habit(visits: RegionVisits) -> str:
        common = [s for i, s in enumerate(visits.action_shares[:3]) if i == 0 or s.share >= 0.1]
        actions = ", ".join(f"{names[s.action]} {s.share:.0%}" for s in common)
        return f"{actions} ({visits.step_count:,} steps)" if actions else "never here"

    lines = [f"A is {comparison.first} and B is {comparison.second}."]
    for agent, results in (("A", comparison.first_results), ("B", comparison.second_results)):
        if results.episode_count:
            lines.append(f"{agent}: {_results(results, comparison.failures_within_episodes)}.")
    lines += filter(None, [comparison.failure_definition])
    if comparison.HasField("difference"):
        share = _percent(comparison.difference)
        lines.append(f"They act differently at {share} of the steps in states that both visit.")
    lines += comparison.notes
    for verdict, regions in itertools.groupby(comparison.regions, lambda region: region.verdict):
        lines += ["", HEADINGS.get(verdict, "Elsewhere:")]
        for region in regions:
            lines.append(f"  {region.label}")
            if verdict != region.VERDICT_ALIKE:
                lines += [f"    A: {habit(region.first)}", f"    B: {habit(region.second)}"]
            if verdict == region.VERDICT_DIFFERENT and _gap(region.first, region.second) < 0.3:
                lines.append("    These totals hide how much they differ from state to state.")
    print_table(lines[:1], ([line] for line in lines[1:]))  # which disarms control characters
