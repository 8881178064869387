"""`policylens compare`."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated

import typer

from policylens_cli.connect import Server, connect
from policylens_cli.output import Json, as_dict, print_table
from policylens_cli.trace_options import Column, Predicates, parse_columns

if TYPE_CHECKING:
    from policylens.v1.summary_pb2 import Comparison, RegionVisits

app = typer.Typer()


@app.command()
def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="A trace, or a summary made from it.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Another agent's.")],
    predicates: Predicates = None,
    regions: Annotated[int, typer.Option(min=1, max=10**6, help="At most this many.")] = 10,
    column: Column = None,
    as_json: Json = False,
    server: Server = None,
) -> None:
    """Show the states in which the agents of two traces act differently."""
    columns = parse_columns(column)
    with connect(server, "summarizer") as client:
        comparison = client.compare(
            first, second, predicates=predicates, regions=regions, columns=columns
        )
    if as_json:
        print(json.dumps(as_dict(comparison), indent=2))
    else:
        _print_comparison(comparison)


def _print_comparison(comparison: Comparison) -> None:
    names = {action.number: action.name for action in comparison.actions}

    def habit(visits: RegionVisits) -> str:
        common = [s for i, s in enumerate(visits.action_shares[:2]) if i == 0 or s.share >= 0.2]
        actions = ", ".join(f"{names[s.action]} {s.share:.0%}" for s in common)
        return f"{actions} of {visits.step_count:,}" if actions else "never here"

    print(f"A is {comparison.first} and B is {comparison.second}.")
    if comparison.HasField("difference"):
        share = f"{comparison.difference:.0%}"
        print(f"They act differently at {share} of the steps in states that both visit.")
    print(*comparison.notes, sep="\n", end="\n\n" if comparison.notes else "\n")
    verdicts = [r.Verdict.Name(r.verdict).removeprefix("VERDICT_") for r in comparison.regions]
    print_table(
        ["VERDICT", "A DOES", "B DOES", "WHERE"],
        (
            (verdict.lower().replace("_", " "), habit(r.first), habit(r.second), r.label)
            for verdict, r in zip(verdicts, comparison.regions, strict=True)
        ),
    )
