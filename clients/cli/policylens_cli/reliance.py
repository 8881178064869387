"""`policylens reliance`."""

from __future__ import annotations

import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from policylens_cli.connect import EnvPackages, Server, connect
from policylens_cli.failures import CommandError
from policylens_cli.output import Json, as_dict, check_suffix, note, print_table, progress_bar
from policylens_cli.trace_options import Column, parse_columns

if TYPE_CHECKING:
    from policylens.v1.reliance_pb2 import ConceptReliance, RelianceReport

app = typer.Typer()


@app.command()
def reliance(
    model: str,
    trace: Annotated[
        str | None,
        typer.Argument(metavar="[TRACE]", help="By default, the states that it was imported with."),
    ] = None,
    env: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A Gymnasium environment, to score a vector policy in."),
    ] = None,
    decisions: Annotated[int, typer.Option(min=1, max=10_000, help="How many to examine.")] = 1000,
    episodes: Annotated[
        int | None, typer.Option(min=0, max=100, help="To play with each thing hidden.")
    ] = None,
    max_steps: Annotated[int, typer.Option(min=1, max=10**6, help="Of each episode.")] = 1500,
    seed: Annotated[int, typer.Option(min=0, max=2**31)] = 0,
    column: Column = None,
    out: Annotated[Path | None, typer.Option(help="An .html page, with plots.")] = None,
    as_json: Json = False,
    env_package: EnvPackages = None,
    server: Server = None,
) -> None:
    """Show which features or concepts a model uses, and which it never does."""
    check_suffix(out, ".html")
    columns = parse_columns(column)
    with connect(server, "inference") as client:
        with progress_bar() as advance, ExitStack() as stack:
            report = client.reliance(
                model,
                trace,
                columns=columns,
                decisions=decisions,
                env=stack.enter_context(_make(env)) if env else None,
                episodes=episodes,
                max_steps=max_steps,
                seed=seed,
                on_progress=lambda now: advance(now.stage, now.done, now.total, ""),
            ).message
        if out:
            out.write_bytes(client.render_reliance(report))
            note(f"wrote {out}")
    if as_json:
        print(json.dumps({k: v for k, v in as_dict(report).items() if k != "standIns"}, indent=2))
    else:
        _print(report)


def _make(env: str) -> Any:
    import gymnasium

    try:
        return gymnasium.make(env)
    except gymnasium.error.Error as error:
        raise CommandError(f"--env: {error}") from None


def _print(report: RelianceReport) -> None:
    played = report.HasField("score")
    score = f"; it scores {report.score:,.1f} with nothing hidden" if played else ""
    print(f"{report.model}, {report.decisions:,} decisions{score}\n")
    print_table(
        ("VOTER", "SHARE", "SCORE WHEN HIDDEN" if played else "", ""),
        [
            (
                one.concept,
                f"{one.share:.1%}",
                f"{one.hidden_score:,.1f}" if one.HasField("hidden_score") else "",
                _remark(one),
            )
            for one in report.concepts
        ],
    )
    if report.uncovered_share:
        print(f"\nBesides, {report.uncovered_share:.0%} of what moves its scores is in no concept.")


def _remark(concept: ConceptReliance) -> str:
    if not concept.never_used:
        return ""
    return "never varied, so it cannot be judged" if concept.never_varied else "never used"
