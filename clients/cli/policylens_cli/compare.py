"""`policylens compare` and `comparisons`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from policylens_cli.connect import EnvPackages, Server, connect
from policylens_cli.diagnose import Reports
from policylens_cli.failures import CommandError
from policylens_cli.output import Json, job_progress, note
from policylens_cli.resources import created, resource_commands
from policylens_cli.summarize import check_outputs
from policylens_cli.trace_options import Column, Predicates, parse_columns

if TYPE_CHECKING:
    from policylens import Check, Comparison

app = typer.Typer()
FAILED_GATE = 3  # the exit code; errors have 1


@app.command()
def compare(
    first: Annotated[
        str, typer.Argument(metavar="A", help="A trace, a summary made from it, or a model.")
    ],
    second: Annotated[str, typer.Argument(metavar="B", help="Another, such as the next version.")],
    states: Annotated[
        str | None, typer.Option(metavar="TRACE", help="Run both models on this trace's states.")
    ] = None,
    env: Annotated[
        str, typer.Option(metavar="ID", help="Both models play this, from the same seeds.")
    ] = "",
    episodes: Annotated[int, typer.Option(min=2, help="How many each plays.")] = 30,
    seed: Annotated[int, typer.Option(min=0, help="Of the first episode; the rest count up.")] = 0,
    fail_if: Annotated[
        str | None,
        typer.Option(
            metavar="EXPR",
            help="Exit with 3 if this holds. It may use difference, largest_gap, return_a, "
            "return_b, return_change, return_change_low, return_change_high, failure_rate_a and "
            "failure_rate_b, as in 'return_change_high < 0'.",
        ),
    ] = None,
    predicates: Predicates = None,
    regions: Annotated[int, typer.Option(min=1, max=64, help="At most this many.")] = 10,
    failed: Annotated[
        str, typer.Option(metavar="EXPR", help='What a failure is, such as "return < 0".')
    ] = "",
    title: Annotated[str, typer.Option(help="The names of the two by default.")] = "",
    column: Column = None,
    out: Reports = None,
    as_json: Json = False,
    env_package: EnvPackages = None,
    server: Server = None,
) -> None:
    """Show where two agents act differently, and how well each does."""
    from policylens._report import REPORT_FORMATS

    if fail_if is not None and not fail_if.strip():  # as from a variable that CI did not set
        raise CommandError("--fail-if is empty")
    check_outputs(out or [], [first, second, states, predicates], REPORT_FORMATS)
    columns = parse_columns(column)
    with connect(server, "summarizer", *["inference"] * bool(env)) as client:
        if env:
            note(f"playing {episodes} episodes of {env} with each")
        with job_progress() as show:
            comparison = client.compare(
                first,
                second,
                states=states,
                env=env,
                episodes=episodes,
                seed=seed,
                fail_if=fail_if or "",
                predicates=predicates,
                regions=regions,
                failed=failed,
                columns=columns,
                title=title,
                on_progress=show,
            )
        note(f"stored {comparison.name}")
        write_report(comparison, out or [], as_json)
    if comparison.fails:
        raise typer.Exit(FAILED_GATE)


comparisons = resource_commands(
    "comparison",
    services=["summarizer"],
    listing=lambda client: client.list_comparisons(),
    get=lambda client, name: client.get_comparison(name).message,
    delete=lambda client, name: client.delete_comparison(name),
    columns={
        "NAME": lambda one: one.name,
        "TITLE": lambda one: one.display_name,
        "DIFFERENCE": lambda one: f"{one.difference:.3f}" if one.HasField("difference") else "",
        "GATE": lambda one: ("fails" if one.fails else "passes") if one.fail_if else "",
        "CREATED": created,
    },
)
app.add_typer(
    comparisons, name="comparisons", help="List stored comparisons, and write them again."
)


@comparisons.command()
def render(name: str, out: Reports = None, server: Server = None) -> None:
    """Write a stored comparison in other formats, and print an account of it."""
    from policylens._report import REPORT_FORMATS

    check_outputs(out or [], [], REPORT_FORMATS)
    with connect(server, "summarizer") as client:
        write_report(client.get_comparison(name), out or [], as_json=False)


def write_report(report: Comparison | Check, outputs: list[Path], as_json: bool) -> None:
    for path in outputs:
        report.save(path)
        note(f"wrote {path}")
    sys.stdout.buffer.write(report.render("json" if as_json else "text"))
